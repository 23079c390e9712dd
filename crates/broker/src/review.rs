//! Holding an action until the user answers. An answer comes only from the supervisor.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Blob, Never, channel};
use cofferdam_policy::Denial;
use cofferdam_protocol::broker::BrokerRequest;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::review::{ApprovalDuration, Decision, ReviewRequest, Submission};
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::Broker;
use crate::call_report::{self, Held};
use crate::conversation::Conversation;
use crate::error::{BrokerError, cause};

/// Further reviews wait their turn unseen, so a flood cannot bury the one that matters.
const MAX_AT_ONCE: usize = 8;

/// How long a review that was not approved goes on taking up one of those turns.
const PENALTY: Duration = Duration::from_secs(5);

pub struct Reviews {
    turns: Arc<Semaphore>,
    /// The scopes of the approvals that stand.
    standing: RefCell<Vec<String>>,
    granted: Notify,
}

impl Default for Reviews {
    fn default() -> Self {
        Self {
            turns: new_turns(),
            standing: RefCell::default(),
            granted: Notify::new(),
        }
    }
}

pub fn new_turns() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_AT_ONCE))
}

/// An action to hold. `action` is what the audit log and the worker are told of it.
pub struct Hold {
    pub action: String,
    pub review: ReviewRequest,
}

/// The content of an action that has no arguments or body.
pub async fn no_content() -> Result<Blob, BrokerError> {
    Blob::new(b"").map_err(cause)
}

/// An approval, which the user can revoke for as long as this is kept.
pub struct Approval {
    pub duration: ApprovalDuration,
    role: String,
    action: String,
    reply_to: AsyncChannel<Never, Decision>,
}

struct Turn(Option<OwnedSemaphorePermit>);

impl Drop for Turn {
    fn drop(&mut self) {
        // There is no runtime left when the whole run is being dropped.
        if let Some(permit) = self
            .0
            .take()
            .filter(|_| tokio::runtime::Handle::try_current().is_ok())
        {
            tokio::spawn(async move {
                sleep(PENALTY).await;
                drop(permit);
            });
        }
    }
}

impl Broker {
    /// Returns once `hold` is approved. `content` is its arguments or its body, which are fetched
    /// only if a reviewer will see them.
    pub(crate) async fn hold(
        &'static self,
        hold: Hold,
        content: impl AsyncFnOnce() -> Result<Blob, BrokerError>,
    ) -> Result<(), Denial> {
        self.hold_as(false, hold, content).await
    }

    /// The same, for a call that has not begun.
    pub(crate) async fn hold_call(
        &'static self,
        hold: Hold,
        arguments: impl AsyncFnOnce() -> Result<Blob, BrokerError>,
    ) -> Result<(), Denial> {
        self.hold_as(true, hold, arguments).await
    }

    async fn hold_as(
        &'static self,
        is_call: bool,
        hold: Hold,
        content: impl AsyncFnOnce() -> Result<Blob, BrokerError>,
    ) -> Result<(), Denial> {
        let scope = hold.review.scope.clone();
        if let Some(approval) = self
            .review(is_call, hold, content)
            .await?
            .filter(|approval| approval.duration != ApprovalDuration::Once)
            && let Some(scope) = scope
        {
            self.reviews.standing.borrow_mut().push(scope.clone());
            self.reviews.granted.notify_waiters();
            spawn_local(async move {
                self.outlast(&approval).await;
                self.reviews
                    .standing
                    .borrow_mut()
                    .retain(|other| *other != scope);
            });
        }
        Ok(())
    }

