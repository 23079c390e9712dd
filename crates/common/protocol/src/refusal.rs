//! Why a request was not carried out.

use std::fmt;

use cofferdam_policy::Denial;
use serde::{Deserialize, Serialize};

/// Why a request came to nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    Denied(Denial),
    Failed(String),
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Denied(denial) => denial.fmt(out),
            Self::Failed(why) => why.fmt(out),
        }
    }
}

/// What a worker says went wrong. A stranger may have chosen its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct WorkerError(String);

impl From<String> for WorkerError {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for WorkerError {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// Why a grant request is not even put to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Ungrantable {
    #[error("it is beyond every role's may_ask")]
    BeyondCeiling,
    #[error("it does not exist")]
    Missing,
    #[error("its changes would not be staged")]
    NotStaged,
}
