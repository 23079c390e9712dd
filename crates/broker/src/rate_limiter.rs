//! How fast a worker may ask.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// This many requests may come at once, however slow the steady rate.
const BURST: u32 = 10_000;

pub struct RateLimiter {
    interval: Duration,
    /// When the requests so far would have been made, at the steady rate.
    due: Cell<Instant>,
}

impl RateLimiter {
    pub fn per_second(requests: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / requests,
            due: Cell::new(Instant::now()),
        }
    }

    /// Counts one request.
    pub fn count(&self) {
        self.due
            .set(self.due.get().max(Instant::now()) + self.interval);
    }

    pub fn is_exceeded(&self) -> bool {
        self.due.get() > Instant::now() + self.interval * BURST
    }

    /// Waits until half of a burst would be within the rate.
    pub async fn wait_with_room(&self) {
        self.wait_until_ahead_by(BURST / 2).await;
    }

    /// Waits until another request is within the rate.
    pub async fn wait(&self) {
        self.wait_until_ahead_by(BURST).await;
    }

    async fn wait_until_ahead_by(&self, requests: u32) {
        let lead = self.interval * requests;
        if self.due.get() > Instant::now() + lead {
            tokio::time::sleep_until(self.due.get() - lead).await;
        }
    }
}
