//! Leaving nothing behind where no namespace sees to it.

use std::io;

use cofferdam_confine::namespaces::Proc;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};

/// Kills this subreaper's children, and then theirs as it inherits them, until only those that
/// `is_spared` are left.
pub fn kill_all_but(proc: &Proc, is_spared: impl Fn(Pid) -> bool) {
    loop {
        let list = proc
            .own(&format!("task/{}/children", getpid()), OFlag::O_RDONLY)
            .and_then(io::read_to_string);
        let list = list.unwrap_or_default();
        let children = list
            .split_whitespace()
            .filter_map(|number| number.parse().ok())
            .map(Pid::from_raw);
        let doomed: Vec<Pid> = children
            .filter(|child| !is_spared(*child) && kill(*child, Signal::SIGKILL).is_ok())
            .collect();
        if doomed.is_empty() {
            return;
        }
        doomed
            .into_iter()
            .for_each(|child| _ = waitpid(child, Some(WaitPidFlag::__WALL)));
    }
}
