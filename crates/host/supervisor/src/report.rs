//! Telling the user, and the audit log, what happens.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use cofferdam_protocol::activity::Activity;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_stdio::terminal::Terminal;

use crate::denials::Denials;
use crate::log::Log;

/// Any more notices that come during a prompt are only in the audit log, unless they are warnings.
const MAX_DEFERRED: usize = 1000;

/// Something for the user to see. Any of its text may come from a worker.
#[derive(Clone, Debug)]
pub enum Notice {
    /// What was just audited.
    Event(Event),
    /// What the agent is doing.
    Activity(Rc<Activity>),
    /// The agent's own words, which may stop in the middle of a line.
    Progress(String),
    /// Something that the user may need to act on.
    Warning(Warning),
    /// Something that the user may like to know.
    Note(Note),
    /// A role, and a line that its worker logged.
    Log(String, String),
}

/// Every notice of a run passes through this.
pub struct Reporter {
    show: Rc<dyn Fn(Notice)>,
    pub log: Log,
    pub denials: Denials,
    /// While a prompt is up, what would have been shown.
    deferred: RefCell<Option<Vec<Notice>>>,
    /// The terminal of the user's command, and what waits until that stops drawing on it.
    terminal: RefCell<Weak<Terminal>>,
    waiting: RefCell<Vec<Notice>>,
}

impl Reporter {
    pub fn new(show: Rc<dyn Fn(Notice)>) -> Self {
        Self {
            show,
            log: Log::default(),
            denials: Denials::default(),
            deferred: RefCell::default(),
            terminal: RefCell::default(),
            waiting: RefCell::default(),
        }
    }

    /// Has denials and notes wait while a full-screen program draws on `terminal`.
    pub fn share(&self, terminal: &Rc<Terminal>) {
        self.terminal.replace(Rc::downgrade(terminal));
    }

    fn is_screen_taken(&self) -> bool {
        self.terminal
            .borrow()
            .upgrade()
            .is_some_and(|terminal| terminal.is_drawn_on())
    }

    /// Shows what has been waiting, if the screen is free by now.
    pub fn show_waiting(&self) {
        if !self.waiting.borrow().is_empty() && !self.is_screen_taken() {
            self.waiting
                .take()
                .into_iter()
                .for_each(|notice| self.route(notice));
        }
    }

    /// Shows `notice`, but never in the middle of a prompt. A warning is audited too.
    pub fn notify(&self, notice: Notice) {
        match &notice {
            Notice::Warning(warning) => self.log.warn(warning.clone()),
            Notice::Event(Event::Denied(denial)) if denial.is_expected => return,
            Notice::Event(Event::Denied(denial)) => self.denials.add(denial),
            // These never reach the screen, and their times matter.
            Notice::Activity(activity) if !matches!(**activity, Activity::Streamed(_)) => {
                return (self.show)(notice);
            }
            _ => {}
        }
        self.route(notice);
    }

    fn route(&self, notice: Notice) {
        let can_wait = matches!(
            notice,
            Notice::Note(_)
                | Notice::Event(
                    Event::Denied(_)
                        | Event::Tainted { .. }
                        | Event::Warned(Warning::TunnelFailed(_))
                )
        );
        match &mut *self.deferred.borrow_mut() {
            Some(deferred) => {
                let is_warning =
                    matches!(notice, Notice::Warning(_) | Notice::Event(Event::Warned(_)));
                deferred.extend((is_warning || deferred.len() < MAX_DEFERRED).then_some(notice));
            }
            None if can_wait && self.is_screen_taken() => {
                let mut waiting = self.waiting.borrow_mut();
                if waiting.len() < MAX_DEFERRED {
                    waiting.push(notice);
                }
            }
            None => (self.show)(notice),
        }
    }

    pub fn warn(&self, warning: Warning) {
        self.notify(Notice::Warning(warning));
    }

    pub fn note(&self, note: Note) {
        self.notify(Notice::Note(note));
    }

    /// Holds notices back until [`Self::resume`].
    pub fn defer(&self) {
        self.deferred.replace(Some(Vec::new()));
    }

    pub fn resume(&self) {
        self.deferred
            .take()
            .into_iter()
            .flatten()
            .for_each(|notice| self.route(notice));
    }
}
