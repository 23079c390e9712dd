//! Broker to worker, and back. Each `...Request` is everything that one kind of process may ask.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cofferdam_flow::{Label, Taint};
use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::flow::Effect;
use cofferdam_policy::intent::Allowance;
use cofferdam_policy::net::{Host, Origin};
use cofferdam_policy::{Access, Denial, GrantRequest, Injection, Limit, Model, OsPath, RefUpdate};
use serde::{Deserialize, Serialize};

use crate::activity::{Streamed, Usage};
use crate::capacity::Capacity;
use crate::command::{Clue, Control, Denials};
use crate::confinement::Sockets;
use crate::conversation::FollowUp;
use crate::document::{Document, Form, Hints, ParserReply};
use crate::http::Exchange;
use crate::mcp::{Offer, ServerReply, ServerTask};
use crate::model::{ModelReply, Turn};
use crate::refusal::{Refusal, WorkerError};
use crate::review::Offered;
use crate::secret::SecretValue;
use crate::widen::Listeners;

crate::messages!(
    AgentRequest, ToolCommand, ToolRequest, ToolReply, Verdict, ModelCommand, ModelRequest, ViewerCommand,
    ViewerRequest, ProgramCommand, ProgramRequest, Inbound, GatewayRequest, Passage, Done, ReaderRequest, Item, Progress,
    CourierRequest, ParserCommand, Renewed, Connection, DialerCommand, Dialed, Records, Checked, Labelled;
    large: AllTerms, Description, AgentCommand, GatewayCommand, CourierCommand, ReaderCommand
);

/// How many of a secret's latest values are masked.
pub const MAX_MASKED_VALUES: usize = 32;

/// A reply channel on which one answer comes back.
pub type Answer<T> = Channel<T, Never>;

// The agent.

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentCommand {
    pub task: String,
    /// Untrusted text that comes with the task.
    pub input: Option<Blob>,
    /// The user is there to make further requests.
    pub takes_follow_ups: bool,
    /// The size of the model's context, if there is a model.
    pub context_tokens: Option<u32>,
    /// The tools that its role may call.
    pub tools: Vec<String>,
    /// Some role has a ceiling to ask up to.
    pub may_ask: bool,
    /// By the tool's name.
    pub powers: BTreeMap<String, Powers>,
    /// The conversation has a session.
    pub is_stored: bool,
    /// What was last stored there.
    pub history: Option<Blob>,
}

/// What the policy lets a tool do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Powers {
    /// Only if the policy declares one.
    pub effect: Option<Effect>,
    pub is_built_in: bool,
    /// It is a function in Python or JavaScript, so only the broker can describe it.
    pub is_script: bool,
    pub writes_files: bool,
    /// It has a network, or command roles to call.
    pub reaches_out: bool,
}

/// What an agent must know of a tool in order to write an allowance for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    pub tool: String,
    pub effect: Effect,
    pub destinations: Vec<String>,
    pub amounts: Vec<String>,
    pub trusted_fields: Vec<String>,
    pub within: Vec<String>,
}

/// Those of every tool, or none if the agent may not declare an intent.
#[derive(Debug, Serialize, Deserialize)]
pub struct AllTerms(pub Vec<Terms>);

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentRequest {
    Call(ToolCall, Answer<ToolReply>),
    /// Say whether this call would be held, and do not make it.
    Check {
        tool: String,
        arguments: Blob,
        reply_to: Answer<Checked>,
    },
    /// Add this to the agent's own label, for what it has read elsewhere.
    Raise(Taint, Answer<Labelled>),
    /// Read a sealed value, and take on its label. With `if_trusted`, an untrusted one stays shut.
    Open {
        handle: Handle,
        if_trusted: bool,
        reply_to: Answer<ToolReply>,
    },
    /// Have a reader answer `question` about a sealed value.
    Extract {
        handle: Handle,
        question: String,
        shape: Shape,
        reply_to: Answer<ToolReply>,
    },
    /// Run the sub-agent `name`, with only `tools`. Its answer is sealed.
    Delegate {
        name: String,
        task: String,
        tools: Vec<String>,
        reply_to: Answer<ToolReply>,
    },
    /// Get the description of a script's tool, or of a server's if it is the one that was approved.
    Describe {
        tool: String,
        reply_to: Answer<Description>,
    },
    /// Show a sealed value to the user.
    Show {
        handle: Handle,
        reply_to: Answer<Done>,
    },
    Release(Vec<Handle>),
    /// Ask the user for a further grant.
    Ask {
        grant_request: GrantRequest,
        reason: String,
        reply_to: Answer<Done>,
    },
    Terms(Answer<AllTerms>),
    /// Add these to the intent.
    Declare(Vec<Allowance>, Answer<Done>),
    /// Store this in the session, for the agent that resumes it.
    StoreHistory(Blob, Answer<Done>),
    /// Start a model client that serves `reply_to`.
    Converse {
        reply_to: Channel<ModelReply, Turn>,
    },
    /// Give the user this answer, and get their next request.
    FollowUp(Result<Blob, WorkerError>, Answer<FollowUp>),
    Stream(Streamed),
    Say(String),
    Log(String),
    Finish(Result<Blob, WorkerError>),
}

