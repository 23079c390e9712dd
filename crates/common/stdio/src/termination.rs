//! Whether this process has been told to end, and ending it as its program did. Signals concern
//! the whole process, so this state does too.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cofferdam_protocol::command::Status;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, kill, raise};
use nix::unistd::Pid;

const TERMINATING: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
static HAS_HAD_SIGINT: AtomicBool = AtomicBool::new(false);
static WAS_CTRL_C_LAST: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_signal(signal: Signal) {
    IS_REQUESTED.fetch_or(TERMINATING.contains(&signal), Relaxed);
    HAS_HAD_SIGINT.fetch_or(signal == SIGINT, Relaxed);
}

/// For a raw terminal, which turns no key into a signal.
pub(crate) fn note_last_key(is_ctrl_c: bool) {
    WAS_CTRL_C_LAST.store(is_ctrl_c, Relaxed);
}

/// Whether a signal that usually ends a program has been passed on.
pub fn is_requested() -> bool {
    IS_REQUESTED.load(Relaxed)
}

/// Lets such signals end this process again, now that there is no program to pass them to.
pub fn stop_catching() {
    // It fails only for a signal that does not exist.
    _ = SigSet::from_iter(TERMINATING).thread_unblock();
}

/// Dies of SIGINT if the user's interrupt killed the program. A shell stops a loop or a script only
/// if its child dies so, and a script's shell must have had the signal too.
pub fn follow(status: Status) {
    let (interrupted, was_typed) = (Status::Signal(SIGINT as u8), WAS_CTRL_C_LAST.load(Relaxed));
    if status.code() != interrupted.code() {
        return;
    }
    // If any of these fails, the exit code still says what happened.
    let only = SigSet::from(SIGINT);
    if was_typed && only.thread_block().is_ok() {
        _ = kill(Pid::from_raw(0), SIGINT);
    }
    if status == interrupted && (was_typed || HAS_HAD_SIGINT.load(Relaxed)) {
        _ = raise(SIGINT).and_then(|()| only.thread_unblock());
    }
}
