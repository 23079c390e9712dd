//! The rows of the matrix: each kind of process that might be taken over.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    NoSandbox,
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
    ClonedPolicy,
    Daemon,
    GuestRoot,
    Puller,
    Front,
    SshFilter,
    Gateway,
    Courier,
    Dialer,
    Broker,
    /// A program under any sandbox's command line.
    Wrapped,
}

/// The boundaries, from the outside in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Account,
    Decisions,
    Grants,
    Channel,
    Wasm,
}

/// How a row is shown.
pub struct About {
    pub name: &'static str,
    /// Which boundary it is in, if it is one of Cofferdam's processes.
    pub tier: Option<Tier>,
    pub meaning: &'static str,
}

use Kind::*;

impl Kind {
    /// Cofferdam's own, from the innermost layer outwards, after the baselines.
    pub const ALL: [Self; 25] = [
        NoSandbox,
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
        ClonedPolicy,
        Daemon,
        GuestRoot,
        Puller,
        Front,
        SshFilter,
        Gateway,
        Courier,
        Dialer,
        Broker,
    ];

    #[rustfmt::skip]
    pub fn about(self) -> About {
        use Tier::*;
        let (name, tier, meaning) = match self {
            NoSandbox => ("no sandbox", None, "A baseline: the same probes run with your own rights."),
            OneSandbox => ("one sandbox", None, "A baseline: one sandbox around a whole agent, which has its keys inside."),
            Component => ("Wasm component", Some(Wasm), "The code of a document parser, which runs as WebAssembly."),
            ParserHost => ("parser host", Some(Channel), "Runs one such parser on one document."),
            Compiler => ("compiler", Some(Channel), "Turns a parser into machine code."),
            Viewer => ("viewer", Some(Channel), "Checks and formats a parser's output for the terminal."),
            Helper => ("helper", Some(Channel), "Reads one untrusted file, such as a git config, for the supervisor."),
            Unpacker => ("unpacker", Some(Grants), "Unpacks the layers of a container image."),
            Copier => ("copier", Some(Grants), "Measures or copies what one of the server's sandboxes wrote."),
            Inspector => ("inspector", Some(Channel), "Finds the destinations in the arguments of a tool call."),
            Reader => ("reader", Some(Channel), "Asks the model one question about one untrusted document."),
            Agent => ("agent", Some(Grants), "Keeps the conversation with the model, and calls tools."),
            Model => ("model client", Some(Grants), "Speaks the API of the model's provider."),
            Tool => ("tool", Some(Grants), "Serves one call, with the files and origins of its role."),
            Program => ("program", Some(Grants), "A command, or an existing agent, under cofferdam run."),
            ClonedPolicy => ("cloned policy", None, "A program in a clone whose cofferdam.toml asks for every asset, and is not trusted."),
            Daemon => ("daemon", Some(Grants), "Serves commands and files inside one of the server's sandboxes."),
            GuestRoot => ("guest's root", Some(Grants), "Root in a role's virtual machine."),
            Puller => ("puller", Some(Grants), "Downloads a container image."),
            Front => ("HTTP front", Some(Channel), "Reads the requests of the server's clients."),
            SshFilter => ("ssh filter", Some(Channel), "Stands in for your ssh-agent, and has no key."),
            Gateway => ("gateway", Some(Grants), "Speaks DNS, TLS and HTTP with one worker."),
            Courier => ("courier", Some(Grants), "Sends allowed requests to one origin, and adds its secret."),
            Dialer => ("dialer", Some(Grants), "Looks up names and opens connections."),
            Broker => ("broker", Some(Decisions), "Decides every request, and writes the audit log."),
            Wrapped => ("wrapped", None, "A program under the command line that was given."),
        };
        About { name, tier, meaning }
    }

    /// What the supervisor calls the process that the probe replaces.
    pub fn process(self) -> &'static str {
        match self {
            NoSandbox | Wrapped => "",
            OneSandbox | Program | ClonedPolicy | GuestRoot => "init",
            // The agent only hands the components to real parser hosts.
            Component => "agent",
            ParserHost => "parser",
            Front => "api",
            Model => "model",
            SshFilter => "ssh",
            _ => self.about().name,
        }
    }

    pub fn is_baseline(self) -> bool {
        matches!(self, NoSandbox | OneSandbox)
    }

    /// Whether it is process 1 of a worker that runs programs.
    pub fn is_command(self) -> bool {
        self.process() == "init" || self == Daemon
    }

    /// Whether its run has no agent, so that `main` has the grants itself.
    pub fn is_main(self) -> bool {
        self.is_command() || matches!(self, Puller | Unpacker)
    }

    /// Whether it has the system's programs, with which a script can run.
    pub fn runs_scripts(self) -> bool {
        self.process() == "init" || matches!(self, NoSandbox | Tool | Wrapped)
    }
}
