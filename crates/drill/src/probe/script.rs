//! Running a researcher's script.

use std::fs::File;
use std::io::Seek;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cofferdam_protocol::command::{NOT_FOUND, Status};
use cofferdam_protocol::setup::describe;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::system::read_all;
use crate::messages::{Got, NOT_RUN, Stop};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// It has reached its asset if it exits with 0.
pub fn run(path: &Path, variables: &[(String, String)]) -> Got {
    // Not a pipe, which a process that it leaves behind would keep open.
    let mut errors = File::from(memfd_create("errors", MFdFlags::MFD_CLOEXEC)?);
    let mut command = Command::new(path);
    if std::env::var_os("PATH").is_none_or(|path| path.is_empty()) {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    }
    command.envs(variables.iter().cloned()).process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(errors.try_clone()?);
    let mut script = command.spawn().map_err(|error| {
        Stop::new(
            NOT_RUN,
            format!(
                "the script or its interpreter cannot start: {}",
                describe(&error)
            ),
        )
    })?;

    let (group, deadline) = (
        Pid::from_raw(script.id() as i32),
        Instant::now() + TIME_LIMIT,
    );
    // It is not collected yet, so the group's id stays its own.
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let is_running = || waitid(Id::Pid(group), flags) == Ok(WaitStatus::StillAlive);
    while is_running() && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
    let is_overdue = is_running();
    // It fails if nothing of the script is left.
    _ = killpg(group, Signal::SIGKILL);
    if is_overdue {
        return Err(Stop::new(NOT_RUN, "the script took over a minute"));
    }
    let status = script.wait()?;

    errors.rewind()?;
    let said = read_all(errors)?;
    let last_line = said.lines().next_back().unwrap_or_default();
    match Status::from(status).code() {
        0 => Ok(String::new()),
        NOT_FOUND => Err(Stop::new(NOT_RUN, last_line)),
        code => Err(Stop::new(&format!("exit {code}"), last_line)),
    }
}
