//! Passing a worker's `tracing` events to the user, by way of the broker.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cofferdam_ipc::{Channel, Message, Never};
use cofferdam_protocol::text::shortened;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const MAX_LINE_BYTES: usize = 8 << 10;

/// The broker would end a worker that sent many more than this.
const BURST: u32 = 2000;
const INTERVAL: Duration = Duration::from_millis(5);

struct Sender<Request> {
    broker: Channel<Request, Never>,
    request: fn(String) -> Request,
    /// When the lines so far would have been sent, one to an interval.
    due: Instant,
    dropped: u64,
}

/// `filter` is written as `RUST_LOG` is. By default, events from `info` up are passed on.
pub fn install<Request: Message + 'static>(
    broker: &OwnedFd,
    filter: &str,
    request: fn(String) -> Request,
) -> io::Result<()> {
    let usual = || {
        Targets::new()
            .with_default(Level::INFO)
            .with_target("rmcp", LevelFilter::OFF)
    };
    let targets = Some(filter)
        .filter(|filter| !filter.is_empty())
        .and_then(|filter| filter.parse().ok())
        .unwrap_or_else(usual);
    let sender = Sender {
        broker: broker.try_clone()?.into(),
        request,
        due: Instant::now(),
        dropped: 0,
    };
    let lines = tracing_subscriber::fmt::layer()
        .without_time()
        .with_target(false)
        .with_writer(Mutex::new(sender));
    // A program that has set its own subscriber keeps it.
    _ = tracing_subscriber::registry()
        .with(targets)
        .with(lines)
        .try_init();
    Ok(())
}

impl<Request: Message> Write for Sender<Request> {
    /// The subscriber writes each event whole.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let now = Instant::now();
        if self.due > now + INTERVAL * BURST {
            self.dropped += 1;
            return Ok(event.len());
        }
        self.due = self.due.max(now) + INTERVAL;
        let mut line =
            shortened(String::from_utf8_lossy(event).trim(), MAX_LINE_BYTES).into_owned();
        if self.dropped > 0 {
            line += &format!(
                " [{} lines before this were dropped]",
                std::mem::take(&mut self.dropped)
            );
        }
        _ = self.broker.send(&(self.request)(line));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
