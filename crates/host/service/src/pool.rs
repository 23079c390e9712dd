//! Sandboxes that are started ahead of the requests for them. None has run a client's code.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::setup::SetupError;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::Server;
use crate::base::Base;
use crate::running::{Launch, Running};

/// A client's first command comes at once, and should not have to share the processor with a start.
const REFILL_DELAY: Duration = Duration::from_millis(15);
const RETRY_DELAY: Duration = Duration::from_secs(10);

pub struct Pool {
    size: usize,
    /// By the id of their base.
    ready: RefCell<BTreeMap<String, VecDeque<Running>>>,
    taken: Notify,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            ready: RefCell::default(),
            taken: Notify::new(),
        }
    }

    pub fn take(&self, base: &Base) -> Option<Running> {
        let mut ready = self.ready.borrow_mut();
        let ready = ready.get_mut(&base.id)?;
        self.taken.notify_one();
        ready.retain(|running| !running.supervisor.ended.initialized());
        ready.pop_front()
    }

    pub fn count(&self) -> usize {
        self.ready.borrow().values().map(VecDeque::len).sum()
    }

    pub fn clear(&self) {
        self.ready.take();
    }

    fn lacks(&self, base: &Base) -> bool {
        self.ready
            .borrow()
            .get(&base.id)
            .is_some_and(|ready| ready.len() < self.size)
    }
}

impl Server {
    /// Starts a sandbox of each of the operator's templates, even with no pool, so that one which
    /// cannot start stops the server now. Then keeps the pool full.
    pub async fn fill_pool(&'static self) -> Result<(), SetupError> {
        for base in self.templates.shared_bases() {
            self.pool
                .ready
                .borrow_mut()
                .insert(base.id.clone(), VecDeque::new());
            self.prepare(&base).await?;
        }
        self.refill().await?;
        spawn_local(async move {
            loop {
                self.pool.taken.notified().await;
                sleep(REFILL_DELAY).await;
                if let Err(why) = self.refill().await
                    && !self.is_draining.get()
                {
                    self.log
                        .warn("not prepared", json!({ "text": why.to_string() }));
                    sleep(RETRY_DELAY).await;
                }
            }
        });
        Ok(())
    }

    async fn refill(&'static self) -> Result<(), SetupError> {
        let lacking = || {
            self.templates
                .shared_bases()
                .into_iter()
                .find(|base: &Rc<Base>| self.pool.lacks(base))
        };
        while let Some(base) = lacking() {
            self.prepare(&base).await?;
        }
        Ok(())
    }

    async fn prepare(&'static self, base: &Base) -> Result<(), SetupError> {
        let running = self
            .launch(Launch {
                base,
                earlier: None,
                memory: None,
            })
            .await?;
        if self.pool.lacks(base) {
            self.pool
                .ready
                .borrow_mut()
                .entry(base.id.clone())
                .or_default()
                .push_back(running);
        }
        Ok(())
    }
}
