//! Why a request came to nothing.

use std::fmt::Display;
use std::io;

use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::printable;
use schemars::JsonSchema;
use serde::Serialize;

/// The error in a reply.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Failure {
    pub kind: FailureKind,
    /// It has no control characters but for line breaks and tabs.
    pub message: String,
    pub denial: Option<Box<Denial>>,
    /// The number of the system's error, if there was one.
    pub errno: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Denied,
    Failed,
    Invalid,
    Cancelled,
}

/// Something that a role asked for and may not have.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Denial {
    pub role: String,
    /// Such as `connect to example.com:443`.
    pub action: String,
    /// Why not, where that is more than that nothing grants it.
    pub reason: Option<String>,
    /// What would allow it.
    pub remedy: Option<String>,
}

impl From<cofferdam_policy::Denial> for Denial {
    fn from(denial: cofferdam_policy::Denial) -> Self {
        let text = |text: &str| printable(text).into_owned();
        // An SDK has no flags.
        let remedy = cofferdam_policy::Denial {
            by_flag: false,
            ..denial.clone()
        }
        .remedy();
        Self {
            role: denial.role,
            action: text(&denial.action),
            reason: denial.reason.as_deref().map(text),
            remedy: remedy.as_deref().map(text),
        }
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self {
            kind,
            message: printable(&message.to_string()).into(),
            denial: None,
            errno: None,
        }
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    /// The request itself is wrong.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(FailureKind::Invalid, message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let failure = Self::failed(&refusal);
        match refusal {
            Refusal::Failed(_) => failure,
            Refusal::Denied(denial) => Self {
                kind: FailureKind::Denied,
                denial: Some(Box::new(denial.into())),
                ..failure
            },
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            errno: error.raw_os_error(),
            ..Self::failed(describe(&error))
        }
    }
}
