//! What an agent is doing, for the application to show and to trace. None of it is audited.

use std::ops::AddAssign;

use cofferdam_ipc::Blob;
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

/// Calls and turns may overlap, so each has a number that is unique in its run.
#[derive(Debug, Serialize, Deserialize)]
pub enum Activity {
    CallBegan {
        number: u64,
        tool: String,
        /// JSON, as the agent wrote it.
        arguments: Blob,
    },
    CallEnded {
        number: u64,
        failure: Option<Refusal>,
    },
    TurnBegan {
        number: u64,
    },
    TurnEnded {
        number: u64,
        usage: Usage,
        has_failed: bool,
    },
    Streamed(Streamed),
}

/// The model's reply, as it comes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Streamed {
    Text(String),
    /// The reply that has come so far will not be used.
    Discarded,
}

/// Tokens, as the model's provider has counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// All that the model was given.
    pub input_tokens: u64,
    /// The part of those that came from the provider's cache.
    pub cached_tokens: u64,
    /// All that it wrote, with its reasoning.
    pub output_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}
