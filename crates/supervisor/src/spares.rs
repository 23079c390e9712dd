//! Tool workers that are confined ahead of their calls, while the last call's result is on its way.
//! A spare is as fresh as any other worker: it has met nothing, and serves one call.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use cofferdam_jail::{Setup, failure};
use cofferdam_protocol::broker::Worker;
use tokio::task::{JoinHandle, spawn_local};

use crate::Supervisor;
use crate::launch::Started;

/// For each role that has been called more than once.
const SPARES: usize = 2;

#[derive(Default)]
pub struct Spares(RefCell<HashMap<String, VecDeque<JoinHandle<Setup<Started>>>>>);

impl Spares {
    /// Ends them all, since their grants are no longer the right ones.
    pub fn clear(&self) {
        self.0.take().into_values().flatten().for_each(|spare| spare.abort());
    }
}

impl Supervisor {
    pub(crate) async fn start_tool(self: &Rc<Self>, role: String) -> Setup<Started> {
        let Some(spare) = self.take_spare(&role) else {
            return self.start_worker(Worker::Tool { role }).await;
        };
        spare.await.map_err(|error| failure("start a tool", error))?
    }

    fn take_spare(self: &Rc<Self>, role: &str) -> Option<JoinHandle<Setup<Started>>> {
        let mut all = self.spares.0.borrow_mut();
        let Some(spares) = all.get_mut(role) else {
            let is_called_afresh = self.policy.roles.get(role).is_some_and(|role| !role.lasts_for_run());
            all.extend(is_called_afresh.then(|| (role.into(), VecDeque::new())));
            return None;
        };
        while spares.len() <= SPARES {
            let (this, role) = (self.clone(), role.into());
            spares.push_back(spawn_local(async move { this.start_worker(Worker::Tool { role }).await }));
        }
        spares.pop_front()
    }
}
