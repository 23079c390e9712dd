//! The broker's side of the ledger: each worker's label, and the marks that it leaves.

use std::ops::Deref;

use cofferdam_flow::{Caution, Clearance, Ledger, Reading, Subject, Taint};
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::BrokerRequest;
use cofferdam_protocol::event::Event;

use crate::Broker;

/// On whose behalf a request is decided.
#[derive(Clone, Copy)]
pub struct Actor {
    pub role: &'static str,
    pub subject: Subject,
    pub clearance: Clearance,
}

/// An actor that is in the ledger until this is dropped.
pub struct Entered(&'static Broker, Actor);

impl Deref for Entered {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.1
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.ledger.borrow_mut().leave(self.1.subject);
    }
}

impl Broker {
    /// Labels a worker that is about to start, with `taint` and with all that its role can read.
    pub(crate) fn enter(
        &'static self,
        role: &'static str,
        taint: Taint,
        caution: Caution,
        clearance: Clearance,
    ) -> Entered {
        let actor = Actor { role, subject: self.ledger.borrow_mut().enter(taint, caution), clearance };
        self.add_places(actor, role);
        Entered(self, actor)
    }

    /// Notes that `actor` can now use the files of `role`.
    pub(crate) fn add_places(&self, actor: Actor, role: &str) {
        self.update(actor, |ledger| ledger.grant(actor.subject, self.places(role)));
    }

    /// Notes that `actor` is about to read something.
    pub(crate) fn read(&self, actor: Actor, reading: &Reading) {
        self.update(actor, |ledger| ledger.read(actor.subject, reading));
    }

    pub(crate) fn absorb(&self, actor: Actor, taint: Taint) {
        self.read(actor, &Reading { taint, doubt: None });
    }

    pub(crate) fn taint(&self, actor: Actor) -> Taint {
        self.ledger.borrow().taint(actor.subject).clone()
    }

    /// Marks are stored before the worker acts, so a run that is killed has left them too.
    fn update(&self, actor: Actor, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.borrow_mut();
        let was_trusted = ledger.taint(actor.subject).untrusted.is_none();
        change(&mut ledger);
        if let Some(source) =
            ledger.taint(actor.subject).untrusted.as_ref().filter(|_| was_trusted && actor.role == MAIN)
        {
            self.record(Event::Tainted { role: MAIN.into(), source: source.clone() });
        }
        for (mark, is_new) in ledger.take_fresh_marks() {
            if is_new {
                self.record(Event::Marked(mark.clone()));
            }
            self.tell(BrokerRequest::Mark(mark));
        }
    }
}
