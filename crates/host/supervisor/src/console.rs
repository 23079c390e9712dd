//! Showing a run on standard error. Text from a worker stays text, and cannot pass for ours.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;

use cofferdam_policy::MODEL;
use cofferdam_protocol::activity::{Activity, Streamed};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::{one_line, printable, shortened};
use cofferdam_stdio::messages;
use nix::sys::termios::{OutputFlags, tcgetattr};

use crate::report::Notice;

/// After this many different denials, the rest are only in the audit log. Warnings do not count.
const MAX_DENIALS: usize = 50;

/// Starts each line that the agent wrote.
const QUOTE: &str = "  │ ";

/// How much to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Each decision.
    Everything,
    /// Only what went wrong, and each thing once.
    Trouble,
    /// The same, for an application that is told of denials and of the agent's words in its own way.
    Problems,
}

/// Standard error.
pub struct Console {
    detail: Detail,
    denials: RefCell<HashSet<String>>,
    warnings: RefCell<HashSet<String>>,
    is_mid_line: Cell<bool>,
}

impl Console {
    /// A console that has shown nothing yet.
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            denials: RefCell::default(),
            warnings: RefCell::default(),
            is_mid_line: Cell::new(false),
        }
    }

    /// Shows `notice`, if it is of interest.
    pub fn show(&self, notice: Notice) {
        let line = |text: &str| one_line(&shortened(text, 600)).into_owned();
        match notice {
            Notice::Progress(_)
            | Notice::Activity(_)
            | Notice::Event(
                Event::Denied(_)
                | Event::Returned { .. }
                | Event::Tainted { .. }
                | Event::Intended { .. },
            ) if self.detail == Detail::Problems => {}
            Notice::Progress(text) => self.quote(&text),
            Notice::Activity(activity) => {
                if let Activity::Streamed(Streamed::Text(text)) = &*activity {
                    self.quote(text)
                }
            }
            Notice::Note(note) => self.say(&note.to_string()),
            Notice::Log(role, text) => self.say(&format!("[{role}] {}", one_line(text.trim()))),
            Notice::Warning(warning) | Notice::Event(Event::Warned(warning)) => {
                let text = warning.to_string();
                if self.warnings.borrow_mut().insert(text.clone()) {
                    self.say(&format!("warning: {text}"));
                }
            }
            Notice::Event(Event::Denied(denial)) => {
                let remedy = denial
                    .remedy()
                    .map(|remedy| format!("\n  to allow it: {}", line(&remedy)));
                self.complain(line(&denial.to_string()) + &remedy.unwrap_or_default());
            }
            Notice::Event(Event::Reached { role, limit }) => {
                self.complain_of_worker(format!(
                    "role {role:?} reached {limit}\n  to raise it: {}",
                    limit.remedy(&role)
                ));
            }
            Notice::Event(Event::Expelled { worker, offence }) => {
                self.complain_of_worker(format!(
                    "ended a worker ({}, role {:?}): {}",
                    worker.kind,
                    worker.role,
                    line(&offence)
                ));
            }
            Notice::Event(Event::Allowed { role, action, .. })
                if self.detail == Detail::Everything && role != MODEL =>
            {
                self.say(&format!("allowed: {} (role {role:?})", line(&action)));
            }
            Notice::Event(Event::Returned {
                tool,
                result: Err(Refusal::Failed(why)),
                ..
            }) => {
                self.say(&format!("{tool} failed: {}", line(&why)));
            }
            Notice::Event(Event::Reviewed {
                role,
                action,
                answer,
            }) if self.detail == Detail::Everything => {
                self.say(&format!(
                    "reviewed: {} (role {role:?}): {answer}",
                    line(&action)
                ));
            }
            Notice::Event(Event::Tainted { role, source }) => {
                self.say(&format!(
                    "role {role:?} is untrusted from here on, having read {}",
                    line(&source)
                ));
            }
            Notice::Event(Event::Intended {
                number,
                allowance,
                left,
            }) => self.say(&format!(
                "intent {number}: {} ({left} left)",
                line(&allowance)
            )),
            Notice::Event(Event::Widened { grant }) if self.detail == Detail::Everything => {
                self.say(&format!("widened: {}", line(&grant)))
            }
            Notice::Event(Event::Finished { .. }) => self.end_line(),
            Notice::Event(_) => {}
        }
    }

    /// Writes a message of Cofferdam's own.
    pub fn say(&self, text: &str) {
        self.end_line();
        let lines: Vec<_> = text.lines().map(|line| printable(line)).collect();
        // Later lines are indented, so that none can be taken for the start of another message.
        let indent = |line: &str| {
            if line.starts_with(' ') {
                format!("\n{line}")
            } else {
                format!("\n  {line}")
            }
        };
        let rest: String = lines.iter().skip(1).map(|line| indent(line)).collect();
        write(&format!(
            "cofferdam: {}{rest}\n",
            lines.first().map_or("", |line| line)
        ));
    }

    /// Why a worker ended must be shown however many denials came first.
    fn complain_of_worker(&self, text: String) {
        if self.warnings.borrow_mut().insert(text.clone()) || self.detail == Detail::Everything {
            self.say(&text);
        }
    }

    fn complain(&self, text: String) {
        let mut seen = self.denials.borrow_mut();
        if self.detail == Detail::Everything
            || (seen.len() < MAX_DENIALS && seen.insert(text.clone()))
        {
            self.say(&text);
            if seen.len() == MAX_DENIALS {
                self.say("any further denials are shown only by `cofferdam audit show`");
            }
        }
    }

    fn quote(&self, text: &str) {
        let mut quoted = String::new();
        for line in printable(text).split_inclusive('\n') {
            match self.is_mid_line.replace(!line.ends_with('\n')) {
                true => quoted.push_str(line),
                false => quoted.extend([QUOTE, line]),
            }
        }
        write(&quoted);
    }

    fn end_line(&self) {
        if self.is_mid_line.take() {
            write("\n");
        }
    }
}

/// While a command has the terminal it is raw, and a newline alone would not return the cursor.
fn write(text: &str) {
    let is_raw =
        tcgetattr(io::stderr()).is_ok_and(|mode| !mode.output_flags.contains(OutputFlags::OPOST));
    match is_raw {
        true => messages::write(&text.replace('\n', "\r\n")),
        false => messages::write(text),
    }
}
