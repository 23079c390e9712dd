//! Tool workers that are confined ahead of their calls, while the last call's result is on its way.
//! A spare is as fresh as any other worker: it has met nothing, and serves one call.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use super::Starting;

/// For each role that has been called more than once.
const SPARES: usize = 2;

#[derive(Default)]
pub struct Spares(RefCell<HashMap<String, VecDeque<Starting>>>);

impl Spares {
    pub fn clear(&self) {
        self.0
            .take()
            .into_values()
            .flatten()
            .for_each(|spare| spare.abort());
    }

    /// A spare for `role`, unless this is its first call. `start` makes more.
    pub fn take(&self, role: &str, start: impl Fn() -> Starting) -> Option<Starting> {
        let mut all = self.0.borrow_mut();
        let Some(spares) = all.get_mut(role) else {
            all.insert(role.into(), VecDeque::new());
            return None;
        };
        while spares.len() <= SPARES {
            spares.push_back(start());
        }
        spares.pop_front()
    }
}
