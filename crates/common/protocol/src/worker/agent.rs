//! The agent, which asks for calls and holds sealed values by their handles.

use std::collections::BTreeMap;

use cofferdam_flow::{Label, Taint};
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_policy::GrantRequest;
use cofferdam_policy::flow::Effect;
use cofferdam_policy::intent::Allowance;
use serde::{Deserialize, Serialize};

use super::{Answer, Shape, ToolOutput};
use crate::activity::Streamed;
use crate::conversation::FollowUp;
use crate::mcp::Offer;
use crate::model::{ModelReply, Turn};
use crate::refusal::{Refusal, WorkerError};
use crate::review::Offered;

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
