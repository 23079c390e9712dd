//! The zygote: a single-threaded process with an empty environment, from which workers are forked.
//!
//! It is process 1 of the run, so when it ends the kernel ends every worker. Its parent, the
//! reaper, guards the masks until then, and then removes what a killed supervisor could not.
//!
//! Not public API: depend on `cofferdam`.

mod nested;
mod orphans;
mod worker;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::SystemTime;

use cofferdam_confine::namespaces::{self, Proc};
use cofferdam_confine::view::{self, LiveView};
use cofferdam_confine::{process_kind, sockets};
use cofferdam_ipc::{Channel, Fd, Never, channel};
use cofferdam_policy::OsPath;
use cofferdam_protocol::confinement::{Layers, Overlay, View};
use cofferdam_protocol::guard::{MaskCommand, MaskReply};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::zygote::{
    BrokerProcess, Built, ChildEvent, Readiness, WorkerCommand, ZygoteCommand,
};
use cofferdam_sys::mount::{self, Forbid};
use cofferdam_sys::process;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub use self::worker::{Prepare, PrepareError, Work};

/// How long the broker has for its last record, once the workers have gone.
const BROKERS_GRACE_MS: u16 = 1000;

struct Zygote {
    supervisor: Channel<Built, ZygoteCommand>,
    layers: Layers,
    proc: Proc,
    /// Its own pid namespace, to return to after giving a worker a new one.
    pids: Option<OwnedFd>,
    views: Vec<LiveView>,
    guard: Option<Channel<MaskReply, MaskCommand>>,
    workers: HashMap<Pid, Channel<ChildEvent, Never>>,
    child_ended: SignalFd,
}

/// All that a worker keeps of the zygote.
struct Inheritance {
    layers: Layers,
    proc: Proc,
    view: Option<OwnedFd>,
    control: Channel<Readiness, WorkerCommand>,
}

/// The whole life of the reaper, the zygote and each worker. Returns an exit code in each.
pub fn main(prepare: Prepare) -> io::Result<u8> {
    let supervisor: Channel<Built, ZygoteCommand> = process_kind::begin("keeper")?;
    process_kind::raise_open_files()?;
    let ZygoteCommand::Open {
        layers,
        cleanup_prefixes,
        broker,
        guard,
    } = supervisor.receive()?
    else {
        return Ok(1);
    };
    let ((to_zygote, from_guard), began) = (channel()?, SystemTime::now());
    let opened = Proc::open().and_then(|proc| match layers.namespaces {
        true => namespaces::open_run(&proc).map(|()| proc),
        false => Ok(proc),
    });
    let proc = match opened.and_then(|proc| Ok((proc, process::fork().step("fork the zygote")?))) {
        Ok((_, Some(zygote))) => {
            drop((supervisor, from_guard));
            if let Some(guard) = guard {
                cofferdam_guard::run(guard, to_zygote, &process::pidfd(zygote)?, layers, began);
            }
            return clean_up_after(zygote, &cleanup_prefixes, broker);
        }
        Ok((proc, None)) => Ok(proc),
        Err(error) => Err(error),
    };

    let from_guard = guard.map(|_| from_guard);
    drop((broker, to_zygote));
    process_kind::name_process("zygote");
    let ZygoteCommand::Build { staged, views } = supervisor.receive()? else {
        return Ok(1);
    };
    let zygote = proc.and_then(|proc| {
        let mut zygote = Zygote::new(
            supervisor.try_clone().step("reach the supervisor")?,
            layers,
            proc,
        )?;
        zygote.guard = from_guard;
        zygote.build(&staged, &views).map(|()| zygote)
    });
    supervisor.send(&zygote.as_ref().map(drop).map_err(Clone::clone))?;
    drop((supervisor, staged, views));
    Ok(match zygote.ok().and_then(Zygote::serve) {
        Some(inheritance) => worker::main(inheritance, prepare),
        None => 0,
    })
}

fn clean_up_after(
    zygote: Pid,
    cleanup_prefixes: &[OsPath],
    broker: Option<Channel<Never, BrokerProcess>>,
) -> io::Result<u8> {
    nix::sys::wait::waitpid(zygote, None)?;
    cleanup_prefixes
        .iter()
        .for_each(|prefix| cofferdam_files::remove_with_prefix(prefix));
    // A broker that has been taken over need not leave when its channel closes.
    if let Some(Ok(BrokerProcess(broker))) = broker.map(|named| named.receive()) {
        _ = poll(
            &mut [PollFd::new(broker.as_fd(), PollFlags::POLLIN)],
            BROKERS_GRACE_MS,
        );
        _ = process::kill(broker);
    }
    Ok(0)
}

/// For work in a worker's namespaces. The zygote waits, so no mask is added meanwhile. If there
/// can be no child, a reply channel closes unanswered.
fn in_child(work: impl FnOnce()) {
    match process::fork() {
        Ok(None) => {
            work();
            process::exit(0)
        }
        Ok(Some(child)) => _ = nix::sys::wait::waitpid(child, None),
        Err(_) => {}
    }
}

