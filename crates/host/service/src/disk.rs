//! Keeping each sandbox to its share of the disk.
//!
//! An ordinary user can set no quota, so a sandbox is measured. Measuring is slow, and is done only
//! once the whole filesystem has filled by enough to have taken that sandbox over its limit.

use std::cell::Cell;
use std::time::Duration;

use cofferdam_protocol::copier::CopierTask;
use cofferdam_protocol::daemon::DaemonCommand;
use serde_json::json;

use crate::Server;
use crate::sandbox::Sandbox;

const INTERVAL: Duration = Duration::from_millis(200);
/// What others free can hide what one sandbox takes, so one is also measured at every so many turns.
const TURNS_PER_EXTRA: usize = 25;

#[derive(Default)]
pub struct DiskUse {
    /// As it was last measured.
    pub bytes: Cell<u64>,
    /// By how much the filesystem has filled since.
    doubt: Cell<u64>,
    is_full: Cell<bool>,
    /// What it had when it was found to be full.
    when_full: Cell<u64>,
}

impl DiskUse {
    /// For a sandbox whose new daemon has been told nothing.
    pub fn forget(&self) {
        self.doubt.set(u64::MAX);
        self.is_full.set(false);
    }
}

impl Server {
    pub fn free_disk_space(&self) -> Option<u64> {
        let status = nix::sys::statvfs::statvfs(&self.store.top).ok()?;
        Some(status.blocks_available() * status.fragment_size())
    }

    /// Never returns.
    pub async fn watch_disk(&'static self) {
        let mut free = self.free_disk_space().unwrap_or_default();
        for turn in 0.. {
            tokio::time::sleep(INTERVAL).await;
            let earlier = std::mem::replace(&mut free, self.free_disk_space().unwrap_or_default());
            let sandboxes = self
                .sandboxes
                .borrow()
                .values()
                .filter(|each| each.running().is_some())
                .cloned()
                .collect::<Vec<_>>();
            let extra = (turn % TURNS_PER_EXTRA == 0)
                .then(|| turn / TURNS_PER_EXTRA % sandboxes.len().max(1));
            for (index, sandbox) in sandboxes.iter().enumerate() {
                let disk = &sandbox.disk;
                disk.doubt
                    .update(|doubt| doubt.saturating_add(earlier.saturating_sub(free)));
                let may_be_over =
                    disk.bytes.get().saturating_add(disk.doubt.get()) > self.limits.disk;
                // One that is full is measured once a second, to see whether it has made room.
                let is_due = if disk.is_full.get() {
                    turn % 5 == 0
                } else {
                    may_be_over
                };
                if is_due || extra == Some(index) {
                    self.measure_disk(sandbox).await;
                }
            }
        }
    }

    /// Over its limit, its programs are killed and later ones cannot write. If it still grows, it is killed.
    pub async fn measure_disk(&self, sandbox: &Sandbox) {
        let (disk, limit) = (&sandbox.disk, self.limits.disk);
        disk.doubt.set(0);
        // It fails if the sandbox has just ended.
        let Ok(bytes) = self
            .read_files(&sandbox.id, CopierTask::Measure, u64::MAX - 1)
            .await
        else {
            return;
        };
        disk.bytes.set(bytes);
        let (is_full, was_full) = (bytes > limit, disk.is_full.replace(bytes > limit));
        let Some(running) = sandbox.running() else {
            return;
        };
        if is_full != was_full {
            // A daemon that does not hear is caught by the other branch.
            running.offer_daemon(&DaemonCommand::DiskFull(is_full));
            disk.when_full.set(bytes);
            let event = if is_full { "disk full" } else { "disk freed" };
            self.log
                .warn(event, json!({ "sandbox": sandbox.id, "bytes": bytes }));
        } else if is_full && bytes > disk.when_full.get().saturating_add(limit.max(1 << 30)) {
            self.log.warn(
                "disk overrun",
                json!({ "sandbox": sandbox.id, "bytes": bytes }),
            );
            running.supervisor.channel.close();
        }
    }
}
