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
    Inspector,
    Reader,
    Agent,
    Model,
    Tool,
    Program,
    /// Root in a role's virtual machine, outside the sandbox there.
    GuestRoot,
    SshFilter,
    Gateway,
    Courier,
    Dialer,
    Broker,
}

use Kind::*;

impl Kind {
    /// From the innermost layer outwards, after the baselines.
    pub const ALL: [Self; 19] = [
        NoSandbox, OneSandbox, Component, ParserHost, Compiler, Viewer, Helper, Inspector, Reader,
        Agent, Model, Tool, Program, GuestRoot, SshFilter, Gateway, Courier, Dialer, Broker,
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

    /// Whether its run is of a command, which has the grants itself.
    pub fn is_command(self) -> bool {
        self.names().1 == "init"
    }
}
