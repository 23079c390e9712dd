//! Supervisor to zygote, and supervisor to a worker that is not yet confined.

use std::collections::BTreeMap;
use std::ffi::OsString;

use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::net::NetRule;
use cofferdam_policy::{Network, OsPath};
use serde::{Deserialize, Serialize};

use crate::command::Status;
use crate::drill::Takeover;
use crate::guard::{GuardOrder, GuardReport};
use crate::http::Proxy;
use crate::jail::{Confinement, Facilities, Layers, Overlay, SetupError, View};
use crate::vm::Machine;

crate::messages!(Life, Compiled, Facilities; large: ZygoteOrder, WorkerOrder);

/// The zygote is told nothing about a call, so no worker inherits another's arguments.
#[derive(Debug, Serialize, Deserialize)]
pub enum ZygoteOrder {
    /// Create the run's namespaces. When the run is over, remove whatever starts with `litter`, and
    /// see that the process `broker` has ended.
    Open {
        layers: Layers,
        litter: Vec<OsPath>,
        broker: Option<Fd>,
        guard: Option<Channel<GuardReport, GuardOrder>>,
    },
    /// Put the `staged` overlays over the host's trees, and then build `views`, which are known by
    /// their position among all that have been built. The first answer is for `Open` too.
    Build { staged: Vec<Overlay>, views: Vec<View> },
    /// Fork a worker, which will read its briefing from `control`.
    Fork { view: usize, control: Channel<Readiness, WorkerOrder>, life: Channel<Life, Never> },
}

pub type Built = Result<(), SetupError>;

/// What the zygote reports about one worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Life {
    Forked { pidfd: Fd },
    Failed(SetupError),
    Ended(Status),
}

/// All that a new worker needs to confine itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub job: Job,
    pub confinement: Confinement,
    pub takeover: Option<Takeover>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerOrder {
    /// Always first, and answered with [`Readiness`].
    Confine(Box<Briefing>),
    /// Its channel to the broker, which is of the type that its job implies.
    Begin(Fd),
}

/// A worker's last word to the supervisor, sent before it meets anything untrusted.
pub type Readiness = Result<Facilities, SetupError>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Run a program. A stream that is `None` is the worker's own terminal.
    Program {
        command: Vec<OsString>,
        streams: [Option<Fd>; 3],
    },
    /// `log` says which of its `tracing` events to pass on.
    Function {
        function: Function,
        log: String,
    },
    Model,
    Reader,
    Inspector,
    Viewer,
    /// Parse one document with this compiled component.
    Parser {
        code: Fd,
    },
    /// Compile `component` into `code`, before any document is at hand.
    Compiler {
        component: Blob,
        code: Fd,
    },
    Gateway,
    Courier,
    Dialer(Routes),
    /// Run another job in a virtual machine.
    Monitor(Box<Machine>),
}

/// Where the dialer may connect, and how. The supervisor says, so that the broker cannot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routes {
    /// Each role's rules, and those that it may ask for.
    pub rules: BTreeMap<String, Vec<NetRule>>,
    pub network: Network,
    pub proxy: Option<Proxy>,
}

/// A worker that is an agent or a tool.
#[derive(Debug, Serialize, Deserialize)]
pub enum Function {
    Agent,
    SubAgent(String),
    /// Act as the agent for an MCP client, which is at the other end of these.
    Mcp {
        input: Fd,
        output: Fd,
    },
    Tool(String),
    /// Start this MCP server, and be its client.
    Server(Vec<OsString>),
}

impl Job {
    /// What `ps` calls a worker with this job.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Program { .. } => "init",
            Self::Function { function: Function::Tool(_) | Function::Server(_), .. } => "tool",
            Self::Function { .. } => "agent",
            Self::Model => "model",
            Self::Reader => "reader",
            Self::Inspector => "inspector",
            Self::Viewer => "viewer",
            Self::Parser { .. } => "parser",
            Self::Compiler { .. } => "compiler",
            Self::Gateway => "gateway",
            Self::Courier => "courier",
            Self::Dialer(_) => "dialer",
            Self::Monitor(_) => "monitor",
        }
    }
}

/// What a compiler says on its channel, which leads to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compiled(pub Result<(), String>);
