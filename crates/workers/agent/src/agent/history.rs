//! The built-in loop's messages, as a session stores them.

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_ipc::Blob;
use cofferdam_protocol::model::{Completion, Message, Thought, ToolCall, ToolResult};
use cofferdam_protocol::worker::{AgentRequest, Done};
use cofferdam_worker::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::AgentContext;

const VERSION: u32 = 1;

/// Spelled out, so that no change to the model client's types changes what users have stored.
#[derive(Serialize, Deserialize)]
struct History<Messages> {
    version: u32,
    messages: Messages,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "lowercase")]
enum Stored {
    User {
        text: String,
    },
    Model {
        text: String,
        calls: Vec<StoredCall>,
        thoughts: Vec<StoredThought>,
    },
    Tools {
        results: Vec<StoredResult>,
    },
}

#[derive(Serialize, Deserialize)]
struct StoredCall {
    id: String,
    name: String,
    arguments: String,
}

/// One that the provider has redacted has no signature.
#[derive(Serialize, Deserialize)]
struct StoredThought {
    text: String,
    signature: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredResult {
    id: String,
    text: String,
    is_error: bool,
    /// A media type, and Base64.
    image: Option<(String, String)>,
}

impl From<Message> for Stored {
    fn from(message: Message) -> Self {
        let call = |ToolCall {
                        id,
                        name,
                        arguments,
                    }| StoredCall {
            id,
            name,
            arguments,
        };
        let thought = |thought| match thought {
            Thought::Signed { text, signature } => StoredThought {
                text,
                signature: Some(signature),
            },
            Thought::Redacted(text) => StoredThought {
                text,
                signature: None,
            },
        };
        let result = |result: ToolResult| StoredResult {
            id: result.call_id,
            text: result.text,
            is_error: result.is_error,
            image: result
                .image
                .map(|(kind, bytes)| (kind, BASE64_STANDARD.encode(bytes))),
        };
        match message {
            Message::User(text) => Self::User { text },
            Message::Assistant(completion) => Self::Model {
                text: completion.text,
                calls: completion.calls.into_iter().map(call).collect(),
                thoughts: completion.thoughts.into_iter().map(thought).collect(),
            },
            Message::Results(results) => Self::Tools {
                results: results.into_iter().map(result).collect(),
            },
        }
    }
}

impl TryFrom<Stored> for Message {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self> {
        let call = |StoredCall {
                        id,
                        name,
                        arguments,
                    }| ToolCall {
            id,
            name,
            arguments,
        };
        let thought = |StoredThought { text, signature }| match signature {
            Some(signature) => Thought::Signed { text, signature },
            None => Thought::Redacted(text),
        };
        let result = |result: StoredResult| {
            let decode = |(kind, text)| {
                BASE64_STANDARD
                    .decode(text)
                    .map(|bytes| (kind, bytes.into()))
            };
            Ok(ToolResult {
                call_id: result.id,
                text: result.text,
                is_error: result.is_error,
                image: result.image.map(decode).transpose()?,
            })
        };
        Ok(match stored {
            Stored::User { text } => Self::User(text),
            Stored::Model {
                text,
                calls,
                thoughts,
            } => Self::Assistant(Completion {
                text,
                calls: calls.into_iter().map(call).collect(),
                thoughts: thoughts.into_iter().map(thought).collect(),
                ..Completion::default()
            }),
            Stored::Tools { results } => {
                Self::Results(results.into_iter().map(result).collect::<Result<_>>()?)
            }
        })
    }
}

/// The messages of the session so far.
pub fn load(cx: &AgentContext) -> Result<Vec<Message>> {
    let Some(history) = &cx.0.history else {
        return Ok(Vec::new());
    };
    let read = || {
        let History { version, messages } =
            serde_json::from_slice::<History<serde_json::Value>>(&history.to_vec()?)?;
        if version != VERSION {
            return Err(Error::new("it is from a later Cofferdam"));
        }
        Vec::<Stored>::deserialize(messages)?
            .into_iter()
            .map(Message::try_from)
            .collect()
    };
    read().map_err(|why| {
        Error::new(format!(
            "cannot read the session's history: {why}\n  to go on without it: remove the file `history` in the session's directory"
        ))
    })
}

/// Stores `messages`, if there is a session.
pub async fn store(cx: &AgentContext, messages: &[Message]) -> Result<()> {
    if !cx.0.is_stored {
        return Ok(());
    }
    let messages = Vec::from_iter(messages.iter().cloned().map(Stored::from));
    let history = Blob::new(&serde_json::to_vec(&History {
        version: VERSION,
        messages,
    })?)?;
    let Done(done) = cx
        .ask(|reply_to| AgentRequest::StoreHistory(history, reply_to))
        .await?;
    done.map_err(Error::refused)
}
