//! Broker to reviewer, by way of the supervisor. No worker can write any of these.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use cofferdam_flow::Taint;
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_policy::ValueError;
use cofferdam_policy::units::{parse_duration, show_duration};
use serde::{Deserialize, Serialize};

crate::messages!(Decision, Reply; large: Offered);

/// An action that waits for review. Any of its text may come from a worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReviewRequest {
    pub role: String,
    /// Exactly what will be done.
    pub action: String,
    pub why: String,
    pub taint: Taint,
    pub destinations: Vec<String>,
    /// A request's headers, or an agent's reason.
    pub notes: Vec<String>,
    /// What an approval for longer than once covers. Without one, it can only be for once.
    pub scope: Option<String>,
}

/// A review, with the arguments or the body that will be sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub review: ReviewRequest,
    pub content: Blob,
    /// Its content is the arguments of a call, which has not begun.
    pub is_call: bool,
    /// The application that has asked to answer it. Never a confined program.
    pub application: Option<Channel<Offered, Never>>,
}

/// A review, as the supervisor puts it to an application. `reply_to` closes once it no longer waits.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offered {
    pub id: String,
    pub review: ReviewRequest,
    pub content: Blob,
    pub is_call: bool,
    pub reply_to: Channel<Reply, Never>,
}

/// An application's answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Approve,
    /// With a reason for the model.
    Deny(Option<String>),
}

/// The broker keeps its reply channel open for as long as the request waits, or the approval lasts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Nothing denies it, or revokes an approval.
    pub duration: Option<ApprovalDuration>,
    /// Where the answer was given.
    pub by: String,
}

/// How long an approval lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApprovalDuration {
    Once,
    For(Duration),
    Run,
    Always,
}

impl FromStr for ApprovalDuration {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text.to_ascii_lowercase().as_str() {
            "once" => Ok(Self::Once),
            "run" => Ok(Self::Run),
            "always" => Ok(Self::Always),
            time => parse_duration(time)
                .map(Self::For)
                .map_err(|_| "give once, run, always, or a time such as 10m".into()),
        }
    }
}

impl fmt::Display for ApprovalDuration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Once => out.write_str("once"),
            Self::For(time) => write!(out, "for {}", show_duration(*time)),
            Self::Run => out.write_str("for this run"),
            Self::Always => out.write_str("always"),
        }
    }
}
