//! The supervisor of one sandbox of `cofferdam serve`, which is a process of its own. It is a run
//! like any other, whose command is the daemon, and whose caller is the server.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_confine::process_kind;
use cofferdam_files::tree::remove_tree;
use cofferdam_ipc::{AsyncChannel, Channel, Never};
use cofferdam_policy::{ImageName, Policy};
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::daemon::DaemonCommand;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::job::Job;
use cofferdam_protocol::sandbox::{SandboxCommand, SandboxReport, SandboxSpec};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::HostEnv;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::images::{Fetcher, prepare_own_directory};
use crate::load::Loaded;
use crate::oversee::Supervisor;
use crate::widen::Broker;
use crate::{Executable, Notice, Resolved, Run, RunError, RunOptions, Task, supervise};

type Server = Channel<SandboxReport, SandboxCommand>;

/// A sandbox that is about to start.
#[expect(missing_docs)]
pub struct Served {
    pub id: String,
    pub audit: PathBuf,
    pub server: Server,
    pub daemon: Channel<Never, DaemonCommand>,
    /// Set once a client has it.
    pub is_assigned: Rc<Cell<bool>>,
}

/// One that has started.
pub(crate) struct Serving {
    audit: PathBuf,
    is_assigned: Rc<Cell<bool>>,
    server: AsyncChannel<SandboxReport, SandboxCommand>,
    /// The broker ends the daemon when this closes.
    _caller: Channel<CallerRequest, CallerReply>,
}

/// The process's whole life.
pub fn main(executable: &Executable) -> io::Result<()> {
    let server: Server = process_kind::begin("sandbox")?;
    let ended = match server.receive()? {
        SandboxCommand::Start(spec) => supervise_sandbox(*spec, &server, executable),
        SandboxCommand::Pull { name, policy } => pull(&name, &policy, &server, executable),
        _ => return Ok(()),
    };
    let why = ended.unwrap_or_else(|error| error.to_string());
    Ok(server.offer(&SandboxReport::Ended(why))?)
}

/// Passes on what the operator, or a build's log, should hear of. Denials are in the audit log.
fn show_to(server: &Server, shows_denials: bool) -> Result<Rc<dyn Fn(Notice)>, SetupError> {
    let server = server.try_clone().step("reach the server")?;
    Ok(Rc::new(move |notice| {
        let text = match notice {
            Notice::Progress(text) => text,
            Notice::Warning(warning) | Notice::Event(Event::Warned(warning)) => warning.to_string(),
            Notice::Note(note) => note.to_string(),
            Notice::Event(Event::Reached { limit, .. }) => format!("it reached {limit}"),
            Notice::Event(Event::Denied(denial)) if shows_denials => denial.to_string(),
            _ => return,
        };
        // A server that has fallen behind does without it.
        _ = server.offer(&SandboxReport::Said(text));
    }))
}

fn supervise_sandbox(
    spec: SandboxSpec,
    server: &Server,
    executable: &Executable,
) -> Result<String, RunError> {
    let SandboxSpec {
        id,
        policy,
        policy_files,
        root,
        record,
        audit,
        daemon,
        open_files,
        lock,
    } = spec;
    let (own, is_assigned) = (root.own.to_path_buf(), Rc::<Cell<bool>>::default());
    let run = || {
        prepare_own_directory(&own).step("create the sandbox's directory")?;
        let hard = getrlimit(Resource::RLIMIT_NOFILE)
            .step("limit open files")?
            .1;
        setrlimit(Resource::RLIMIT_NOFILE, open_files, hard).step("limit open files")?;
        let host_env = HostEnv::discover()?;
        let loaded = Loaded {
            users_project: Some(host_env.directory.clone()),
            files: policy_files.iter().map(|file| file.to_path_buf()).collect(),
            ..Loaded::from(policy)
        };
        let served = Served {
            id,
            audit: audit.to_path_buf(),
            server: server.try_clone().step("reach the server")?,
            daemon,
            is_assigned: is_assigned.clone(),
        };
        let run = Run {
            task: Task::Sandbox(Box::new(served)),
            resolved: Resolved {
                loaded,
                host_env,
                layers: Layers::ALL,
            },
            executable: executable.clone(),
            options: RunOptions {
                audit: Some(audit.to_path_buf()),
                root: Some(root),
                ..RunOptions::default()
            },
        };
        supervise(run, show_to(server, false)?)
    };
    let outcome = run();
    // Here, and not in the server, so that it happens even if that was killed.
    if !record.exists() {
        remove_tree(&own);
        if !is_assigned.get() {
            remove_tree(&audit);
        }
    }
    drop(lock);
    Ok(format!("it {}", outcome?.summary()))
}

fn pull(
    name: &ImageName,
    policy: &Policy,
    server: &Server,
    executable: &Executable,
) -> Result<String, RunError> {
    // A pull has nothing to put in order, and its run ends with this process.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL).step("follow the server")?;
    let fetcher = Fetcher {
        host_env: &HostEnv::discover()?,
        layers: Layers::ALL,
        executable,
        show: show_to(server, true)?,
    };
    let image = fetcher.pull_unnamed(name, policy)?;
    let pulled = SandboxReport::Pulled(image.id.clone());
    server.send(&pulled).step("reach the server")?;
    // The server closes the channel once it has the image in hand itself.
    _ = server.receive();
    Ok("it was pulled".into())
}

impl Supervisor {
    pub(crate) fn begin_sandbox(
        &self,
        Served {
            audit,
            server,
            daemon,
            is_assigned,
            ..
        }: Served,
        caller: Channel<CallerRequest, CallerReply>,
    ) -> Result<Serving, SetupError> {
        self.workers.prepare_daemon(Job::Daemon(daemon));
        let go = CallerRequest::Control(Control::Go { foreground: false });
        caller.send(&go).step("reach the broker")?;
        let server = server.into_async().step("reach the server")?;
        Ok(Serving {
            audit,
            is_assigned,
            server,
            _caller: caller,
        })
    }

    /// All that the server may ask. Returns when the sandbox is to end.
    pub(crate) async fn obey_server(&self, serving: &Serving, broker: &Broker) {
        // An answer fails to arrive only if the server no longer waits for it.
        loop {
            match serving.server.receive().await {
                Ok(SandboxCommand::Assign { description }) => {
                    serving.is_assigned.set(true);
                    let what = description.trim_start_matches("serve: ");
                    self.reviews
                        .belong_to(format!("{}, {what}", self.context.id));
                    self.recorder.begin(description, &serving.audit, None)
                }
                Ok(SandboxCommand::SetRules {
                    rules,
                    values,
                    reply_to,
                }) => _ = reply_to.offer(&self.set_client_rules(&rules, values, broker).await),
                Ok(SandboxCommand::Measure(reply_to)) => {
                    let daemon = self.workers.main_process.get();
                    let daemon = daemon.and_then(|pidfd| cofferdam_sys::process::id_of(pidfd).ok());
                    _ = reply_to.offer(&daemon.map(cofferdam_confine::usage).unwrap_or_default());
                }
                Ok(SandboxCommand::Start(_) | SandboxCommand::Pull { .. }) | Err(_) => return,
            }
        }
    }
}
