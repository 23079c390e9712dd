//! Confining one child program, with no agent.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Output};
use std::time::Duration;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_policy::MAIN;
use cofferdam_supervisor::sandbox::POLICY_VARIABLE;

use crate::policy::{Policy, Role};

cofferdam_sys::before_main!(|| if let Some(part) = ProcessKind::current_bare() {
    cofferdam_entry::run_before_main(part)
});

/// Runs a program as `cofferdam run` does, in the manner of [`Command`].
///
/// It starts with the system's directories, a private HOME and `/tmp`, and nothing else. It exits as
/// the program did, or with 124 after a time-out, or with 125 and a message on standard error if it
/// could not be confined. Killing the child ends everything inside.
///
/// The child is your own executable, dispatched before `main`. So this needs no entry point, and is
/// safe to use from any thread and inside any async runtime.
///
/// ```no_run
/// let output = cofferdam::Sandbox::new("make").arg("test").write(".").output()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sandbox {
    words: Vec<OsString>,
    policy: Policy,
    grants: Role,
}

impl Sandbox {
    /// A sandbox for `program`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            words: vec![program.as_ref().into()],
            policy: Policy::new(),
            grants: Role::new(),
        }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Starts from `policy`, in which the program has the role `main`. The other methods add to it.
    pub fn policy(self, policy: impl Into<Policy>) -> Self {
        Self {
            policy: policy.into(),
            ..self
        }
    }

    /// Lets it read a file or a directory.
    #[track_caller]
    pub fn read(self, path: impl AsRef<Path>) -> Self {
        Self {
            grants: self.grants.read(path),
            ..self
        }
    }

    /// Lets it read and change a file or a directory.
    #[track_caller]
    pub fn write(self, path: impl AsRef<Path>) -> Self {
        Self {
            grants: self.grants.write(path),
            ..self
        }
    }

    /// Lets it reach a host, or make the requests that match a rule.
    #[track_caller]
    pub fn net(self, rule: &str) -> Self {
        Self {
            grants: self.grants.net(rule),
            ..self
        }
    }

    /// Sets a variable inside.
    #[track_caller]
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        Self {
            grants: self
                .grants
                .env([name.as_ref(), value.as_ref()].join(OsStr::new("="))),
            ..self
        }
    }

    /// Runs it in a virtual machine.
    pub fn vm(self) -> Self {
        Self {
            grants: self.grants.vm(),
            ..self
        }
    }

    /// Ends it after this long.
    pub fn timeout(self, time: Duration) -> Self {
        Self {
            grants: self.grants.timeout(time),
            ..self
        }
    }

    /// A command that runs it, on which to set the working directory and the standard streams.
    /// `tokio::process::Command::from` makes it asynchronous.
    pub fn command(&self) -> Command {
        let policy = self.policy.clone().role(MAIN, self.grants.clone());
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("cofferdam")
            .arg(ProcessKind::Supervisor.argument())
            .args(&self.words);
        command.env(
            POLICY_VARIABLE,
            serde_json::to_string(&policy.into_parts()).unwrap_or_default(),
        );
        command
    }

    /// As [`Command::spawn`].
    pub fn spawn(&self) -> io::Result<Child> {
        self.command().spawn()
    }

    /// As [`Command::status`].
    pub fn status(&self) -> io::Result<ExitStatus> {
        self.command().status()
    }

    /// As [`Command::output`].
    pub fn output(&self) -> io::Result<Output> {
        self.command().output()
    }
}
