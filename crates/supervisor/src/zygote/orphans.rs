//! Leaving nothing behind where no namespace sees to it.

use std::fs;
use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use cofferdam_jail::namespaces::Proc;
use cofferdam_jail::tree::remove_tree;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};

/// Kills this subreaper's children, and then theirs as it inherits them, until only those that
/// `is_spared` are left.
pub fn kill_all_but(proc: &Proc, is_spared: impl Fn(Pid) -> bool) {
    loop {
        let list =
            proc.own(&format!("task/{}/children", getpid()), OFlag::O_RDONLY).and_then(io::read_to_string);
        let list = list.unwrap_or_default();
        let children = list.split_whitespace().filter_map(|number| number.parse().ok()).map(Pid::from_raw);
        let doomed: Vec<Pid> =
            children.filter(|child| !is_spared(*child) && kill(*child, Signal::SIGKILL).is_ok()).collect();
        if doomed.is_empty() {
            return;
        }
        doomed.into_iter().for_each(|child| _ = waitpid(child, Some(WaitPidFlag::__WALL)));
    }
}

/// Removes each cgroup or directory whose path starts with `prefix`.
pub fn remove_litter(prefix: &Path) {
    let (Some(directory), Some(start)) = (prefix.parent(), prefix.file_name()) else { return };
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(start.as_encoded_bytes())
            && remove_once_idle(&entry.path()).is_err()
        {
            remove_tree(&entry.path());
        }
    }
}

/// A cgroup is busy while its last process is dying, and without the keeper nobody waits for that.
fn remove_once_idle(path: &Path) -> io::Result<()> {
    for _ in 0..500 {
        match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => sleep(Duration::from_millis(10)),
            removed => return removed,
        }
    }
    fs::remove_dir(path)
}
