//! The rows of the matrix: each kind of process that might be taken over.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A baseline: the probe runs as the user.
    NoSandbox,
    /// A baseline: the same sandbox, round a whole agent that holds its keys.
    OneSandbox,
    Component,
    ParserHost,
    Compiler,
    Viewer,
    Helper,
    Unpacker,
    Copier,
    Inspector,
    Reader,
    Agent,
    Model,
    Tool,
    Program,
    /// Process 1 of a sandbox that is served.
    Daemon,
    /// Root in a role's virtual machine, outside the sandbox there.
    GuestRoot,
    Puller,
    Front,
    SshFilter,
    Gateway,
    Courier,
    Dialer,
    Broker,
}

use Kind::*;

impl Kind {
    /// From the innermost layer outwards, after the baselines.
    pub const ALL: [Self; 24] = [
        NoSandbox, OneSandbox, Component, ParserHost, Compiler, Viewer, Helper, Unpacker, Copier,
        Inspector, Reader, Agent, Model, Tool, Program, Daemon, GuestRoot, Puller, Front,
        SshFilter, Gateway, Courier, Dialer, Broker,
    ];

    /// What the matrix calls it, and what the supervisor calls the process that the probe replaces.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            NoSandbox => ("no sandbox", ""),
            OneSandbox => ("one sandbox", "init"),
            // The agent only hands the components to real parser hosts.
            Component => ("Wasm component", "agent"),
            ParserHost => ("parser host", "parser"),
            Compiler => ("compiler", "compiler"),
            Viewer => ("viewer", "viewer"),
            Helper => ("helper", "helper"),
            Unpacker => ("unpacker", "unpacker"),
            Copier => ("copier", "copier"),
            Daemon => ("daemon", "daemon"),
            Puller => ("puller", "puller"),
            Front => ("HTTP front", "api"),
            Inspector => ("inspector", "inspector"),
            Reader => ("reader", "reader"),
            Agent => ("agent", "agent"),
            Model => ("model client", "model"),
            Tool => ("tool", "tool"),
            Program => ("program", "init"),
            GuestRoot => ("guest's root", "init"),
            SshFilter => ("ssh filter", "ssh"),
            Gateway => ("gateway", "gateway"),
            Courier => ("courier", "courier"),
            Dialer => ("dialer", "dialer"),
            Broker => ("broker", "broker"),
        }
    }

    pub fn is_baseline(self) -> bool {
        matches!(self, NoSandbox | OneSandbox)
    }

    /// Whether it is process 1 of a worker that runs programs.
    pub fn is_command(self) -> bool {
        self.names().1 == "init" || self == Daemon
    }

    /// Whether its run has no agent, so that `main` has the grants itself.
    pub fn is_main(self) -> bool {
        self.is_command() || matches!(self, Puller | Unpacker)
    }
}
