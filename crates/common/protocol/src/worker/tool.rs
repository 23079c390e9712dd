//! A tool: a function, which has one call at a time, or the client of a server.

use cofferdam_ipc::{Blob, Channel};
use cofferdam_policy::net::Host;
use cofferdam_policy::{Access, Denial, OsPath};
use serde::{Deserialize, Serialize};

use super::{Answer, Done, Item};
use crate::document::{Document, ParserReply};
use crate::http::Exchange;
use crate::mcp::{ServerReply, ServerTask};
use crate::refusal::Refusal;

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
