//! The model client, which turns typed turns into requests.

use cofferdam_ipc::Channel;
use cofferdam_policy::Model;
use serde::{Deserialize, Serialize};

use super::Answer;
use crate::activity::Usage;
use crate::http::Exchange;
use crate::model::{ModelReply, Turn};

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
