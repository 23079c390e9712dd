//! A parser host, which may ask nothing, and the viewer, which checks and formats its output for
//! `cofferdam parse`.

use cofferdam_ipc::{Blob, Channel};
use serde::{Deserialize, Serialize};

use super::Parse;
use crate::document::{Document, Form, Hints, ParserReply};
use crate::refusal::WorkerError;

#[derive(Debug, Serialize, Deserialize)]
pub struct ParserCommand {
    pub reply_to: Channel<ParserReply, Document>,
}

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