/// Why a call would be held, if it would.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked(pub Result<Option<String>, Refusal>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Labelled(pub Label);

/// A server's tool, and that server's instructions, as far as those are approved.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub offer: Option<Offer>,
    pub instructions: String,
    /// The arguments of the tool that the policy or the intent names.
    pub judged: Vec<String>,
}

/// How a call is getting on.
#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// It, or a request that it made, waits for review.
    Held,
    Resumed,
    Reported(Report),
}

/// A server's own word on its progress.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

/// One part of a result, as JSON, while its call goes on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Item(pub Blob);

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: String,
    /// JSON, which the broker does not read.
    pub arguments: Blob,
    /// The sealed values that the arguments name.
    pub inputs: Vec<Handle>,
    /// Open the result at once.
    pub open: bool,
    /// Where to send what the tool emits. Each item is opened as it comes.
    pub items: Option<Channel<Item, Never>>,
    /// Where to say how it is getting on. That too tells of the result, so it needs `open`.
    pub progress: Option<Channel<Progress, Never>>,
    /// Where to put its reviews. Only an unconfined application gets any.
    pub reviews: Option<Channel<Offered, Never>>,
}

/// A place in the broker's table for one agent. It means nothing on any other channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Handle(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub enum ToolReply {
    /// The broker's own words, which carry no label.
    Refused(Refusal),
    /// Even whether the tool failed is sealed.
    Sealed(Handle),
    Opened(Label, Result<ToolOutput, Refusal>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Done(pub Result<(), Refusal>);

// A reader, which has one document and the model, and no tools.

/// What a reader's answer must be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shape {
    /// One of these JSON texts. The broker hands back the agent's own, so none of the reader's gets out.
    Choices(Vec<String>),
    /// Anything that fits this JSON Schema. It stays sealed.
    Schema(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReaderCommand {
    pub document: Blob,
    pub question: String,
    pub shape: Shape,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ReaderRequest {
    Converse { reply_to: Channel<ModelReply, Turn> },
    Finish(Result<Extracted, WorkerError>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Extracted {
    Choice(usize),
    Json(Blob),
}

// A tool: a function, which has one call at a time, or the client of a server.

#[derive(Debug, Serialize, Deserialize)]
pub enum ToolCommand {
    Call(Blob),
    /// First, for a script: its network is ready, so load its code.
    Load,
    /// For a script: finish with its `description` and `inputSchema`.
    Describe,
    Ask(ServerTask, Answer<ServerReply>),
    /// Let the server end in its own way, and exit.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToolRequest {
    Http(Exchange),
    Parse(Parse),
    /// The kernel refused this path. Ask whether the policy is why.
    Explain {
        path: OsPath,
        access: Access,
        reply_to: Answer<Verdict>,
    },
    /// A program with no network tried to look this name up.
    Resolve(Host),
    /// Answered once the caller has room for more.
    Emit(Item, Answer<Done>),
    Log(String),
    Finish(Result<ToolOutput, Refusal>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolOutput {
    pub json: Blob,
    /// A picture for the model, and its media type.
    pub image: Option<(String, Blob)>,
    /// A server's structured result, as JSON.
    pub structured: Option<Blob>,
    /// What the broker denied or held while the call went on.
    pub notes: Vec<String>,
}

impl ToolOutput {
    pub fn new(json: Blob) -> Self {
        Self {
            json,
            image: None,
            structured: None,
            notes: Vec::new(),
        }
    }

    /// The bytes of its JSON.
    pub fn size(&self) -> usize {
        self.json.size() + self.structured.as_ref().map_or(0, Blob::size)
    }

    pub fn try_clone(&self) -> std::io::Result<Self> {
        let copy = |(kind, bytes): &(String, Blob)| {
            std::io::Result::Ok((kind.clone(), bytes.try_clone()?))
        };
        Ok(Self {
            json: self.json.try_clone()?,
            image: self.image.as_ref().map(copy).transpose()?,
            structured: self.structured.as_ref().map(Blob::try_clone).transpose()?,
            notes: self.notes.clone(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict(pub Option<Denial>);

/// Start a parser host for `format`, which reads one document from `reply_to`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Parse {
    pub format: String,
    pub reply_to: Channel<ParserReply, Document>,
}

// A parser host, which may ask nothing.

#[derive(Debug, Serialize, Deserialize)]
pub struct ParserCommand {
    pub reply_to: Channel<ParserReply, Document>,
}

// The model client, which turns typed turns into requests.

#[derive(Debug, Serialize, Deserialize)]
pub struct ModelCommand {
    pub model: Model,
    pub reply_to: Channel<ModelReply, Turn>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ModelRequest {
    Http(Exchange),
    Began,
    /// It is answered, so that the run cannot end before its last turn has been reported.
    Ended {
        usage: Usage,
        has_failed: bool,
        reply_to: Answer<()>,
    },
}

// The viewer, which checks and formats a parser's output for `cofferdam parse`.

#[derive(Debug, Serialize, Deserialize)]
pub struct ViewerCommand {
    pub content: Blob,
    pub hints: Hints,
    pub form: Form,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ViewerRequest {
    Parse(Parse),
    Say(String),
    Finish(Result<Blob, WorkerError>),
}

// Process 1 of a worker that runs a program.

#[derive(Debug, Serialize, Deserialize)]
pub enum ProgramCommand {
    /// Connect to published ports when the gateway asks on this channel.
    Publish(Channel<Never, Inbound>),
    Control(Control),
    /// A gateway answers DNS queries from now on.
    LeaveResolver,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ProgramRequest {
    Stopped {
        wants_terminal: bool,
    },
    /// The answer to [`Control::OfferLine`].
    WantsLine(bool),
    /// The program died of SIGINT, which process 1 cannot show by dying of it too.
    Interrupted,
    /// A program with no network tried to look this name up.
    Resolve(Host),
    /// From an SDK's sandbox: the denials since it last asked.
    Denials(Answer<Denials>),
    /// From the same: the files that the policy has withheld, going by this.
    Withheld(Clue, Answer<Denials>),
    /// Under `--learn`, a program could not use this path.
    Missed(OsPath, Access),
    /// The kernel does not let programs be traced.
    NotTraced,
    /// From a monitor: a limit that was enforced in its guest.
    Reached(Limit),
    /// From a monitor: its guest has gone, for this reason.
    Failed(String),
}

/// A connection from the host is waiting for one to `port` inside.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inbound {
    pub port: u16,
    pub reply_to: Answer<Connection>,
}

// The gateway, which speaks DNS, TLS and HTTP with one worker.

#[derive(Debug, Serialize, Deserialize)]
pub struct GatewayCommand {
    pub sockets: Sockets,
    pub roots: Blob,
    pub published: Vec<(u16, Fd)>,
    pub inbound: Option<Channel<Inbound, Never>>,
    /// Where further listeners come, if the user widens the run.
    pub later: Option<Channel<Never, Listeners>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GatewayRequest {
    /// The trust files are written, so the worker may start.
    Ready,
    Resolve {
        host: Host,
        reply_to: Answer<Verdict>,
    },
    /// A DNS query for anything but an IPv4 address.
    Records {
        host: Host,
        record_type: u16,
        reply_to: Answer<Records>,
    },
    Connect {
        host: Host,
        port: u16,
        reply_to: Answer<Passage>,
    },
    Http(Exchange),
    /// The worker connected to `host`, but then named another in its TLS hello or `Host` header.
    Mismatch {
        host: Host,
        port: u16,
        named: String,
    },
    /// It has refused something for this reason.
    Reached(Capacity),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Records {
    /// A name server's whole reply.
    Found(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The name has none of that type.
    None,
    NoSuchName,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Passage {
    /// Relay bytes to this connected socket.
    Tunnel(Fd),
    /// Send each request as [`GatewayRequest::Http`].
    Inspect,
    /// It is to the gateway's own resolver.
    Resolver,
    Refused(Refusal),
}

// A courier, which speaks to one origin for one role.

#[derive(Debug, Serialize, Deserialize)]
pub enum CourierCommand {
    /// Always first. `secrets` says how to send each secret that the courier will be given, and
    /// the values that it has had so far in this run, which the origin may still echo.
    Serve {
        origin: Origin,
        roots: Blob,
        secrets: Vec<(Injection, Vec<SecretValue>)>,
    },
    /// A request that the broker has allowed and audited, with the current value of each secret that goes with it. If it
    /// was reviewed, its body is the one that the reviewer saw, and no longer comes from the reply channel.
    Carry {
        exchange: Exchange,
        secrets: Vec<Option<SecretValue>>,
        reviewed: Option<Blob>,
        /// It may be a push, and must not be sent until the broker has allowed each of its updates.
        is_push: bool,
    },
    /// Finish the requests in hand, and exit.
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CourierRequest {
    /// A connection to its own origin. It cannot name another.
    Dial { reply_to: Answer<Connection> },
    /// The origin answered 401. The answer is the secrets, read afresh.
    Renew { reply_to: Answer<Renewed> },
    /// Whether the request for `target` may make this update.
    Push {
        target: String,
        update: RefUpdate,
        reply_to: Answer<Verdict>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Renewed(pub Vec<SecretValue>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Connection(pub Result<Fd, Refusal>);

// The dialer, which may ask nothing.

#[derive(Debug, Serialize, Deserialize)]
pub struct DialerCommand {
    pub role: String,
    pub host: Host,
    pub wanted: Wanted,
    pub reply_to: Answer<Dialed>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Wanted {
    /// A connection to this port.
    Connection(u16),
    /// The DNS records of this type.
    Records(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Dialed {
    Connected(Fd),
    /// The proxy refuses a tunnel. The dialer passes it the HTTP requests that are written to this.
    HttpOnly(Fd),
    Records(Records),
    /// The name has only addresses such as this, which is not public.
    NotPublic(IpAddr),
    /// It may not be reached, for this reason.
    Closed(String),
    Failed(String),
}
