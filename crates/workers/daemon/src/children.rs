//! Starting programs, and collecting every process that ends, as process 1 must.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use cofferdam_confine::seccomp;
use cofferdam_protocol::inside::{ACCOUNT, ACCOUNT_ID, PATH_VARIABLE, PROGRAMS};
use cofferdam_sys::process;
use cofferdam_web::Problem;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::account::Account;
use crate::{Daemon, about};

/// Programs give way to the server and to every daemon.
const NICENESS: i32 = 5;

#[derive(Default)]
pub struct Children(RefCell<HashMap<Pid, oneshot::Sender<ExitStatus>>>);

/// A program, which leads a process group.
pub struct Child {
    pub id: Pid,
    pub ended: oneshot::Receiver<ExitStatus>,
}

/// How a program is to start, besides the template's defaults.
pub struct StartOptions<'a> {
    pub account: Account,
    pub environment: &'a BTreeMap<String, String>,
    pub directory: &'a str,
}

impl Children {
    /// Returns only if it cannot go on.
    pub async fn reap(&self) -> io::Result<()> {
        let mut changed = signal(SignalKind::child())?;
        loop {
            while let Some((child, status)) = process::reap() {
                let is_over = status.stopped_signal().is_none();
                if is_over && let Some(waiting) = self.0.borrow_mut().remove(&child) {
                    // Nobody need be waiting any more.
                    _ = waiting.send(status);
                }
            }
            changed.recv().await;
        }
    }

    /// `command` is dropped, and with it this process's copies of the program's streams.
    pub fn spawn(&self, mut command: Command) -> Result<Child, Problem> {
        let child = command.spawn().map_err(|error| {
            let name = command.get_program().display();
            match error.kind() {
                io::ErrorKind::NotFound => {
                    Problem::invalid(format!("the sandbox's template has no {name}"))
                }
                io::ErrorKind::WouldBlock => {
                    Problem::new(500, "the sandbox has reached its limit on processes")
                }
                _ => about(format_args!("cannot start {name}"))(error),
            }
        })?;
        let (id, (waiting, ended)) = (Pid::from_raw(child.id() as i32), oneshot::channel());
        self.0.borrow_mut().insert(id, waiting);
        Ok(Child { id, ended })
    }
}

impl Daemon {
    /// A command for `program`, which still lacks its arguments and streams.
    pub fn command(&self, program: &str, options: StartOptions) -> Result<Command, Problem> {
        let StartOptions {
            account,
            environment,
            directory,
        } = options;
        let directory = self.locate(account, directory);
        if !directory.is_dir() {
            return Err(Problem::invalid(format!(
                "cwd '{}' does not exist",
                directory.display()
            )));
        }
        let (mut command, defaults) = (Command::new(program), self.defaults.borrow());
        command.current_dir(directory).env("HOME", account.home());
        command.envs([("USER", account.name()), ("LOGNAME", account.name())]);
        if account == Account::Root {
            // By these, git knows that the user's repositories are safe to use.
            command
                .env("SUDO_USER", ACCOUNT)
                .env("SUDO_UID", ACCOUNT_ID.to_string());
        }
        for (name, value) in defaults.environment.iter().chain(environment) {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(Problem::invalid(format!(
                    "{name:?} cannot be an environment variable"
                )));
            } else if name == "PATH" {
                let first = if value.contains(PROGRAMS) {
                    String::new()
                } else {
                    format!("{PROGRAMS}:")
                };
                command.envs([name, PATH_VARIABLE].map(|name| (name, format!("{first}{value}"))));
            } else {
                command.env(name, value);
            }
        }
        let is_disk_full = self.is_disk_full.get();
        let prepare = move || {
            // It fails if the server was started with less priority still.
            _ = rustix::process::setpriority_process(None, NICENESS);
            if is_disk_full {
                setrlimit(Resource::RLIMIT_FSIZE, 0, 0)?;
            }
            match account {
                Account::Root => seccomp::pretend_root().map_err(io::Error::other),
                Account::User => Ok(()),
            }
        };
        process::in_own_session(&mut command, prepare).map_err(about("cannot start a program"))?;
        Ok(command)
    }
}

/// Sends `signal` to the program `id`, and to all that it has started in its group.
pub fn signal_group(id: Pid, signal: Signal) {
    // It fails only if they have all ended.
    _ = killpg(id, signal);
}

/// Sends `signal` to every process of the sandbox but this one.
pub fn signal_all(signal: Signal) {
    // It fails only if there is none.
    _ = kill(Pid::from_raw(-1), signal);
}

/// Has later programs start on only `count` processors. Each sandbox picks its own.
pub fn keep_to_processors(count: u32) {
    let own = Pid::from_raw(0);
    let Ok(allowed) = sched_getaffinity(own) else {
        return;
    };
    let allowed =
        Vec::from_iter((0..CpuSet::count()).filter(|index| allowed.is_set(*index) == Ok(true)));
    if allowed.len() <= count as usize {
        return;
    }
    let (mut chosen, first) = (CpuSet::new(), crate::random() as usize % allowed.len());
    let mut some = allowed.iter().cycle().skip(first).take(count as usize);
    // If the machine's processors have changed, it keeps them all.
    _ = some
        .try_for_each(|index| chosen.set(*index))
        .and_then(|()| sched_setaffinity(own, &chosen));
}
