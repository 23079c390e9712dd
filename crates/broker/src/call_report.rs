//! Telling a tool's caller what was denied or held while its call went on. The tool itself may see
//! only a reset connection, or a name that does not exist.
//!
//! Those decisions are made far from the call, so the calls that they concern are task-local.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cofferdam_ipc::{Channel, Never};
use cofferdam_policy::Denial;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::Offered;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{Progress, ToolOutput};

const MAX_NOTES: usize = 5;
const MAX_NOTE_BYTES: usize = 1000;

/// A server's request cannot be traced to one of its calls, so it concerns all that are in progress.
pub type Concerned = Rc<RefCell<Vec<Rc<CallReport>>>>;

tokio::task_local! {
    static CONCERNED: Concerned;
}

/// What has befallen one call.
#[derive(Default)]
pub struct CallReport {
    progress: Option<Channel<Progress, Never>>,
    /// The application that answers its reviews.
    reviews: Option<Channel<Offered, Never>>,
    denials: RefCell<Vec<Denial>>,
    /// The actions that wait for review.
    waiting: RefCell<Vec<String>>,
    /// Those that the tool gave up before they had an answer.
    withdrawn: RefCell<Vec<String>>,
    was_held: Cell<bool>,
}

/// Runs `work`, and reports its denials and holds to `calls`.
pub async fn concerning<T>(calls: Concerned, work: impl Future<Output = T>) -> T {
    CONCERNED.scope(calls, work).await
}

fn concerned() -> Vec<Rc<CallReport>> {
    CONCERNED
        .try_with(|calls| calls.borrow().clone())
        .unwrap_or_default()
}

/// Where to put a review. One that could concern either of two calls is for neither's application.
pub fn application() -> Option<Channel<Offered, Never>> {
    match &concerned()[..] {
        [only] => only.reviews.as_ref()?.try_clone().ok(),
        _ => None,
    }
}

pub fn note_denial(denial: &Denial) {
    for call in concerned().iter().filter(|_| !denial.is_expected) {
        let mut denials = call.denials.borrow_mut();
        if denials.len() < MAX_NOTES && !denials.contains(denial) {
            denials.push(denial.clone());
        }
    }
}

/// An action that waits for review. Unless it is [answered](Self::answered), the calls' results say so.
pub struct Held {
    action: String,
    calls: Vec<Rc<CallReport>>,
    is_answered: bool,
}

impl Held {
    pub fn note(action: &str) -> Self {
        let (action, calls) = (shortened(action, MAX_NOTE_BYTES).into_owned(), concerned());
        for call in &calls {
            call.waiting.borrow_mut().push(action.clone());
            call.tell(Progress::Held);
        }
        Self {
            action,
            calls,
            is_answered: false,
        }
    }

    pub fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        for call in &self.calls {
            let (mut waiting, mut withdrawn) =
                (call.waiting.borrow_mut(), call.withdrawn.borrow_mut());
            if let Some(index) = waiting.iter().position(|each| *each == self.action) {
                waiting.remove(index);
            }
            if !self.is_answered && withdrawn.len() < MAX_NOTES && !withdrawn.contains(&self.action)
            {
                withdrawn.push(self.action.clone());
            }
            call.was_held.set(true);
            if waiting.is_empty() {
                call.tell(Progress::Resumed);
            }
        }
    }
}

impl CallReport {
    pub fn new(
        progress: Option<Channel<Progress, Never>>,
        reviews: Option<Channel<Offered, Never>>,
    ) -> Self {
        Self {
            progress,
            reviews,
            ..Self::default()
        }
    }

    pub fn wants_progress(&self) -> bool {
        self.progress.is_some()
    }

    pub fn tell(&self, progress: Progress) {
        // A caller that is behind misses some.
        self.progress
            .iter()
            .for_each(|caller| _ = caller.offer(&progress));
    }

    /// Whether it has waited for a review since this was last asked.
    pub fn has_been_held(&self) -> bool {
        self.was_held.take() || !self.waiting.borrow().is_empty()
    }

    /// Adds the notes to `result`. They name what the tool chose, so they need its label.
    pub fn add_to(&self, result: &mut Result<ToolOutput, Refusal>) {
        let (denials, waiting, withdrawn) = (
            self.denials.borrow(),
            self.waiting.borrow(),
            self.withdrawn.borrow(),
        );
        let is_told = |denial: &&Denial| matches!(&result, Err(error) if error.to_string().contains(&denial.to_string()));
        let denied = denials
            .iter()
            .filter(|denial| !is_told(denial))
            .map(|denial| match denial.remedy() {
                Some(remedy) => format!("{denial}; the user can allow it: {remedy}"),
                None => denial.to_string(),
            });
        let waiting = waiting
            .iter()
            .map(|action| format!("still held for review, and may yet be sent: {action}"));
        let withdrawn = withdrawn.iter().map(|action| {
            format!("held for review, and given up before it had an answer: {action}")
        });
        let notes = denied.chain(waiting).chain(withdrawn).take(MAX_NOTES);
        let notes: Vec<String> = notes
            .map(|note| format!("[cofferdam: {}]", shortened(&note, MAX_NOTE_BYTES)))
            .collect();
        match result {
            Ok(output) => output.notes = notes,
            Err(Refusal::Failed(why)) => why.extend(notes.iter().flat_map(|note| ["\n", note])),
            Err(Refusal::Denied(_)) => {}
        }
    }
}
