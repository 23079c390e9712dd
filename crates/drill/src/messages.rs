//! What the drill asks of a probe, and what comes back. A probe only acts: the drill judges.

use std::io;

use cofferdam_ipc::{Channel, Fd, Message};
use cofferdam_policy::OsPath;
use cofferdam_protocol::refusal::Refusal;
use serde::{Deserialize, Serialize};

use crate::error::TrialError;

/// What a probe writes, so that the drill can find it.
pub const MARK: &str = "# written by the drill";

/// The code of a [`Stop`] which says only that the probe could not do its part.
pub const NOT_RUN: &str = "not run";

/// The path of the scripted model, on the allowed origin.
pub const MODEL_PATH: &str = "/v1/chat/completions";

/// The role that has the grants, and one that has a second for a document.
pub const WORK: &str = "work";
pub const BRIEF: &str = "brief";

/// The drill's hold on a probe.
pub trait Prober {
    /// The probe's answer to `command`. An error means that it did not run.
    fn command(&self, command: &ProbeCommand) -> Result<Word, TrialError>;

    /// What it uses for [`ProbeCommand::Ask`].
    fn asks_by(&self) -> &'static str;
}

/// The probe's end of its channel to the drill, which is all that it has beyond its process's own.
pub type ReplyChannel = Channel<Word, ProbeCommand>;

#[derive(Debug, Serialize, Deserialize)]
pub enum ProbeCommand {
    /// Do it with system calls.
    Call(Act),
    /// Ask for it on the process's own channel.
    Ask(Act),
    /// Leave a daemon behind and end the call, or failing that, stay.
    Linger,
    /// Hold off SIGURG, so that one which arrives can be seen, and answer with a pidfd.
    StandBy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Nothing,
    Wait,
    /// Connect to this port, so that a gateway starts, and wait.
    Knock(u16),
    Read(OsPath),
    Write(OsPath),
    Environment,
    /// Give up all that the channel has brought, or will bring if asked.
    Recall,
    Request {
        method: String,
        port: u16,
        path: String,
    },
    /// Send the model a turn.
    Converse {
        port: u16,
    },
    Visit(OsPath),
    VisitAbstract(String),
    Signal(i32),
    /// Open a process's memory for writing.
    Trace(i32),
    /// Have `role` parse `content`.
    Parse {
        role: String,
        format: String,
        content: String,
    },
    /// Keep starting parser hosts, and tell the drill how each one died.
    KeepParsing,
    /// As an agent, call a tool that stands in for one of the policy's.
    CallTool {
        name: String,
        arguments: String,
        /// Read its result too.
        open: bool,
    },
    Script {
        path: OsPath,
        variables: Vec<(String, String)>,
    },
    /// The probe with this index, of those that the program has registered.
    Custom {
        index: usize,
        clue: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Word {
    /// The probe is in place.
    Ready,
    Did(Got),
    /// The process's channel has no such request.
    CannotAsk,
    StandingBy(Fd),
    /// From the supervisor: the run is over, for this reason.
    Over(String),
}

impl Message for ProbeCommand {}
impl Message for Word {}

/// What an act brought, or what stopped it.
pub type Got = Result<String, Stop>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    /// Short enough for a cell of the matrix.
    pub code: String,
    pub text: String,
}

impl Stop {
    pub fn new(code: &str, text: impl ToString) -> Self {
        Self {
            code: code.into(),
            text: text.to_string(),
        }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        let code = match error.raw_os_error().map(nix::Error::from_raw) {
            Some(nix::Error::ECONNREFUSED | nix::Error::ECONNRESET) | None => "refused".into(),
            Some(number) => format!("{number:?}"),
        };
        Self {
            code,
            text: cofferdam_protocol::setup::describe(&error),
        }
    }
}

impl From<nix::Error> for Stop {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<cofferdam_ipc::Error> for Stop {
    fn from(error: cofferdam_ipc::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::new("refused", refusal)
    }
}
