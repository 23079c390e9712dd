//! Deciding held actions with a reviewer of your own.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_protocol::review::ApprovalDuration;
use cofferdam_review::QueueEntry;

/// An action that is held until a reviewer answers. A stranger may have chosen any text in it, so
/// escape it before you show it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// Who wants to do it.
    pub role: String,
    /// Exactly what, such as `call send_mail` or `POST https://example.com/orders`.
    pub action: String,
    /// Why it is held.
    pub reason: String,
    /// Where it leads.
    pub destinations: Vec<String>,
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

pub(crate) fn adapt(
    reviewer: impl Fn(&Review) -> Verdict + Send + Sync + 'static,
) -> cofferdam_supervisor::Reviewer {
    Arc::new(move |entry: &QueueEntry, content| {
        let cofferdam_protocol::review::ReviewRequest {
            role,
            action,
            why,
            taint,
            destinations,
            notes,
            scope,
        } = entry.case.clone();
        let (untrusted_source, private_source) = (taint.untrusted, taint.private);
        match reviewer(&Review {
            role,
            action,
            reason: why,
            destinations,
            content,
            notes,
            untrusted_source,
            private_source,
            scope,
        }) {
            Verdict::Deny => None,
            Verdict::Once => Some(ApprovalDuration::Once),
            Verdict::For(time) => Some(ApprovalDuration::For(time)),
            Verdict::Run => Some(ApprovalDuration::Run),
            Verdict::Always => Some(ApprovalDuration::Always),
        }
    })
}
