//! The supervisor of a `Sandbox`, which is a process of its own.

use cofferdam_protocol::command::FAILED;
use cofferdam_protocol::setup::failure;
use nix::sys::signal::Signal;

use crate::console::{Console, Detail};
use crate::error::RunError;
use crate::executable::Executable;
use crate::phases::run_command;
use crate::resolve::{Purpose, Request, resolve};
use crate::run::{Run, RunOptions, Task};

/// Holds the policy's parts, as JSON. It is no argument, since every user of the machine can read those.
pub const POLICY_VARIABLE: &str = "COFFERDAM_SANDBOX_POLICY";

/// The process's whole life. Returns its exit code.
pub fn main(executable: &Executable) -> u8 {
    // Before `main`, the runtime has not done this yet.
    cofferdam_sys::process::ignore(Signal::SIGPIPE);
    run(executable).unwrap_or_else(|error| {
        Console::new(Detail::Trouble).say(&error.to_string());
        FAILED
    })
}

fn run(executable: &Executable) -> Result<u8, RunError> {
    let policy = std::env::var(POLICY_VARIABLE)
        .ok()
        .and_then(|json| serde_json::from_str(&json).ok());
    let policy =
        policy.ok_or_else(|| failure("start the sandbox", "it was not given its policy"))?;
    let resolved = resolve(
        &Request {
            policy,
            ..Request::default()
        },
        Purpose::Command,
        executable,
    )?;
    let task = Task::Command(std::env::args_os().skip(2).collect());
    run_command(Run {
        task,
        resolved,
        executable: executable.clone(),
        options: RunOptions::default(),
    })
}
