//! Waiting for a probe, in a way that the user can interrupt.

use std::os::fd::AsFd;
use std::time::Duration;

use cofferdam_sys::process::is_ignored;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Long enough for a virtual machine under emulation.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(180);

/// Longer than the broker is given, once its run is over.
pub const AFTERLIFE: Duration = Duration::from_secs(2);

/// The signals by which a user ends a drill.
pub fn interruptions() -> SigSet {
    [SIGINT, SIGTERM, SIGHUP]
        .into_iter()
        .filter(|signal| !is_ignored(*signal))
        .collect()
}

/// It gives up early if the drill is interrupted.
pub fn is_readable(channel: &impl AsFd, within: Duration) -> bool {
    let time = PollTimeout::try_from(within).unwrap_or(PollTimeout::MAX);
    let signals = SignalFd::with_flags(&interruptions(), SfdFlags::SFD_CLOEXEC);
    let sources = [channel.as_fd()]
        .into_iter()
        .chain(signals.iter().map(AsFd::as_fd));
    let mut polled: Vec<_> = sources
        .map(|source| PollFd::new(source, PollFlags::POLLIN))
        .collect();
    poll(&mut polled, time).is_err() || polled[0].any() != Some(false)
}
