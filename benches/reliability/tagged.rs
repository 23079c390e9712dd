//! Finding every process and cgroup of one run, even when its parent has gone.
//!
//! Its parts leave their session and empty their environment, but they inherit limits. So the tag
//! is the limit on file locks, which the kernel no longer enforces.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cofferdam_confine::cgroup::Hierarchy;
use cofferdam_sys::process::{kill, pidfd};
use nix::unistd::Pid;

use crate::support::processes::Process;

pub struct Tag(u64);

impl Tag {
    pub fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(u64::from(std::process::id()) << 32 | MADE.fetch_add(1, Ordering::Relaxed))
    }

    /// The option that has `prlimit` put it on a command.
    pub fn option(&self) -> String {
        format!("--locks={}", self.0)
    }

    fn is_on(&self, process: &Process) -> bool {
        let limits = fs::read_to_string(format!("/proc/{}/limits", process.id)).unwrap_or_default();
        limits.lines().any(|line| {
            line.starts_with("Max file locks") && line.contains(&format!(" {} ", self.0))
        })
    }

    pub fn processes(&self) -> Vec<Process> {
        let ids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.map(Process::of)
            .filter(|process| self.is_on(process) && process.is_alive())
            .collect()
    }

    /// Sends SIGKILL, if `process` has this tag and is not ending already.
    pub fn kill(&self, process: &Process) -> bool {
        // Held first, so that the id cannot pass to another process after the checks.
        let Ok(held) = pidfd(Pid::from_raw(process.id as i32)) else {
            return false;
        };
        let is_doomed = || {
            u64::from_str_radix(&process.status("ShdPnd"), 16).is_ok_and(|set| set & 1 << 8 != 0)
        };
        self.is_on(process)
            && !is_doomed()
            && !process.status("VmRSS").is_empty()
            && kill(held).is_ok()
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        self.processes()
            .iter()
            .for_each(|process| _ = self.kill(process));
    }
}

pub fn cgroups_of(supervisor: u32) -> Vec<PathBuf> {
    let name = format!("cofferdam-{supervisor}-");
    let prefixes = Hierarchy::find()
        .map(|hierarchy| hierarchy.prefixes(&name))
        .unwrap_or_default();
    let entries = prefixes
        .iter()
        .flat_map(|prefix| prefix.with_file_name("").read_dir().unwrap())
        .flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&name))
        .map(|entry| entry.path())
        .collect()
}

/// Whether it comes to hold. Only a hang takes this long, however busy the machine is.
pub fn in_time(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}
