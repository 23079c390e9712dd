//! Writing Cofferdam's own messages to standard error, whose reader may have stalled. While a run
//! goes on, a thread does that, so that time limits and signals still work.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::streams::{STALL_TIMEOUT, write_all};

/// Later messages are dropped while this much waits.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;

const DROPPED: &str =
    "cofferdam: messages were dropped here, as nobody read them; see `cofferdam audit show`\n";

struct Queue {
    unwritten: String,
    /// A thread is at work, and ends when nothing is left.
    has_writer: bool,
    may_block: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    unwritten: String::new(),
    has_writer: false,
    may_block: true,
});
static WRITTEN: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes `text`, in order with all other messages.
pub fn write(text: &str) {
    let mut queue = queue();
    if queue.unwritten.len() < MAX_UNWRITTEN_BYTES {
        queue.unwritten += text;
    } else if !queue.unwritten.ends_with(DROPPED) {
        queue.unwritten += DROPPED;
    }
    // Then the reader has already been waited for in vain.
    if std::mem::replace(&mut queue.has_writer, true) {
        return;
    }
    if queue.may_block || start_writer().is_err() {
        drop(queue);
        write_queue();
    } else {
        wait(queue, STALL_TIMEOUT);
    }
}

/// From now on, [`write`] waits only briefly for the reader.
pub fn stop_blocking() {
    queue().may_block = false;
}

/// Waits until every message is written, as [`write`] does from now on.
pub fn resume_blocking() {
    let mut queue = queue();
    queue.may_block = true;
    wait(queue, Duration::MAX);
}

fn wait(queue: MutexGuard<'static, Queue>, most: Duration) {
    drop(WRITTEN.wait_timeout_while(queue, most, |queue| queue.has_writer));
}

/// The thread must take no signal that is to be passed on to the command.
fn start_writer() -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let started = std::thread::Builder::new().spawn(write_queue);
    // It fails only for an operation that does not exist.
    _ = mask.thread_set_mask();
    started.map(drop)
}

fn write_queue() {
    loop {
        let mut queue = queue();
        let text = std::mem::take(&mut queue.unwritten);
        if text.is_empty() {
            queue.has_writer = false;
            return WRITTEN.notify_all();
        }
        drop(queue);
        // There is nowhere else to say that this failed.
        _ = write_all(io::stderr().as_fd(), text.as_bytes());
    }
}
