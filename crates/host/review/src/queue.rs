//! One run's reviews that wait for an answer, and its approvals that still stand.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use cofferdam_files::digest;
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::review::{ApprovalDuration, Decision, ReviewRequest};
use cofferdam_protocol::setup::describe;
use cofferdam_state::approvals::Approvals;
use serde::{Deserialize, Serialize};

use crate::error::DecideError;

/// A review, as a reviewer is told of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueEntry {
    /// What `cofferdam review` calls it.
    pub id: String,
    /// The run's working directory, or which of a server's sandboxes it is.
    pub directory: String,
    /// What is to be done.
    pub review: ReviewRequest,
    /// The size of its arguments or its body.
    pub bytes: usize,
    /// How long it is approved for, and since when, unless it still waits.
    pub granted: Option<(ApprovalDuration, SystemTime)>,
}

/// A queue of reviews, in this process or another.
pub trait ReviewRequests {
    /// Whether `id` still needs an answer.
    fn is_waiting(&self, id: &str) -> bool;

    /// At most the first `most` bytes of what `id` would send.
    fn content(&self, id: &str, most: usize) -> Option<Vec<u8>>;

    /// Approves `id` for `duration`, or with none, denies or revokes it. Says what was done.
    fn decide(
        &self,
        id: &str,
        duration: Option<ApprovalDuration>,
        by: &str,
    ) -> Result<String, DecideError>;
}

struct Open {
    entry: QueueEntry,
    content: Option<Blob>,
    reply_to: Channel<Decision, Never>,
}

/// Every way of answering goes through this, so the first answer is the only one.
pub struct ReviewQueue {
    directory: PathBuf,
    /// Words for the sandbox that the run is, if it is one.
    sandbox: OnceLock<String>,
    approvals: Approvals,
    open: Mutex<Vec<Open>>,
}

impl ReviewQueue {
    /// An empty queue for a run in `directory`.
    pub fn new(directory: PathBuf, approvals: Approvals) -> Self {
        Self {
            directory,
            sandbox: OnceLock::new(),
            approvals,
            open: Mutex::default(),
        }
    }

    /// Says that the run is a server's `sandbox`. Its directory is that of every tenant's sandboxes and
    /// of the operator's own runs, so it neither uses nor adds to the approvals that are stored there.
    pub fn belongs_to(&self, sandbox: String) {
        // A sandbox is given to a client only once.
        _ = self.sandbox.set(sandbox);
    }

    fn open(&self) -> MutexGuard<'_, Vec<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the user has approved such a review for good. This is read afresh, so that a revocation
    /// reaches runs that are under way.
    pub fn is_always_approved(&self, review: &ReviewRequest) -> bool {
        self.sandbox.get().is_none()
            && self.approvals.all().iter().flatten().any(|(_, scope)| {
                review
                    .scope
                    .as_ref()
                    .is_some_and(|wanted| cofferdam_flow::covers(scope, wanted))
            })
    }

    /// Takes a review, whose decision will be sent on `reply_to`.
    pub fn submit(
        &self,
        review: ReviewRequest,
        content: Blob,
        reply_to: Channel<Decision, Never>,
    ) -> QueueEntry {
        // Not a counter: an answer that was meant for another run's review must fit none here.
        let unique = format!(
            "{:?} {} {}",
            SystemTime::now(),
            cofferdam_files::unique_name(),
            review.action
        );
        let (id, directory) = (
            digest(unique.as_bytes())[..8].into(),
            self.sandbox
                .get()
                .cloned()
                .unwrap_or_else(|| self.directory.display().to_string()),
        );
        let entry = QueueEntry {
            id,
            directory,
            review,
            bytes: content.size(),
            granted: None,
        };
        self.open().push(Open {
            entry: entry.clone(),
            content: Some(content),
            reply_to,
        });
        entry
    }

    /// Forgets a review, once the broker has.
    pub fn withdraw(&self, id: &str) {
        self.open().retain(|open| open.entry.id != id);
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<QueueEntry> {
        self.open().iter().map(|open| open.entry.clone()).collect()
    }
}

impl ReviewRequests for ReviewQueue {
    fn is_waiting(&self, id: &str) -> bool {
        self.open()
            .iter()
            .any(|open| open.entry.id == id && open.entry.granted.is_none())
    }

    fn content(&self, id: &str, most: usize) -> Option<Vec<u8>> {
        self.open()
            .iter()
            .find(|open| open.entry.id == id)?
            .content
            .as_ref()?
            .start(most)
            .ok()
    }

    fn decide(
        &self,
        id: &str,
        duration: Option<ApprovalDuration>,
        by: &str,
    ) -> Result<String, DecideError> {
        let mut all = self.open();
        let index = all
            .iter()
            .position(|open| open.entry.id == id)
            .ok_or(DecideError::NotWaiting(id.into()))?;
        let Open {
            entry,
            content,
            reply_to,
        } = &mut all[index];
        match (duration, entry.granted, &entry.review.scope) {
            (Some(_), Some(_), _) => return Err(DecideError::AlreadyApproved(id.into())),
            (
                Some(ApprovalDuration::Run | ApprovalDuration::For(_) | ApprovalDuration::Always),
                _,
                None,
            ) => {
                return Err(DecideError::OnceOnly(id.into()));
            }
            (Some(ApprovalDuration::Always), ..) if self.sandbox.get().is_some() => {
                return Err(DecideError::InSandbox(id.into()));
            }
            (Some(ApprovalDuration::Always), _, Some(scope)) => self
                .approvals
                .add(id, scope)
                .map_err(|error| DecideError::NotStored(describe(&error)))?,
            (None, Some((ApprovalDuration::Always, _)), _) => _ = self.approvals.remove(id),
            _ => {}
        }
        reply_to
            .offer(&Decision {
                duration,
                by: by.into(),
            })
            .map_err(|_| DecideError::NotWaiting(id.into()))?;
        let done = match (duration, entry.granted) {
            (Some(duration), _) => format!("approved {duration}"),
            (None, None) => "denied".into(),
            (None, Some(_)) => "revoked".into(),
        };
        match duration.filter(|duration| *duration != ApprovalDuration::Once) {
            Some(duration) => {
                (entry.granted, *content) = (Some((duration, SystemTime::now())), None)
            }
            None => _ = all.remove(index),
        }
        Ok(done)
    }
}
