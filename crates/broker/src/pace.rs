//! How fast a worker may ask.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// The steady rate is one request in this time.
const INTERVAL: Duration = Duration::from_micros(200);

/// A worker may run this far ahead of the steady rate, which is 10,000 requests.
const BURST: Duration = Duration::from_secs(2);

/// When the requests so far would have been made, at the steady rate.
#[derive(Default)]
pub struct Pace(Cell<Option<Instant>>);

impl Pace {
    /// Counts one request.
    pub fn count(&self) {
        let now = Instant::now();
        self.0.set(Some(self.0.get().map_or(now, |due| due.max(now)) + INTERVAL));
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.get().is_some_and(|due| due > Instant::now() + BURST)
    }

    /// Waits until another request is within the rate.
    pub async fn wait(&self) {
        if self.is_exceeded() {
            tokio::time::sleep(INTERVAL * 50).await;
        }
    }
}
