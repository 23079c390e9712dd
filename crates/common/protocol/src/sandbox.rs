//! Server to the supervisor of one sandbox, and back. The supervisor ends when the channel closes.

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_policy::{ClientRules, ImageName, OsPath, Policy};
use serde::{Deserialize, Serialize};

use crate::daemon::DaemonCommand;
use crate::image::Root;
use crate::secret::SecretValue;
use crate::setup::SetupError;
use crate::worker::Answer;

crate::messages!(SandboxReport, Usage; large: SandboxCommand);

#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxCommand {
    /// First, for a sandbox.
    Start(Box<SandboxSpec>),
    /// First, for an image that a build needs.
    Pull {
        name: ImageName,
        policy: Box<Policy>,
    },
    /// A client has the sandbox from now on, so it is a run like any other.
    Assign {
        description: String,
    },
    /// Replace the client's rules. `values` are those of its headers, in order.
    SetRules {
        rules: ClientRules,
        values: Vec<SecretValue>,
        reply_to: Answer<Result<(), SetupError>>,
    },
    Measure(Answer<Usage>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxSpec {
    pub id: String,
    /// The template's, which is the ceiling.
    pub policy: Policy,
    pub policy_files: Vec<OsPath>,
    pub root: Root,
    /// Unless this file exists when the sandbox ends, `root.own` is removed.
    pub record: OsPath,
    pub audit: OsPath,
    pub daemon: Channel<Never, DaemonCommand>,
    /// The soft limit that the server was started with.
    pub open_files: u64,
    /// Held to the end, so that no later server finds these files in use.
    pub lock: Fd,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxReport {
    /// How far a pull has come, or something for the operator.
    Said(String),
    /// The id of the image, which lasts until the channel closes.
    Pulled(String),
    /// Why it is over.
    Ended(String),
}

/// What a sandbox's processes use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub memory: u64,
    pub processor_milliseconds: u64,
}
