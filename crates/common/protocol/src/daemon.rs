//! Server to daemon, and back. The daemon is process 1 of a sandbox, and is trusted no more than
//! the programs that it starts. So it only ever answers.

use std::collections::BTreeMap;

use cofferdam_ipc::{Channel, Fd, Never};
use serde::{Deserialize, Serialize};

use crate::worker::Answer;

crate::messages!(StepReport, Outcome; large: DaemonCommand);

/// The ports at which the daemon itself answers: for commands and files, and for `run_code`.
pub const ENVD_PORT: u16 = 49983;
pub const INTERPRETER_PORT: u16 = 49999;

/// Which requests to the daemon's own ports a client has shown its right to.
#[derive(Debug, Serialize, Deserialize)]
pub enum Scope {
    All,
    /// The traffic token is for handing to others, so it runs no code. But the SDKs send no other
    /// with their calls about contexts.
    Contexts,
    /// What a signed URL names.
    File {
        path: String,
        user: String,
        writes: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DaemonCommand {
    /// Always first.
    Start {
        limits: ProgramLimits,
        reply_to: Answer<Outcome>,
    },
    /// It is answered once the command is ready.
    RunStart(StartCommand, Answer<Outcome>),
    /// What programs start with from now on.
    Configure { defaults: Defaults, processors: u32 },
    /// Serve HTTP on `socket`, as if it had connected to `port`.
    Accept { port: u16, scope: Scope, socket: Fd },
    /// Stop every program, or let them go on. With `cuts`, also end every connection.
    Freeze {
        is_frozen: bool,
        cuts: bool,
        reply_to: Answer<Outcome>,
    },
    /// The sandbox is over its limit on disk space, or under it again.
    DiskFull(bool),
    /// Do one step of a template's build. A `COPY` comes with its archive.
    Step {
        step: BuildStep,
        archive: Option<Fd>,
        reply_to: Channel<StepReport, Never>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome(pub Result<(), String>);

/// In bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProgramLimits {
    pub file: u64,
    pub output: u64,
}

/// What a program gets, unless its request says otherwise. It is stored with templates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub environment: BTreeMap<String, String>,
    pub user: Option<String>,
    pub directory: Option<String>,
}

/// A command that runs in the background of each sandbox, and one that succeeds once it is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartCommand {
    pub start: Option<String>,
    pub ready: Option<String>,
    pub defaults: Defaults,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BuildStep {
    Run {
        command: String,
        user: Option<String>,
    },
    Copy {
        /// Names the upload.
        hash: String,
        from: String,
        to: String,
        mode: Option<u32>,
    },
    Environment(Vec<(String, String)>),
    Directory(String),
    User(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StepReport {
    Output(String),
    Done(Result<Defaults, String>),
}
