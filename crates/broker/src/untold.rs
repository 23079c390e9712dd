//! What an SDK's sandbox is told of its denials.

use std::cell::RefCell;

use cofferdam_policy::Denial;
use cofferdam_protocol::broker::BrokerRequest;
use cofferdam_protocol::command::{Clue, Denials};

use crate::Broker;

/// Any more between two questions are only in the audit log.
const MAX_UNTOLD: usize = 100;

/// Those that it has yet to ask for. In any other run there is no list.
#[derive(Default)]
pub struct Untold(RefCell<Option<Vec<Denial>>>);

impl Untold {
    pub fn start_keeping(&self) {
        self.0.replace(Some(Vec::new()));
    }

    pub fn add(&self, denial: &Denial) {
        if let Some(untold) = &mut *self.0.borrow_mut()
            && untold.len() < MAX_UNTOLD
            && !untold.contains(denial)
        {
            untold.push(denial.clone());
        }
    }

    pub fn take(&self) -> Denials {
        let mut untold = self.0.borrow_mut();
        Denials(untold.as_mut().map(std::mem::take).unwrap_or_default())
    }
}

impl Broker {
    /// The supervisor answers only for a sandbox.
    pub(crate) async fn withheld(&self, clue: Clue) -> Denials {
        let asked = self.ask(|reply_to| BrokerRequest::Withheld(clue, reply_to));
        asked.await.unwrap_or_default()
    }
}
