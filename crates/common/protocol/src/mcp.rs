//! The broker and a worker that is the client of an MCP server. Its calls overlap, so each has a
//! reply channel of its own, and closing that cancels the call.

use std::collections::BTreeMap;

use cofferdam_ipc::Blob;
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;
use crate::worker::{Report, ToolOutput};

crate::messages!(; large: ServerReply);

#[derive(Debug, Serialize, Deserialize)]
pub enum ServerTask {
    /// Describe these tools.
    List(Vec<String>),
    /// `wants_fields` prefers a structured result to its text.
    Call {
        name: String,
        arguments: Blob,
        wants_fields: bool,
    },
    /// Reply once the server has shown that it still answers.
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ServerReply {
    /// Any number of these come first.
    Progress(Report),
    Listed(Listing),
    Returned(ToolOutput),
    Failed(Refusal),
    Answered,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    /// How the server says that it should be used.
    pub instructions: String,
    /// Each tool that was asked about, or why it cannot be described.
    pub offers: BTreeMap<String, Result<Offer, String>>,
}

/// All that a model is told of a server's tool, as JSON. The broker does not read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// Its `description` and `inputSchema`.
    pub description: String,
    /// Its `title`, `outputSchema` and `annotations`.
    pub details: String,
}

/// The texts of a server's that are approved, each with a record of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PinnedText {
    Description,
    Details,
    /// They are the same for all of a server's tools.
    Instructions,
}
