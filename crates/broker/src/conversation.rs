//! What an agent shares with its sub-agents: its authority, and the session that stores it.
//!
//! A run may have many conversations. Their decisions are made far from their agents, so the
//! conversation that a task works for is task-local.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use cofferdam_flow::{Authority, Taint};
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::broker::{BrokerRequest, Outcome};
use cofferdam_protocol::conversation::{Standing, Store, Stored};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use tokio::sync::Semaphore;

use crate::Broker;
use crate::agent::Agent;
use crate::error::{BrokerError, cause};
use crate::flow::{Actor, Entered};

tokio::task_local! {
    static CURRENT: Rc<Conversation>;
}

pub struct Conversation {
    /// The topmost agent, whose label is the one that is stored.
    pub actor: Actor,
    /// Keeps that label in the tracker, unless it is a confined program's, which outlasts this.
    _entered: Option<Entered>,
    pub authority: RefCell<Authority>,
    session: Option<Session>,
    pub client: Option<Client>,
    pub takes_follow_ups: bool,
}

struct Session {
    store: Channel<Store, Stored>,
    stored: RefCell<Standing>,
}

/// The SDK through which a conversation was opened.
pub struct Client {
    /// What the audit log calls the conversation.
    pub name: String,
    pub events: Channel<Event, Never>,
    /// Only an application that is not confined has turns of its own at review, and can answer.
    pub review_turns: Option<Arc<Semaphore>>,
}

/// Whose label a new conversation has.
pub enum LabelOwner {
    Own(Entered),
    /// That of the confined program that has opened it, and so has all that it reads.
    Program(Actor),
}

/// Those that are open.
#[derive(Default)]
pub struct Conversations(RefCell<Vec<Weak<Conversation>>>);

impl Conversations {
    pub fn all(&self) -> Vec<Rc<Conversation>> {
        let mut all = self.0.borrow_mut();
        all.retain(|each| each.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Conversation {
    /// The one that this task works for, if any.
    pub fn current() -> Option<Rc<Self>> {
        CURRENT.try_with(Rc::clone).ok()
    }

    pub async fn during<T>(self: &Rc<Self>, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    pub fn is_stored(&self) -> bool {
        self.session.is_some()
    }

    pub fn answers_reviews(&self) -> bool {
        let client = self.client.as_ref();
        client.is_some_and(|client| client.review_turns.is_some())
    }

    /// Passes on an event that has been audited. One about a tool's own requests could tell of a
    /// sealed result, so a confined program hears only of what `main` has done.
    pub fn pass_on(&self, event: &Event) {
        let is_its_own = match event {
            Event::Allowed { role, .. }
            | Event::Held { role, .. }
            | Event::Reviewed { role, .. }
            | Event::Tainted { role, .. } => role == self.actor.role,
            Event::Denied(denial) => denial.role == self.actor.role,
            Event::Intended { .. } => true,
            _ => false,
        };
        if let Some(client) = &self.client
            && (is_its_own || self.answers_reviews())
        {
            // A client that is behind misses some, which are still in the log.
            _ = client.events.offer(event);
        }
    }
}

impl Session {
    /// Nothing else happens meanwhile.
    fn store(&self, store: &Store) -> Result<(), BrokerError> {
        self.store.send(store).map_err(cause)?;
        Ok(self.store.receive().map_err(cause)?.0?)
    }
}

impl Broker {
    /// Adds a conversation. Call [`Self::resume`] in it next.
    pub(crate) fn add_conversation(
        &self,
        owner: LabelOwner,
        standing: &Standing,
        store: Option<Channel<Store, Stored>>,
        client: Option<Client>,
        takes_follow_ups: bool,
    ) -> Rc<Conversation> {
        let (actor, entered) = match owner {
            LabelOwner::Own(entered) => (*entered, Some(entered)),
            LabelOwner::Program(actor) => (actor, None),
        };
        let session = |store| Session {
            store,
            stored: standing.clone().into(),
        };
        let conversation = Rc::new(Conversation {
            actor,
            _entered: entered,
            authority: standing.authority.clone().into(),
            session: store.map(session),
            client,
            takes_follow_ups,
        });
        let mut all = self.conversations.0.borrow_mut();
        all.push(Rc::downgrade(&conversation));
        conversation
    }

    /// Shows what is left of its intent, and gives it the label that it had.
    pub(crate) fn resume(&self, conversation: &Conversation, taint: Taint) {
        self.record_intent(conversation, 0);
        self.absorb(conversation.actor, taint);
    }

    /// Returns only once each change is stored: what would be forgotten in a crash must not be acted on.
    pub(crate) fn update_sessions(&self) {
        for conversation in self.conversations.all() {
            let Some(session) = &conversation.session else {
                continue;
            };
            let (mut stored, authority) =
                (session.stored.borrow_mut(), conversation.authority.borrow());
            let has_risen = stored
                .taint
                .absorb(self.tracker.borrow().taint(conversation.actor.label_id));
            if !has_risen && stored.authority == *authority {
                continue;
            }
            stored.authority = authority.clone();
            if let Err(error) = session.store(&Store::Standing(stored.clone())) {
                self.tell(BrokerRequest::Finish(Outcome::Failed(error.to_string())));
                std::process::exit(1);
            }
        }
    }

    pub(crate) fn store_history(&self, agent: &Agent, history: Blob) -> Result<(), Refusal> {
        // A sub-agent's label is not the one that is stored beside it.
        let session = agent.conversation.session.as_ref();
        let session = session.filter(|_| !agent.is_sub_agent());
        let session = session.ok_or_else(|| "this agent has no session".to_owned())?;
        Ok(session.store(&Store::History(history))?)
    }
}
