//! The HTTP front to the server, and back. The front holds no key: it passes on what a client
//! presents, and the server decides. Times are in milliseconds since 1970.

use std::collections::BTreeMap;

use cofferdam_ipc::{Blob, Fd};
use cofferdam_policy::ClientRules;
use serde::{Deserialize, Serialize};

use crate::cluster::{Load, Manifest, NodeConfig, NodeRequest, WantedTree};
use crate::confinement::Layers;
use crate::daemon::BuildStep;
use crate::secret::SecretValue;
use crate::setup::SetupError;
use crate::substitute::Substitute;
use crate::worker::Answer;

crate::messages!(; large: FrontCommand, Reply);

/// The longest JSON body of a request.
pub const MAX_JSON_BYTES: usize = 1 << 20;
/// The longest archive for one `COPY` step.
pub const MAX_UPLOAD_BYTES: u64 = 1 << 30;

impl cofferdam_ipc::Message for FrontRequest {
    const LIMIT: usize = 4 * MAX_JSON_BYTES;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FrontCommand {
    /// Always first.
    Start(Box<FrontConfig>),
    /// Take no more connections, and exit when those in hand are done.
    Drain,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FrontConfig {
    pub layers: Layers,
    pub listener: Fd,
    /// What follows `PORT-ID.` in a sandbox's host name.
    pub domain: String,
    /// The certificates and the private key, as PEM.
    pub tls: Option<(Blob, Blob)>,
    /// If the server is a node of a cluster.
    pub node: Option<NodeConfig>,
    pub substitute: Option<Substitute>,
}

/// All that the front may ask.
#[derive(Debug, Serialize, Deserialize)]
pub enum FrontRequest {
    /// Its first word.
    Started(Result<(), SetupError>),
    Call {
        key: SecretValue,
        call: Box<Call>,
        reply_to: Answer<Answered>,
    },
    /// A connection to a port of a sandbox. A signature can name the sandbox by itself.
    Connect {
        sandbox: Option<String>,
        port: u16,
        proof: Proof,
        /// It wakes a paused sandbox that resumes itself.
        may_resume: bool,
        reply_to: Answer<Answered>,
    },
    /// The file that an upload's URL stands for.
    Upload {
        token: SecretValue,
        /// How long the archive will be, if the client says.
        length: Option<u64>,
        reply_to: Answer<Answered>,
    },
    Node(NodeRequest, Answer<Answered>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Proof {
    pub access_token: Option<SecretValue>,
    pub traffic_token: Option<SecretValue>,
    pub signed: Option<Signed>,
}

/// The parts of a signed URL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signed {
    pub path: String,
    pub writes: bool,
    pub user: String,
    /// In seconds since 1970.
    pub expires: Option<i64>,
    pub signature: SecretValue,
}

/// What a key's holder may ask. A template is named by its id, its name or `name:tag`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Only check the key.
    Check,
    Create(Create),
    List,
    Sandbox(String, SandboxCall),
    Templates,
    NewBuild(NewBuild),
    Template(String, TemplateCall),
    /// The key's own templates, or the one of this name, with those that have been removed.
    Versions(Option<String>),
    /// Take over another node's version of a template.
    Copy(Box<Manifest>, Answer<WantedTree>),
    Metrics,
}

impl Call {
    /// What logs and metrics call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Create(_) => "create",
            Self::List => "list",
            Self::Sandbox(_, SandboxCall::Connect { .. }) => "connect",
            Self::Sandbox(_, SandboxCall::Pause { .. }) => "pause",
            Self::Sandbox(_, SandboxCall::Snapshot { .. }) => "snapshot",
            Self::Sandbox(_, SandboxCall::Fork { .. }) => "fork",
            Self::Sandbox(_, SandboxCall::Kill) => "kill",
            Self::Sandbox(..) => "sandbox",
            Self::NewBuild(_) | Self::Template(_, TemplateCall::StartBuild(..)) => "build",
            Self::Templates | Self::Template(..) | Self::Versions(_) => "template",
            Self::Copy(..) => "copy",
            Self::Metrics => "metrics",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxCall {
    Describe,
    /// Resume it if it is paused, and let it live at least this many seconds more.
    Connect {
        timeout: Option<u64>,
        keeps_processes: bool,
        size: Size,
    },
    SetTimeout(u64),
    SetRetention(Option<u64>),
    SetNetwork(Egress),
    Pause {
        keeps_processes: bool,
    },
    Snapshot {
        name: Option<String>,
    },
    Fork {
        count: u32,
        timeout: Option<u64>,
    },
    Measure,
    Audit,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TemplateCall {
    Describe,
    /// Where to upload the archive with this hash.
    UploadPlace(String),
    StartBuild(String, Recipe),
    /// A build, with its log from this line on.
    BuildStatus(String, usize),
    Tag(Vec<String>),
    Untag(Vec<String>),
    Remove,
    Manifest,
    /// A stream of the tree that has this digest in its manifest.
    Tree(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Create {
    pub template: String,
    /// In seconds.
    pub timeout: Option<u64>,
    pub size: Size,
    pub settings: Settings,
    /// A second request with the same one gets the same sandbox.
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Size {
    pub processors: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
}

/// What a client has chosen for a sandbox. It is stored with a paused one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub metadata: BTreeMap<String, String>,
    pub environment: BTreeMap<String, String>,
    pub egress: Egress,
    /// Whether its ports need no token, if the client has said.
    pub is_public: Option<bool>,
    /// The `Host` header that its servers see, with `${PORT}` for the port.
    pub host_mask: Option<String>,
    pub on_timeout: OnTimeout,
    /// A request to it resumes it.
    pub resumes_itself: bool,
    /// How many seconds it is kept once it is paused.
    pub retention: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Egress {
    /// `false` denies all that `rules` do not allow.
    pub has_internet: Option<bool>,
    pub rules: ClientRules,
    /// The value of each header in `rules`.
    pub values: Vec<SecretValue>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OnTimeout {
    #[default]
    Kill,
    Pause {
        keeps_processes: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewBuild {
    pub name: String,
    pub tags: Vec<String>,
    pub size: Size,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub from: BuildFrom,
    pub steps: Vec<BuildStep>,
    pub start: Option<String>,
    pub ready: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BuildFrom {
    Image(String),
    Template(String),
}

pub type Answered = Result<Reply, ServiceError>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Sandbox(Box<SandboxInfo>),
    /// The same, for one that was paused until now.
    Resumed(Box<SandboxInfo>),
    Sandboxes(Vec<SandboxInfo>),
    Forks(Vec<Result<SandboxInfo, ServiceError>>),
    Samples(Vec<Sample>),
    Template(TemplateInfo),
    Templates(Vec<TemplateInfo>),
    BuildStatus(BuildInfo, Vec<(u64, String)>),
    Manifest(Box<Manifest>),
    Load(Load),
    Text(String),
    File(Fd),
    Connection {
        socket: Fd,
        sandbox: String,
        /// The `Host` header to send on it, in place of the client's.
        host: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxInfo {
    pub id: String,
    pub template: String,
    pub template_name: Option<String>,
    pub state: State,
    pub started: u64,
    pub ends: u64,
    /// When a paused one is removed.
    pub expires: Option<u64>,
    pub processors: u32,
    pub memory: u64,
    pub disk: u64,
    pub settings: Settings,
    pub access_token: SecretValue,
    pub traffic_token: SecretValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Running,
    /// Paused, with its processes stopped.
    Frozen,
    /// Paused, with only its files left.
    Stored,
}

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub time: u64,
    pub processors: u32,
    pub processor_percent: f64,
    pub memory_used: u64,
    pub memory: u64,
    pub disk_used: u64,
    pub disk: u64,
}

/// A template or a snapshot. It is stored as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateInfo {
    pub id: String,
    pub name: Option<String>,
    /// It is the operator's, and every key has it.
    pub is_shared: bool,
    /// The sandbox that it is a snapshot of.
    pub snapshot_of: Option<String>,
    pub created: u64,
    pub uses: u64,
    pub last_used: Option<u64>,
    /// The newest is last.
    pub builds: Vec<BuildInfo>,
    /// When, and on which node, it was last changed. Among nodes, the latest version counts.
    pub changed: u64,
    pub changed_on: String,
    /// It is kept only to outdate the copies on nodes that were away.
    pub is_removed: bool,
}

impl TemplateInfo {
    /// Whether `name`, which has no tag, is its name or its id.
    pub fn is_called(&self, name: &str) -> bool {
        self.id == name || self.name.as_deref() == Some(name)
    }

    /// A template that is removed and made again keeps its name, and not its id.
    pub fn is_version_of(&self, other: &Self) -> bool {
        self.id == other.id || (self.name.is_some() && self.name == other.name)
    }

    pub fn ready_builds(&self) -> impl Iterator<Item = &BuildInfo> {
        self.builds
            .iter()
            .filter(|build| build.status == BuildStatus::Ready)
    }

    /// The ready build that has this tag or id.
    pub fn find_build(&self, tag: &str) -> Option<&BuildInfo> {
        self.ready_builds()
            .find(|build| build.id == tag || build.tags.iter().any(|own| own == tag))
    }
}

pub const DEFAULT_TAG: &str = "default";

/// A name or an id, and the tag after it.
pub fn split_tag(name: &str) -> (&str, Option<&str>) {
    name.split_once(':')
        .map_or((name, None), |(name, tag)| (name, Some(tag)))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildInfo {
    pub id: String,
    pub status: BuildStatus,
    pub created: u64,
    /// Until it is ready, those that it is to have.
    pub tags: Vec<String>,
    pub processors: u32,
    pub memory: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum BuildStatus {
    /// For its recipe.
    #[default]
    Waiting,
    Building,
    Ready,
    /// `step` is as E2B's SDKs count: `base`, a number from 1, or `finalize`.
    Failed {
        step: String,
        why: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ServiceError {
    pub fault: Fault,
    pub message: String,
}

/// The kinds of [`ServiceError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    NoTemplate,
    Conflict,
    TooLarge,
    /// The key has made too many requests, and may try again.
    TooFast,
    /// The key, or the server, has no room.
    Full,
    /// The sandbox is not there to take a connection.
    NotRunning,
    Draining,
    Failed,
}

impl Fault {
    pub fn because(self, message: impl ToString) -> ServiceError {
        ServiceError {
            fault: self,
            message: message.to_string(),
        }
    }
}

impl From<SetupError> for ServiceError {
    fn from(error: SetupError) -> Self {
        Fault::Failed.because(error)
    }
}
