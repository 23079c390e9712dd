//! Deciding held actions with a reviewer of your own.

use std::time::Duration;

use cofferdam_protocol::review::ApprovalDuration;
use cofferdam_supervisor::PendingReview;
use serde_json::Value;

/// An action that is held until a reviewer answers. A stranger may have chosen any text in it, so
/// escape it before you show it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// What `cofferdam review` calls it.
    pub id: String,
    /// Who wants to do it.
    pub role: String,
    /// Exactly what, such as `call send_mail` or `POST https://example.com/orders`.
    pub action: String,
    /// Why it is held.
    pub reason: String,
    /// Where it leads.
    pub destinations: Vec<String>,
    /// If it is a call, its arguments, as the tool would get them.
    pub arguments: Option<Value>,
    /// A call's arguments as JSON, or a request's body.
    pub content: Vec<u8>,
    /// A request's headers, or an agent's own reason for asking.
    pub notes: Vec<String>,
    /// The first untrusted thing that could have steered it.
    pub untrusted_source: Option<String>,
    /// The first private thing that it could carry.
    pub private_source: Option<String>,
    /// What an approval for longer than once covers. Without this, any approval is for once.
    pub scope: Option<String>,
    pending: PendingReview,
}

/// A reviewer's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is not done.
    Deny,
    /// These bytes are sent, and no others.
    Once,
    /// Its scope is approved for this long, or until the run ends.
    For(Duration),
    /// Its scope is approved until the run ends.
    Run,
    /// Its scope is approved in this directory, until it is revoked.
    Always,
}

impl Review {
    pub(crate) fn new(mut pending: PendingReview) -> Self {
        let (review, content) = (
            pending.entry.review.clone(),
            std::mem::take(&mut pending.content),
        );
        Self {
            id: pending.entry.id.clone(),
            role: review.role,
            action: review.action,
            reason: review.why,
            destinations: review.destinations,
            arguments: pending
                .is_call
                .then(|| serde_json::from_slice(&content).ok())
                .flatten(),
            content,
            notes: review.notes,
            untrusted_source: review.taint.untrusted,
            private_source: review.taint.private,
            scope: review.scope,
            pending,
        }
    }

    /// Answers it, from any thread or task. Returns false if it no longer waits: it has been
    /// answered, or has timed out, or its run is over.
    pub fn answer(&self, verdict: Verdict) -> bool {
        self.pending.approve(match verdict {
            Verdict::Deny => return self.pending.deny(None),
            Verdict::Once => ApprovalDuration::Once,
            Verdict::For(time) => ApprovalDuration::For(time),
            Verdict::Run => ApprovalDuration::Run,
            Verdict::Always => ApprovalDuration::Always,
        })
    }

    /// Denies it in the same way, and has the model told `reason`.
    pub fn deny(&self, reason: &str) -> bool {
        self.pending.deny(Some(reason))
    }
}