    /// The reviewer's approval, or nothing if one that already stands covers the review.
    pub(crate) async fn review(
        &'static self,
        is_call: bool,
        Hold { action, review }: Hold,
        content: impl AsyncFnOnce() -> Result<Blob, BrokerError>,
    ) -> Result<Option<Approval>, Denial> {
        let (role, why, scope) = (
            review.role.clone(),
            review.why.clone(),
            review.scope.clone(),
        );
        let mut held = None;
        // However short the time for an answer is, a stored approval counts.
        let looking_up = Mutex::new(());
        let asking = async {
            held = Some(Held::note(&action));
            let mut turn = Turn(self.review_turns().acquire_owned().await.ok());
            let content = content().await?;
            let digest = cofferdam_audit::hash(&content.to_vec().map_err(cause)?);
            self.record(Event::Held {
                role: role.clone(),
                action: action.clone(),
                why: why.clone(),
                digest,
            });
            let (near, reply_to) = channel().map_err(cause)?;
            let (lookup, looked_up) = channel::<Never, Never>().map_err(cause)?;
            let unhurried = looking_up.lock().await;
            self.tell(BrokerRequest::Review {
                looked_up,
                submission: Submission {
                    review,
                    content,
                    is_call,
                    application: call_report::application(),
                },
                reply_to,
            });
            let reply_to = near.into_async().map_err(cause)?;
            // It only ever closes.
            _ = lookup.into_async().map_err(cause)?.receive().await;
            drop(unhurried);
            let decision = match reply_to.receive_now() {
                Some(decision) => decision,
                None => reply_to.receive().await,
            };
            let Decision { duration, by } = decision.map_err(|_| BrokerError::NoReviewer)?;
            let duration = duration.ok_or(BrokerError::NotApproved { by: by.clone() })?;
            drop(turn.0.take());
            Ok((
                format!("approved {duration} {by}"),
                Some(Approval {
                    duration,
                    role: role.clone(),
                    action: action.clone(),
                    reply_to,
                }),
            ))
        };
        let time_limit = self.policy().flow.review_timeout();
        let out_of_time = async {
            sleep(time_limit).await;
            drop(looking_up.lock().await);
        };
        let answered = tokio::select! {
            biased;
            () = self.covered(scope.as_deref()) => Ok(("covered by an earlier approval".into(), None)),
            answered = asking => answered,
            () = out_of_time => Err(BrokerError::Unanswered(time_limit)),
        };
        held.into_iter().for_each(Held::answered);
        match answered {
            Ok((answer, approval)) => {
                self.record(Event::Reviewed {
                    role,
                    action,
                    answer,
                });
                Ok(approval)
            }
            Err::<_, BrokerError>(outcome) => Err(self.deny(
                Denial::new(&role, action)
                    .because(format!("it was held for review, because {why}; {outcome}")),
            )),
        }
    }

    /// One conversation's held actions must not keep those of an application's others waiting.
    fn review_turns(&self) -> Arc<Semaphore> {
        let own =
            Conversation::current().and_then(|each| each.client.as_ref()?.review_turns.clone());
        own.unwrap_or_else(|| self.reviews.turns.clone())
    }

    async fn covered(&self, scope: Option<&str>) {
        loop {
            let granted = self.reviews.granted.notified();
            let covers =
                |approved: &str| scope.is_some_and(|scope| cofferdam_flow::covers(approved, scope));
            let mut written = self.policy().flow.approved.iter();
            if written.any(|each| covers(each))
                || self
                    .reviews
                    .standing
                    .borrow()
                    .iter()
                    .any(|each| covers(each))
            {
                return;
            }
            granted.await;
        }
    }

    /// Returns when `approval` has expired or been revoked.
    pub(crate) async fn outlast(
        &self,
        Approval {
            duration,
            role,
            action,
            reply_to,
        }: &Approval,
    ) {
        let time = if let ApprovalDuration::For(time) = *duration {
            time
        } else {
            Duration::MAX
        };
        let answer = match timeout(time, reply_to.receive()).await {
            Ok(Ok(Decision { by, .. })) => format!("its approval was revoked {by}"),
            _ => "its approval has expired".into(),
        };
        self.record(Event::Reviewed {
            role: role.clone(),
            action: action.clone(),
            answer,
        });
    }
}
