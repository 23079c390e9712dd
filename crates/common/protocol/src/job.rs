//! What a new worker is to do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::net::NetRule;
use cofferdam_policy::{Limits, Network, OsPath, Remote, Script};
use serde::{Deserialize, Serialize};

use crate::confinement::{Profile, View, WorkerEnv};
use crate::daemon::DaemonCommand;
use crate::http::Proxy;
use crate::image::{Pull, Unpack};

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Run a program. A stream that is `None` is the worker's own terminal.
    Program {
        command: Vec<OsString>,
        streams: [Option<Fd>; 3],
        /// Further descriptors for it, by number.
        pipes: Vec<(i32, Fd)>,
        /// Report the paths that it tries and cannot use.
        is_traced: bool,
    },
    /// Run the commands of an SDK's sandbox, whose application is at the other end of these.
    Commands {
        input: Fd,
        output: Fd,
    },
    /// `log` says which of its `tracing` events to pass on.
    Function {
        function: Function,
        log: String,
        /// The program's functions are known only once the worker has gone on into its `main`.
        is_in_main: bool,
    },
    /// Import a Python tool, and fork a process for each worker that asks on the channel.
    ForkServer {
        tool: ScriptTool,
        /// For what it prints.
        output: Fd,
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
    SshFilter,
    Puller(Pull),
    Unpacker(Unpack),
    /// Be process 1 of a sandbox, and obey its server.
    Daemon(Channel<Never, DaemonCommand>),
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
    /// Open conversations for an application, which is at the other end of these.
    Client {
        input: Fd,
        output: Fd,
    },
    Tool(String),
    /// Run a function in Python or JavaScript. Without a fork server, it gets an interpreter of its own.
    Script(ScriptTool, Option<ForkServerEnds>),
    /// Start this MCP server, and be its client.
    Server(Vec<OsString>),
    /// Be the client of this one.
    Remote(Remote),
}

/// The function `name` of a script whose paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptTool {
    pub name: String,
    pub script: Script,
}

/// A worker's way to its role's fork server.
#[derive(Debug, Serialize, Deserialize)]
pub struct ForkServerEnds {
    pub requests: Fd,
    /// What the fork server has printed.
    pub output: Fd,
}

impl Job {
    /// What `ps` calls a worker with this job.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Program { .. } | Self::Commands { .. } => "init",
            Self::Function {
                function:
                    Function::Tool(_) | Function::Script(..) | Function::Server(_) | Function::Remote(_),
                ..
            } => "tool",
            Self::Function {
                function: Function::Client { .. },
                ..
            } => "client",
            Self::ForkServer { .. } => "forkserver",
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
            Self::SshFilter => "ssh",
            Self::Puller(_) => "puller",
            Self::Unpacker(_) => "unpacker",
            Self::Daemon(_) => "daemon",
            Self::Monitor(_) => "monitor",
        }
    }
}

/// What a monitor is to start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Machine {
    pub hardware: Hardware,
    pub guest: Guest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hardware {
    pub qemu: OsPath,
    pub virtiofsd: OsPath,
    pub memory: u64,
    /// `/dev/kvm` can be opened, which does not mean that it works.
    pub has_kvm: bool,
    pub boot_timeout: Duration,
}

/// A worker, as the guest is to confine it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Guest {
    pub job: Job,
    pub view: View,
    pub worker_env: WorkerEnv,
    pub profile: Profile,
    pub limits: Limits,
}