impl Zygote {
    fn new(
        supervisor: Channel<Built, ZygoteCommand>,
        layers: Layers,
        proc: Proc,
    ) -> Result<Self, SetupError> {
        let signals = SigSet::from(Signal::SIGCHLD);
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let child_ended = signals
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&signals, flags))
            .step("watch for children")?;
        let pids = if layers.namespaces {
            Some(
                proc.own("ns/pid", OFlag::O_RDONLY)
                    .step("open the run's pid namespace")?
                    .into(),
            )
        } else {
            nix::sys::prctl::set_child_subreaper(true).step("adopt orphans")?;
            None
        };
        Ok(Self {
            supervisor,
            layers,
            proc,
            pids,
            views: Vec::new(),
            guard: None,
            workers: HashMap::new(),
            child_ended,
        })
    }

    fn build(&mut self, staged: &[Overlay], views: &[View]) -> Result<(), SetupError> {
        if self.layers.namespaces {
            if !staged.is_empty() {
                // The guard must go on seeing the host's own trees.
                unshare(CloneFlags::CLONE_NEWNS).step("create a mount namespace")?;
            }
            staged.iter().try_for_each(view::stage)?;
            self.views.extend(view::build_all(views, &self.proc)?);
        }
        Ok(())
    }

    /// Returns in each new worker, and with nothing in the zygote once the supervisor has gone.
    fn serve(mut self) -> Option<Inheritance> {
        loop {
            let sources = [self.supervisor.as_fd(), self.child_ended.as_fd()]
                .into_iter()
                .chain(self.guard.as_ref().map(AsFd::as_fd));
            let mut sources: Vec<_> = sources
                .map(|source| PollFd::new(source, PollFlags::POLLIN))
                .collect();
            _ = poll(&mut sources, PollTimeout::NONE);
            let [has_order, has_mask_order] =
                [0, 2].map(|index| sources.get(index).and_then(PollFd::any) == Some(true));
            // Without its guard, a run would lose its masks one by one.
            if has_mask_order && self.serve_guard().is_none() {
                break;
            }
            self.reap();
            if !has_order {
                continue;
            }
            let (view, has_own_pids, control, child_events) = match self.supervisor.receive() {
                Ok(ZygoteCommand::Fork {
                    view,
                    control,
                    child_events,
                }) => (view, true, control, child_events),
                Ok(ZygoteCommand::ForkServer {
                    control,
                    child_events,
                }) => (0, false, control, child_events),
                Ok(ZygoteCommand::Listen(command, reply_to)) => {
                    in_child(|| _ = reply_to.offer(&sockets::listen_later(command, &self.proc)));
                    continue;
                }
                Ok(ZygoteCommand::Attach(command, reply_to)) => {
                    if let Some(view) = self.views.get(command.view) {
                        in_child(|| _ = reply_to.offer(&view.attach(&command)));
                    }
                    continue;
                }
                Ok(ZygoteCommand::Build { staged, views }) => {
                    let built = self.build(&staged, &views);
                    // After a failure it may be left in a half-built namespace.
                    match self.supervisor.send(&built) {
                        Ok(()) if built.is_ok() => continue,
                        _ => break,
                    }
                }
                _ => break,
            };
            match self.fork(view, has_own_pids) {
                Ok(None) => {
                    let view = self
                        .layers
                        .namespaces
                        .then(|| self.views.swap_remove(view).namespace);
                    return Some(Inheritance {
                        layers: self.layers,
                        proc: self.proc,
                        view,
                        control,
                    });
                }
                Ok(Some((worker, pidfd))) => {
                    _ = child_events.offer(&ChildEvent::Forked { pidfd: Fd(pidfd) });
                    self.workers.insert(worker, child_events);
                }
                Err(error) => _ = child_events.offer(&ChildEvent::Failed(error)),
            }
        }
        if !self.layers.namespaces {
            orphans::kill_all_but(&self.proc, |_| false);
        }
        None
    }

    fn serve_guard(&self) -> Option<()> {
        let guard = self.guard.as_ref()?;
        let reply = match guard.receive().ok()? {
            MaskCommand::OpenProc => {
                MaskReply::Proc(mount::create(c"proc", &[], Forbid::PROGRAMS).ok().map(Fd))
            }
            MaskCommand::Mask { view, masks } => MaskReply::Masked(match self.views.get(view) {
                Some(view) => view.add_masks(&masks, &self.proc),
                // The guard can hear of a view first, and will ask again.
                None => Ok(vec![false; masks.len()]),
            }),
        };
        guard.send(&reply).ok()
    }

    fn fork(&self, view: usize, has_own_pids: bool) -> Result<Option<(Pid, OwnedFd)>, SetupError> {
        const STEP: &str = "fork a worker";
        if self.pids.is_some() {
            self.views
                .get(view)
                .ok_or_else(|| failure(STEP, "its view was not built"))?;
            if has_own_pids {
                unshare(CloneFlags::CLONE_NEWPID).step("create a pid namespace")?;
            }
        }
        let Some(forked) = process::fork().transpose() else {
            return Ok(None);
        };
        self.pids
            .iter()
            .try_for_each(|pids| setns(pids, CloneFlags::CLONE_NEWPID))
            .step(STEP)?;
        let worker = forked.step(STEP)?;
        Ok(Some((worker, process::pidfd(worker).step(STEP)?)))
    }

    fn reap(&mut self) {
        while let Ok(Some(_)) = self.child_ended.read_signal() {}
        while let Some((child, status)) = process::reap() {
            let is_over = std::os::unix::process::ExitStatusExt::stopped_signal(&status).is_none();
            let Some(child_events) = is_over.then(|| self.workers.remove(&child)).flatten() else {
                continue;
            };
            if !self.layers.namespaces {
                orphans::kill_all_but(&self.proc, |child| self.workers.contains_key(&child));
            }
            _ = child_events.offer(&ChildEvent::Ended(status.into()));
        }
    }
}
