//! The broker's side of the tracker: each worker's label, and the marks that it leaves.

use std::ops::Deref;

use cofferdam_flow::{LabelId, PreApproved, SourceLabel, Taint, TaintTracker, UnknownSourceRule};
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::BrokerRequest;
use cofferdam_protocol::event::Event;

use crate::Broker;

/// On whose behalf a request is decided.
#[derive(Clone, Copy)]
pub struct Actor {
    pub role: &'static str,
    pub label_id: LabelId,
    pub pre_approved: PreApproved,
}

/// An actor that is in the tracker until this is dropped.
pub struct Entered(&'static Broker, Actor);

impl Deref for Entered {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.1
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.tracker.borrow_mut().leave(self.1.label_id);
    }
}

impl Broker {
    /// Labels a worker that is about to start, with `taint` and with all that its role can read.
    pub(crate) fn enter(
        &'static self,
        role: &'static str,
        taint: Taint,
        unknown_sources: UnknownSourceRule,
        pre_approved: PreApproved,
    ) -> Entered {
        let actor = Actor {
            role,
            label_id: self.tracker.borrow_mut().enter(taint, unknown_sources),
            pre_approved,
        };
        self.add_labelled_trees(actor, role);
        Entered(self, actor)
    }

    /// Notes that `actor` can now use the files of `role`.
    pub(crate) fn add_labelled_trees(&self, actor: Actor, role: &str) {
        self.update(actor, |tracker| {
            tracker.grant(actor.label_id, self.labelled_trees(role))
        });
    }

    /// Notes that `actor` is about to read something.
    pub(crate) fn read(&self, actor: Actor, source_label: &SourceLabel) {
        self.update(actor, |tracker| tracker.read(actor.label_id, source_label));
    }

    pub(crate) fn absorb(&self, actor: Actor, taint: Taint) {
        self.read(
            actor,
            &SourceLabel {
                taint,
                presumed_untrusted: None,
            },
        );
    }

    pub(crate) fn taint(&self, actor: Actor) -> Taint {
        self.tracker.borrow().taint(actor.label_id).clone()
    }

    /// Marks are stored before the worker acts, so a run that is killed has left them too.
    fn update(&self, actor: Actor, change: impl FnOnce(&mut TaintTracker)) {
        let mut tracker = self.tracker.borrow_mut();
        let was_trusted = tracker.taint(actor.label_id).untrusted.is_none();
        change(&mut tracker);
        if let Some(source) = tracker
            .taint(actor.label_id)
            .untrusted
            .as_ref()
            .filter(|_| was_trusted && actor.role == MAIN)
        {
            self.record(Event::Tainted {
                role: MAIN.into(),
                source: source.clone(),
            });
        }
        for (mark, is_new) in tracker.take_fresh_marks() {
            if is_new {
                self.record(Event::Marked(mark.clone()));
            }
            self.tell(BrokerRequest::Mark(mark));
        }
        drop(tracker);
        self.update_sessions();
    }
}
