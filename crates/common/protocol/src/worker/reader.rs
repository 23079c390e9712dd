//! A reader, which has one document and the model, and no tools.

use cofferdam_ipc::{Blob, Channel};
use serde::{Deserialize, Serialize};

use crate::model::{ModelReply, Turn};
use crate::refusal::WorkerError;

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
