//! Keeping a session up to date, so that no later process starts more trusted than this one is.

use cofferdam_flow::LabelId;
use cofferdam_ipc::{Blob, channel};
use cofferdam_protocol::broker::{BrokerRequest, Outcome, Standing, Stored};
use cofferdam_protocol::refusal::Refusal;

use crate::Broker;
use crate::agent::Agent;
use crate::error::cause;

pub struct Session {
    /// That of the topmost agent.
    pub label_id: LabelId,
    pub stored: Standing,
}

impl Broker {
    /// Returns only once any change is stored, and lets nothing else happen meanwhile: what would
    /// be forgotten in a crash must not be acted on.
    pub(crate) fn update_session(&self) {
        let mut session = self.session.borrow_mut();
        let Some(Session { label_id, stored }) = &mut *session else {
            return;
        };
        let (tracker, authority) = (self.tracker.borrow(), self.authority.borrow());
        let taint = tracker.taint(*label_id);
        if (taint, &*authority) == (&stored.taint, &stored.authority) {
            return;
        }
        *stored = Standing {
            taint: taint.clone(),
            authority: authority.clone(),
        };
        let done = channel().map_err(cause).and_then(|(answer, reply_to)| {
            self.tell(BrokerRequest::StoreStanding(stored.clone(), reply_to));
            let answer: cofferdam_ipc::Channel<cofferdam_ipc::Never, Stored> = answer;
            answer.receive().map_err(cause)
        });
        if let Err(error) = done {
            let failure = format!("cannot store the session: {error}");
            self.tell(BrokerRequest::Finish(Outcome::Failed(failure)));
            std::process::exit(1);
        }
    }

    pub(crate) async fn store_history(&self, agent: &Agent, history: Blob) -> Result<(), Refusal> {
        // A sub-agent's label is not the one that is stored beside it.
        let session = self
            .session
            .borrow()
            .as_ref()
            .map(|session| session.label_id);
        if session != Some(agent.actor.label_id) {
            return Err("this agent has no session".to_owned().into());
        }
        let Stored = self
            .ask(|reply_to| BrokerRequest::StoreHistory(history, reply_to))
            .await?;
        Ok(())
    }
}
