//! The connections that a courier keeps to its origin, and which of them a request may use.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use cofferdam_net::pieces::Body;
use hyper::client::conn::{http1, http2};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// A router or a suspend may have cut a connection that has been idle for longer, without a word.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

const MAX_KEPT: usize = 256;

/// How many requests at once get a large HTTP/2 window, which a reader that stalls leaves full.
const MAX_WIDE: usize = 8;

/// How many connections are opened at once to an origin that may speak HTTP/2, and how long a
/// further request waits to see whether it can share one of them.
const MAX_OPENING: usize = 8;
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Sender {
    One(http1::SendRequest<Body>),
    /// With a way to ask how many streams the origin allows at once.
    Two(http2::SendRequest<Body>, Rc<dyn Fn() -> usize>),
}

/// What a request needs of an HTTP/2 connection. Only requests that need the same share one.
#[derive(Clone, Copy, PartialEq)]
pub struct Needs {
    pub allows_http2: bool,
    pub is_wide: bool,
    /// A gRPC server hangs up on a client that pings it more than once in minutes.
    pub allows_pings: bool,
}

pub struct Connection {
    pub sender: Sender,
    needs: Needs,
    usage: Rc<Usage>,
}

struct Usage {
    requests: Cell<usize>,
    /// By the wall clock, which unlike `Instant` goes on during a suspend.
    last_used: Cell<SystemTime>,
}

/// One request's use of a connection, until its response has been read.
pub struct Lease(Rc<Usage>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.requests.update(|count| count - 1);
        self.0.last_used.set(SystemTime::now());
    }
}

impl Connection {
    pub fn new(sender: Sender, needs: Needs) -> Self {
        let usage = Usage {
            requests: Cell::new(0),
            last_used: Cell::new(SystemTime::now()),
        };
        Self {
            sender,
            needs,
            usage: usage.into(),
        }
    }

    pub fn lease(&self) -> Lease {
        self.usage.requests.update(|count| count + 1);
        Lease(self.usage.clone())
    }

    /// A second handle, if requests can share it.
    pub fn share(&self) -> Option<Self> {
        let Sender::Two(sender, max_streams) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Two(sender.clone(), max_streams.clone()),
            needs: self.needs,
            usage: self.usage.clone(),
        })
    }

    fn can_take(&self, needs: Needs) -> bool {
        match &self.sender {
            Sender::One(sender) => sender.is_ready(),
            // Beyond the origin's limit, a request would wait for a stream that may never end.
            Sender::Two(_, max_streams) => {
                self.needs == needs && self.usage.requests.get() < max_streams()
            }
        }
    }

    fn is_stale(&self) -> bool {
        let is_closed = match &self.sender {
            Sender::One(sender) => sender.is_closed(),
            Sender::Two(sender, _) => sender.is_closed(),
        };
        let idle = self.usage.last_used.get().elapsed();
        let is_fresh = idle.is_ok_and(|idle| idle < IDLE_TIMEOUT);
        is_closed || (self.usage.requests.get() == 0 && !is_fresh)
    }
}

pub struct Pool {
    /// The newest is last.
    kept: RefCell<Vec<Connection>>,
    wide: Semaphore,
    opening: Semaphore,
}

impl Pool {
    pub fn new() -> Self {
        Self {
            kept: RefCell::default(),
            wide: Semaphore::new(MAX_WIDE),
            opening: Semaphore::new(MAX_OPENING),
        }
    }

    /// Without this, each request of a burst would open a connection of its own.
    pub async fn wait_to_open(&self) -> Option<SemaphorePermit<'_>> {
        let turn = timeout(OPENING_TIMEOUT, self.opening.acquire()).await;
        turn.ok()?.ok()
    }

    /// For an origin that has turned out not to speak HTTP/2.
    pub fn stop_waiting_to_open(&self) {
        self.opening.close();
    }

    /// Leave for one request to use a large window, if there is any left.
    pub fn take_wide_window(&self) -> Option<SemaphorePermit<'_>> {
        self.wide.try_acquire().ok()
    }

    pub fn take(&self, needs: Needs) -> Option<Connection> {
        self.drop_stale();
        let mut kept = self.kept.borrow_mut();
        let index = kept.iter().rposition(|each| each.can_take(needs))?;
        Some(kept[index].share().unwrap_or_else(|| kept.remove(index)))
    }

    pub fn keep(&self, connection: Connection) {
        let mut kept = self.kept.borrow_mut();
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push(connection);
    }

    pub fn drop_stale(&self) {
        self.kept.borrow_mut().retain(|each| !each.is_stale());
    }

    /// Later requests get new connections. Those in progress go on.
    pub fn clear(&self) {
        self.kept.take();
    }
}
