//! Supervisor to zygote, and supervisor to a worker that is not yet confined.

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::command::Status;
use crate::confinement::{Confinement, Layers, Overlay, View, WorkerEndpoints};
use crate::guard::{GuardCommand, GuardReport};
use crate::job::Job;
use crate::refusal::WorkerError;
use crate::setup::SetupError;
use crate::substitute::Substitute;
use crate::widen::{AttachCommand, ListenCommand, Listened};

crate::messages!(BrokerProcess, ChildEvent, Compiled, WorkerEndpoints; large: ZygoteCommand, WorkerCommand);

/// The broker's pidfd.
#[derive(Debug, Serialize, Deserialize)]
pub struct BrokerProcess(pub Fd);

/// The zygote is told nothing about a call, so no worker inherits another's arguments.
#[derive(Debug, Serialize, Deserialize)]
pub enum ZygoteCommand {
    /// Create the run's namespaces. When the run is over, remove whatever starts with `cleanup_prefixes`, and
    /// see that the process whose pidfd has come on `broker` has ended.
    Open {
        layers: Layers,
        cleanup_prefixes: Vec<OsPath>,
        broker: Option<Channel<Never, BrokerProcess>>,
        guard: Option<Channel<GuardReport, GuardCommand>>,
    },
    /// Put the `staged` overlays over the host's trees, and then build `views`, which are known by
    /// their position among all that have been built. The first answer is for `Open` too.
    Build {
        staged: Vec<Overlay>,
        views: Vec<View>,
    },
    Listen(ListenCommand, Channel<Result<Listened, SetupError>, Never>),
    Attach(AttachCommand, Channel<Built, Never>),
    /// Fork a worker, which will read its spec from `control`.
    Fork {
        view: usize,
        control: Channel<Readiness, WorkerCommand>,
        child_events: Channel<ChildEvent, Never>,
    },
    /// For a nested zygote: the same, but in its own pid namespace, so that those of its workers are beneath.
    ForkServer {
        control: Channel<Readiness, WorkerCommand>,
        child_events: Channel<ChildEvent, Never>,
    },
}

pub type Built = Result<(), SetupError>;

/// What the zygote reports about one worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChildEvent {
    Forked { pidfd: Fd },
    Failed(SetupError),
    Ended(Status),
}

/// All that a new worker needs to confine itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub job: Job,
    pub confinement: Confinement,
    pub substitute: Option<Substitute>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Always first, and answered with [`Readiness`].
    Confine(Box<WorkerSpec>),
    /// In place of all else: become a zygote for this view alone, in a user namespace of its own.
    Nest(Channel<Built, ZygoteCommand>),
    /// Its channel to the broker, which is of the type that its job implies.
    Begin(Fd),
}

/// A worker's last word to the supervisor, sent before it meets anything untrusted.
pub type Readiness = Result<WorkerEndpoints, SetupError>;

/// What a compiler says on its channel, which leads to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compiled(pub Result<(), WorkerError>);
