//! The daemon: process 1 of a sandbox. It serves commands, files, terminals and code in E2B's
//! protocol, from inside, so no trusted process opens a path that a client has named.
//!
//! It has the rights of the sandbox's programs and no more. The server has checked each connection
//! that reaches it, and it never sees a key or a token.
//!
//! Not public API: depend on `cofferdam`.

mod account;
mod build;
mod children;
mod copy;
mod files;
mod interpreter;
mod pipe;
mod ports;
mod processes;
mod rpc;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_confine::enter::{self, WorkerHandles};
use cofferdam_ipc::{AsyncChannel, Channel, Never};
use cofferdam_protocol::daemon::{DaemonCommand, Defaults, Outcome, ProgramLimits};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::worker::{ProgramCommand, ProgramRequest};
use cofferdam_sys::descriptor::watch;
use cofferdam_web::Problem;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::task::spawn_local;

type Broker = AsyncChannel<ProgramRequest, ProgramCommand>;

#[derive(Default)]
struct Daemon {
    defaults: RefCell<Defaults>,
    limits: Cell<ProgramLimits>,
    is_disk_full: Cell<bool>,
    children: children::Children,
    processes: processes::Processes,
    watchers: files::Watchers,
    contexts: interpreter::Contexts,
    /// Ends every connection that is open.
    cut: Notify,
}

/// The daemon's whole life.
pub async fn main(server: Channel<Never, DaemonCommand>, handles: WorkerHandles) -> io::Result<()> {
    // A program could otherwise stop it by tracing it.
    enter::keep_memory_private().map_err(io::Error::other)?;
    // So a write beyond the limit on a file's size is an error, here and in every program.
    cofferdam_sys::process::ignore(Signal::SIGXFSZ);
    let broker: Rc<Broker> = Rc::new(Channel::from(handles.channel).into_async()?);
    let daemon = Rc::new(Daemon::default());
    // Its first word says that the gateway is ready.
    broker.receive().await?;
    tokio::select! {
        failed = daemon.children.reap() => failed,
        failed = obey_broker(broker, handles.resolver) => failed,
        failed = daemon.obey_server(server) => failed,
    }
}

async fn obey_broker(broker: Rc<Broker>, resolver: Option<UdpSocket>) -> io::Result<()> {
    let resolving = resolver.map(|resolver| spawn_local(refuse_names(resolver, broker.clone())));
    loop {
        match broker.receive().await? {
            ProgramCommand::LeaveResolver => resolving.iter().for_each(|task| task.abort()),
            ProgramCommand::Publish(gateway) => drop(spawn_local(ports::publish(gateway))),
            ProgramCommand::Control(_) => {}
        }
    }
}

/// Answers DNS queries in a sandbox that has no network, and has each name audited.
async fn refuse_names(resolver: UdpSocket, broker: Rc<Broker>) -> io::Result<()> {
    resolver.set_nonblocking(true)?;
    let readable = watch(OwnedFd::from(resolver.try_clone()?), Interest::READABLE)?;
    // With a full channel, the name is refused all the same.
    let report = |host| _ = broker.offer(&ProgramRequest::Resolve(host));
    loop {
        let answer = |_: &OwnedFd| cofferdam_dns::answer_without_network(&resolver, report);
        // A query that fails is asked again.
        _ = readable.async_io(Interest::READABLE, answer).await;
    }
}

fn outcome(result: Result<(), Problem>) -> Outcome {
    Outcome(result.map_err(|problem| problem.message))
}

impl Daemon {
    fn start(&self, limits: ProgramLimits) -> Result<(), Problem> {
        self.limits.set(limits);
        // It fails if the server itself has a lower limit.
        _ = setrlimit(Resource::RLIMIT_FSIZE, limits.file, limits.file);
        account::prepare().map_err(about("cannot add the sandbox's account"))
    }

    /// All that the server may ask. An answer fails to arrive only if it no longer waits for that.
    async fn obey_server(self: &Rc<Self>, server: Channel<Never, DaemonCommand>) -> io::Result<()> {
        let server = server.into_async()?;
        loop {
            let command = match server.receive().await {
                // The connection that came with it has closed.
                Err(error) if error.is_out_of_descriptors() => continue,
                // The supervisor ends this process next.
                Err(_) => return std::future::pending().await,
                Ok(command) => command,
            };
            let daemon = self.clone();
            match command {
                DaemonCommand::Start { limits, reply_to } => {
                    _ = reply_to.offer(&outcome(self.start(limits)))
                }
                DaemonCommand::RunStart(command, reply_to) => {
                    spawn_local(async move {
                        reply_to.offer(&outcome(daemon.run_start(command).await))
                    });
                }
                DaemonCommand::Configure {
                    defaults,
                    processors,
                } => {
                    self.defaults.replace(defaults);
                    children::keep_to_processors(processors);
                }
                DaemonCommand::Accept {
                    port,
                    scope,
                    socket,
                } => drop(spawn_local(async move {
                    // Either end may hang up at any time.
                    tokio::select! {
                        _ = daemon.accept(port, scope, socket) => {}
                        () = daemon.cut.notified() => {}
                    }
                })),
                DaemonCommand::Freeze {
                    is_frozen,
                    cuts,
                    reply_to,
                } => {
                    children::signal_all(if is_frozen {
                        Signal::SIGSTOP
                    } else {
                        Signal::SIGCONT
                    });
                    if cuts {
                        self.cut.notify_waiters();
                    }
                    _ = reply_to.offer(&Outcome(Ok(())));
                }
                DaemonCommand::DiskFull(is_full) => {
                    if is_full && !self.is_disk_full.get() {
                        children::signal_all(Signal::SIGKILL);
                    }
                    self.is_disk_full.set(is_full);
                }
                DaemonCommand::Step {
                    step,
                    archive,
                    reply_to,
                } => {
                    spawn_local(async move { daemon.build(step, archive, reply_to).await });
                }
            }
        }
    }
}

/// What to tell the client of an error about `subject`.
fn about(subject: impl std::fmt::Display) -> impl Fn(io::Error) -> Problem {
    use io::ErrorKind::*;
    move |error| {
        let status = match error.kind() {
            NotFound => 404,
            PermissionDenied | ReadOnlyFilesystem => 403,
            StorageFull | QuotaExceeded | FileTooLarge => 507,
            NotADirectory | IsADirectory | InvalidInput | InvalidData | InvalidFilename
            | AlreadyExists | DirectoryNotEmpty | ResourceBusy | ArgumentListTooLong => 400,
            _ => 500,
        };
        Problem::new(status, format!("{subject}: {}", describe(&error)))
    }
}

/// Not for secrets.
fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(())
}
