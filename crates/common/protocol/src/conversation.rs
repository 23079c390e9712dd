//! Beginning a conversation, and keeping its session.

use cofferdam_flow::{Authority, Taint};
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_policy::intent::Allowance;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::setup::SetupError;
use crate::worker::{AgentCommand, AgentRequest, Answer, Done};

crate::messages!(Stored, Event; large: Conversation, Store, ClientRequest, FollowUp);

/// What is said of a conversation as it is opened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opening {
    /// The request.
    pub task: String,
    /// A stranger could have written that, so it vouches for nothing.
    pub is_untrusted: bool,
    /// The name of the session that it goes on in.
    pub session: Option<String>,
    pub intent: Option<Vec<Allowance>>,
}

/// What an agent starts from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Conversation {
    pub task: String,
    pub is_untrusted: bool,
    /// Untrusted text that comes with the task.
    pub input: Option<Blob>,
    pub standing: Standing,
    /// Where each change must be stored. The session is in use until this is closed.
    pub store: Option<Channel<Store, Stored>>,
    /// What the agent stored there. Only the agent reads it.
    pub history: Option<Blob>,
    /// The user is there to make further requests.
    pub takes_follow_ups: bool,
}

/// What a conversation has read, and what it may still do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub taint: Taint,
    pub authority: Authority,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Store {
    Standing(Standing),
    History(Blob),
}

/// It is on the disk, or why not.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stored(pub Result<(), SetupError>);

/// The user's next request, unless they have finished.
#[derive(Debug, Serialize, Deserialize)]
pub struct FollowUp(pub Option<String>);

/// All that the worker which speaks to an application may ask.
#[derive(Debug, Serialize, Deserialize)]
pub enum ClientRequest {
    Attach(Box<Attachment>),
    Log(String),
}

/// Open a conversation, whose agent is whoever has the other end of `agent`. Closing that ends it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub opening: Opening,
    pub agent: Channel<AgentCommand, AgentRequest>,
    /// For what is audited in that conversation.
    pub events: Channel<Event, Never>,
    pub reply_to: Answer<Done>,
}
