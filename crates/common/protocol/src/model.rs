//! Agent to model client, and back.
//!
//! A provider can fetch URLs and call remote tools if a request asks it to. These types have no way
//! to ask: a tool is a name and a schema, and a picture is its bytes.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::activity::Usage;

crate::messages!(; large: Turn, ModelReply);

/// The conversation so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    pub system: String,
    pub tools: Vec<ToolDescription>,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolDescription {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    User(String),
    Assistant(Completion),
    Results(Vec<ToolResult>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Reasoning that the provider wants back with the next turn.
    pub thoughts: Vec<Thought>,
    /// The model ran out of tokens.
    pub is_cut_short: bool,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Thought {
    Signed { text: String, signature: String },
    Redacted(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub is_error: bool,
    /// A media type and the picture's bytes.
    pub image: Option<(String, ByteBuf)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ModelReply {
    /// More of the reply's text, as it streams in.
    Text(String),
    /// What has streamed so far is void, for this reason.
    Retrying(String),
    Complete(Completion),
    /// The provider says, in these words, that the turn does not fit the model's context.
    TooLong(String),
    Failed(String),
}
