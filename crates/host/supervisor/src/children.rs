//! The supervisor's own children: the reaper, which forks the zygote, and the broker.

use std::io;
use std::path::PathBuf;
use std::process::Child;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_ipc::{Channel, Fd, Message, Never, channel};
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::guard::{GuardCommand, GuardReport};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::zygote::{BrokerProcess, Built, ZygoteCommand};
use nix::unistd::Pid;

/// They end once their channels close, and dropping this waits for that.
pub struct Children {
    processes: Vec<Child>,
    cleanup_prefixes: Vec<PathBuf>,
    /// The reaper waits to hear on this which process the broker is.
    to_reaper: Option<Channel<BrokerProcess, Never>>,
}

pub struct Channels {
    pub zygote: Channel<ZygoteCommand, Built>,
    /// Without namespaces there are no mounts to guard.
    pub guard: Option<Channel<GuardCommand, GuardReport>>,
}

impl Children {
    /// Starts the reaper. Whatever starts with one of `cleanup_prefixes` is removed when the run is over.
    pub fn start(
        layers: Layers,
        cleanup_prefixes: Vec<PathBuf>,
    ) -> Result<(Self, Channels), SetupError> {
        const STEP: &str = "start the zygote";
        let (to_reaper, broker) = channel().step(STEP)?;
        let guarding = layers.namespaces.then(channel).transpose();
        let (guard, for_guard) = guarding.step(STEP)?.unzip();
        let open = ZygoteCommand::Open {
            layers,
            cleanup_prefixes: cleanup_prefixes.iter().map(Into::into).collect(),
            broker: Some(broker),
            guard: for_guard,
        };
        let mut children = Self {
            processes: Vec::new(),
            cleanup_prefixes,
            to_reaper: Some(to_reaper),
        };
        let (zygote, _) = children.spawn(ProcessKind::Zygote, &open).step(STEP)?;
        Ok((children, Channels { zygote, guard }))
    }

    /// The reaper knows of the broker before that has met any worker.
    pub fn start_broker(
        &mut self,
        layers: Layers,
    ) -> Result<Channel<BrokerCommand, BrokerRequest>, SetupError> {
        const STEP: &str = "start the broker";
        let confine = BrokerCommand::Confine(layers);
        let (broker, id) = self.spawn(ProcessKind::Broker, &confine).step(STEP)?;
        let process = BrokerProcess(Fd(cofferdam_sys::process::pidfd(id).step(STEP)?));
        if let Some(reaper) = self.to_reaper.take() {
            reaper.send(&process).step("reach the zygote")?;
        }
        Ok(broker)
    }

    fn spawn<Out: Message, In: Message>(
        &mut self,
        kind: ProcessKind,
        first: &Out,
    ) -> io::Result<(Channel<Out, In>, Pid)> {
        let (child, channel) = kind.start()?;
        let id = Pid::from_raw(child.id() as i32);
        self.processes.push(child);
        channel.send(first)?;
        Ok((channel, id))
    }

    /// Waits for them to end.
    pub fn wait(&mut self) {
        self.to_reaper = None;
        for mut child in self.processes.drain(..) {
            // An error means that it has been collected already.
            _ = child.wait();
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.wait();
        // The reaper has done this, unless it was killed or the zygote ended early.
        self.cleanup_prefixes
            .iter()
            .for_each(|prefix| cofferdam_files::remove_with_prefix(prefix));
    }
}
