//! Supervisor to broker, and back. The supervisor checks each request against its own policy.

use std::collections::BTreeMap;

use cofferdam_flow::{LabelledTree, Mark};
use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::{Access, FileRules, GrantRequest, OsPath, Policy};
use serde::{Deserialize, Serialize};

use crate::activity::Activity;
use crate::command::{CallerReply, CallerRequest, Clue, Denials, Ending, Invocation};
use crate::confinement::{Layers, WorkerEndpoints};
use crate::conversation::{Conversation, FollowUp, Opening};
use crate::document::{Form, Hints};
use crate::event::Event;
use crate::mcp::PinnedText;
use crate::notice::Warning;
use crate::refusal::{Ungrantable, WorkerError};
use crate::review::{Decision, Submission};
use crate::secret::SecretValue;
use crate::setup::SetupError;
use crate::ssh::{SignRequest, Signature};
use crate::substitute::Substitute;
use crate::widen::Widening;

crate::messages!(WorkerStatus, SecretValue, Pinned; large: BrokerCommand, BrokerRequest, ResolvedPolicy, CheckedGrant);

/// What the supervisor sends the broker unasked. The first two come once, in this order.
#[derive(Debug, Serialize, Deserialize)]
pub enum BrokerCommand {
    Confine(Layers),
    Begin(Box<BrokerConfig>),
    /// Audit a warning that the user has been shown.
    Warn(Warning),
    Widen(Box<Widening>),
    /// The host's resolver has new settings, which only a new dialer will see.
    RetireDialer,
    /// Finish now, since the workers have gone.
    Stop,
}

/// How far a run's audit log has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChainEnd {
    pub sequence: u64,
    /// The hash of the last record.
    pub previous: String,
    /// In bytes.
    pub written: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BrokerConfig {
    pub resolved_policy: ResolvedPolicy,
    /// The places that earlier runs have tainted.
    pub marks: Vec<Mark>,
    pub audit: Fd,
    pub run_kind: RunKind,
    /// What the run is called, what it is, and which layers it lacks, for the audit log.
    pub id: String,
    pub description: String,
    pub degraded: Vec<String>,
    /// The certificate authorities to trust, as PEM.
    pub roots: Blob,
    /// The host's ends of published ports: the role, the port inside and a listening socket.
    pub published: Vec<(String, u16, Fd)>,
    pub substitute: Option<Substitute>,
}

