//! Telling the user, and the audit log, what happens.

use std::cell::RefCell;
use std::rc::Rc;

use cofferdam_protocol::event::Event;

use crate::log::Log;

/// Any more notices that come during a prompt are only in the audit log, unless they are warnings.
const MOST_DEFERRED: usize = 1000;

/// Something for the user to see. Any of its text may come from a worker.
#[derive(Clone, Debug)]
pub enum Notice {
    /// What was just audited.
    Event(Event),
    /// The agent's own words, which may stop in the middle of a line.
    Progress(String),
    /// Something that the user may need to act on.
    Warning(String),
    /// Something that the user may like to know.
    Note(String),
    /// A role, and a line that its worker logged.
    Log(String, String),
}

/// Every notice of a run passes through this.
pub struct Reporter {
    show: Rc<dyn Fn(Notice)>,
    pub log: Log,
    /// While a prompt is up, what would have been shown.
    deferred: RefCell<Option<Vec<Notice>>>,
}

impl Reporter {
    pub fn new(show: Rc<dyn Fn(Notice)>) -> Self {
        Self { show, log: Log::default(), deferred: RefCell::default() }
    }

    /// Shows `notice`, but never in the middle of a prompt. A warning is audited too.
    pub fn notify(&self, notice: Notice) {
        if let Notice::Warning(text) = &notice {
            self.log.warn(text.clone());
        }
        match &mut *self.deferred.borrow_mut() {
            Some(deferred) => {
                let is_warning = matches!(notice, Notice::Warning(_) | Notice::Event(Event::Warned { .. }));
                deferred.extend((is_warning || deferred.len() < MOST_DEFERRED).then_some(notice));
            }
            None => (self.show)(notice),
        }
    }

    pub fn warn(&self, warning: String) {
        self.notify(Notice::Warning(warning));
    }

    pub fn note(&self, note: String) {
        self.notify(Notice::Note(note));
    }

    /// Holds notices back until [`Self::resume`].
    pub fn defer(&self) {
        self.deferred.replace(Some(Vec::new()));
    }

    pub fn resume(&self) {
        self.deferred.take().into_iter().flatten().for_each(|notice| (self.show)(notice));
    }
}
