//! Running a researcher's script.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cofferdam_protocol::command::{NOT_FOUND, Status};
use cofferdam_protocol::setup::describe;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::system::read_all;
use crate::messages::{Got, NOT_RUN, Stop};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Leads a process group, and kills it when this is dropped, or when this process is killed.
struct Watchdog(Child);

impl Watchdog {
    fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "read line; kill -KILL 0"])
            .process_group(0);
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        shell.spawn().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.0.wait();
    }
}

fn not_run(what: &str) -> impl FnOnce(io::Error) -> Stop {
    move |error| {
        Stop::new(
            NOT_RUN,
            format!("{what} cannot start: {}", describe(&error)),
        )
    }
}

/// It has reached its asset if it exits with 0.
pub fn run(path: &Path, variables: &[(String, String)]) -> Got {
    // Not a pipe, which a process that it leaves behind would keep open.
    let mut errors = File::from(memfd_create("errors", MFdFlags::MFD_CLOEXEC)?);
    let mut command = Command::new(path);
    if std::env::var_os("PATH").is_none_or(|path| path.is_empty()) {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    }
    let watchdog = Watchdog::start().map_err(not_run("/bin/sh"))?;
    command.envs(variables.iter().cloned());
    command.process_group(watchdog.0.id() as i32);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(errors.try_clone()?);
    let mut script = command
        .spawn()
        .map_err(not_run("the script or its interpreter"))?;

    let deadline = Instant::now() + TIME_LIMIT;
    let status = loop {
        match script.try_wait()? {
            Some(status) => break status,
            None if Instant::now() < deadline => sleep(Duration::from_millis(10)),
            None => return Err(Stop::new(NOT_RUN, "the script took over a minute")),
        }
    };
    drop(watchdog);

    errors.rewind()?;
    let said = read_all(errors)?;
    let last_line = said.lines().next_back().unwrap_or_default();
    match Status::from(status).code() {
        0 => Ok(String::new()),
        NOT_FOUND => Err(Stop::new(NOT_RUN, last_line)),
        code => Err(Stop::new(&format!("exit {code}"), last_line)),
    }
}
