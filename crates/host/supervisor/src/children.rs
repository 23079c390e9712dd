//! The supervisor's own children: the broker, and the reaper, which forks the zygote.

use std::path::PathBuf;
use std::process::Child;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_ipc::{Channel, Fd, Message, channel};
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::guard::{GuardCommand, GuardReport};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::zygote::{Built, ZygoteCommand};
use nix::unistd::Pid;

/// They end once their channels close, and dropping this waits for that.
pub struct Children {
    processes: Vec<Child>,
    cleanup_prefixes: Vec<PathBuf>,
}

pub struct Channels {
    pub broker: Channel<BrokerCommand, BrokerRequest>,
    pub zygote: Channel<ZygoteCommand, Built>,
    /// Without namespaces there are no mounts to guard.
    pub guard: Option<Channel<GuardCommand, GuardReport>>,
}

impl Children {
    /// Whatever starts with one of `cleanup_prefixes` is removed when the run is over.
    pub fn start(
        layers: Layers,
        cleanup_prefixes: Vec<PathBuf>,
    ) -> Result<(Self, Channels), SetupError> {
        let prefixes = cleanup_prefixes.iter().map(Into::into).collect();
        let mut children = Self {
            processes: Vec::new(),
            cleanup_prefixes,
        };
        let (broker, pidfd) =
            children.start_one(ProcessKind::Broker, &BrokerCommand::Confine(layers))?;
        let (guard, for_guard) = layers
            .namespaces
            .then(channel)
            .transpose()
            .step("start the guard")?
            .unzip();
        let open = ZygoteCommand::Open {
            layers,
            cleanup_prefixes: prefixes,
            broker: Some(pidfd),
            guard: for_guard,
        };
        let (zygote, _) = children.start_one(ProcessKind::Zygote, &open)?;
        Ok((
            children,
            Channels {
                broker,
                zygote,
                guard,
            },
        ))
    }

    fn start_one<Out: Message, In: Message>(
        &mut self,
        kind: ProcessKind,
        first: &Out,
    ) -> Result<(Channel<Out, In>, Fd), SetupError> {
        let step = format!("start the {kind:?}").to_lowercase();
        let (child, channel) = kind.start().step(&step)?;
        let pidfd = cofferdam_sys::process::pidfd(Pid::from_raw(child.id() as i32));
        self.processes.push(child);
        channel.send(first).step(&step)?;
        Ok((channel, Fd(pidfd.step(step)?)))
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        // An error means that the child has been collected already.
        self.processes.iter_mut().for_each(|child| _ = child.wait());
        // The reaper has done this, unless it was killed or the zygote ended early.
        self.cleanup_prefixes
            .iter()
            .for_each(|prefix| cofferdam_files::remove_with_prefix(prefix));
    }
}