/// The policy, and what its roles' paths come to on this machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResolvedPolicy {
    pub policy: Policy,
    /// For explaining refusals that the kernel makes.
    pub files: BTreeMap<String, FileRules>,
    pub labelled_trees: BTreeMap<String, Vec<LabelledTree>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RunKind {
    /// Run the user's command as `main`. The supervisor is its caller.
    Run {
        caller: Channel<CallerReply, CallerRequest>,
    },
    /// The same, for the commands of an SDK's sandbox, which are told their denials.
    Commands {
        caller: Channel<CallerReply, CallerRequest>,
    },
    Agent(Box<Conversation>),
    /// Serve the conversations that an unconfined application opens through an SDK.
    Application,
    Parse {
        content: Blob,
        hints: Hints,
        form: Form,
    },
    /// Unpack an image, after pulling it if it is not at hand.
    Image {
        pulls: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BrokerRequest {
    /// Start a worker that holds `channel`. It lives until the broker closes `reply_to`.
    Launch {
        worker: Worker,
        channel: Fd,
        reply_to: Channel<WorkerStatus, Never>,
    },
    /// Read a secret. With `stale`, the last value was refused and must not be used again.
    Secret {
        name: String,
        stale: bool,
        reply_to: Channel<Result<SecretValue, SetupError>, Never>,
    },
    /// Have the user's ssh-agent sign something for `role`.
    Sign {
        role: String,
        request: SignRequest,
        reply_to: Channel<Signature, Never>,
    },
    /// Put an action before the user.
    Review {
        submission: Submission,
        /// Closed once a stored approval would have answered.
        looked_up: Channel<Never, Never>,
        reply_to: Channel<Decision, Never>,
    },
    /// Remember for later runs that a place is tainted.
    Mark(Mark),
    /// Open the session of a further conversation, and check its intent.
    Open {
        opening: Opening,
        /// A confined program asks, and it has read untrusted content.
        is_steered: bool,
        reply_to: Channel<Result<Conversation, SetupError>, Never>,
    },
    /// Give the user the agent's answer, and get their next request.
    FollowUp(Result<String, WorkerError>, Channel<FollowUp, Never>),
    /// Say which files the policy has withheld from a sandbox's command.
    Withheld(Clue, Channel<Denials, Never>),
    /// Say what `grant_request` comes to on this machine, if it is within some role's ceiling.
    CheckGrant {
        grant_request: GrantRequest,
        reply_to: Channel<CheckedGrant, Never>,
    },
    /// Plan later workers with exactly these further grants.
    Replan {
        extra_grants: Vec<GrantRequest>,
        reply_to: Channel<Result<ResolvedPolicy, SetupError>, Never>,
    },
    /// Under `--learn`, the command says that it could not use this path.
    Missed(OsPath, Access),
    /// Show the user something that was audited.
    Show(Event),
    Report(Activity),
    /// Show the user the agent's progress.
    Say(String),
    /// Show the user a line that a worker logged.
    Log {
        role: String,
        text: String,
    },
    /// Say whether `digest` is that of the approved `text` of a server's tool. The first that
    /// is seen is approved, and so is one that is given with `replace`.
    Pin {
        tool: String,
        text: PinnedText,
        digest: String,
        replace: bool,
        reply_to: Channel<Pinned, Never>,
    },
    /// The broker writes no more. The supervisor ends the log, since its last checks come later. `warnings`
    /// is how many of the supervisor's are in it.
    HandOverLog {
        end: ChainEnd,
        warnings: usize,
    },
    Finish(Outcome),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pinned(pub Result<Pin, SetupError>);

/// How a server's text compares with the approved one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pin {
    Same,
    /// There was none, and this is now the approved one.
    First,
    Changed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CheckedGrant(pub Result<GrantRequest, Ungrantable>);

#[derive(Debug, Serialize, Deserialize)]
pub enum Worker {
    /// The user's command, which the supervisor knows and the broker cannot change.
    Main,
    Command(Invocation),
    Agent,
    SubAgent(String),
    /// The worker that speaks to an application.
    Client,
    Tool {
        role: String,
    },
    Model,
    Reader,
    Inspector,
    Viewer,
    Parser {
        format: String,
    },
    Gateway,
    Courier,
    Dialer,
    SshFilter,
    Puller,
    Unpacker,
}

impl Worker {
    /// What messages call this kind of process.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Main | Self::Command(_) => "program",
            Self::Agent | Self::SubAgent(_) => "agent",
            Self::Client => "client",
            Self::Tool { .. } => "tool",
            Self::Model => "model",
            Self::Reader => "reader",
            Self::Inspector => "inspector",
            Self::Viewer => "viewer",
            Self::Parser { .. } => "parser",
            Self::Gateway => "gateway",
            Self::Courier => "courier",
            Self::Dialer => "dialer",
            Self::SshFilter => "ssh",
            Self::Puller => "puller",
            Self::Unpacker => "unpacker",
        }
    }
}

/// What the supervisor reports about one worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerStatus {
    Started(WorkerEndpoints),
    NotStarted(SetupError),
    Ended(Ending),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Ended(Ending),
    Answer(Blob),
    Failed(String),
}

impl Outcome {
    /// What the audit log says of it.
    pub fn summary(&self) -> String {
        match self {
            Self::Ended(ending) => ending.to_string(),
            Self::Answer(answer) => format!("answered in {} bytes", answer.size()),
            Self::Failed(why) => format!("failed: {why}"),
        }
    }
}
