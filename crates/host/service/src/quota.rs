//! How much the server, and each key, may have.

use std::cell::Cell;
use std::time::Instant;

use cofferdam_policy::Serve;
use cofferdam_protocol::cluster::Load;
use cofferdam_protocol::service::{Fault, ServiceError};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::keys::Key;
use crate::{Server, memory};

const SANDBOXES: u32 = 512;
const STORED: u32 = 200;
const DISK_BYTES: u64 = 10 << 30;
const PER_SECOND: u32 = 1000;
const IN_HAND: usize = 1024;
/// With less memory or disk space left than this, no sandbox is started.
const MIN_FREE_BYTES: u64 = 128 << 20;

pub struct Limits {
    pub sandboxes: u32,
    /// For each sandbox, in bytes.
    pub disk: u64,
}

impl Limits {
    pub fn of(serve: &Serve) -> Self {
        Self {
            sandboxes: serve
                .sandboxes
                .as_ref()
                .map_or(SANDBOXES, |most| most.value),
            disk: serve.disk.as_ref().map_or(DISK_BYTES, |most| most.value),
        }
    }

    /// For a snapshot or a build, in bytes.
    pub fn layer(&self) -> u64 {
        self.disk.saturating_mul(2)
    }
}

/// A bucket of tokens, which holds one second's worth.
pub struct RateLimit {
    per_second: f64,
    left: Cell<(f64, Instant)>,
}

impl RateLimit {
    pub fn per_second(rate: Option<u32>) -> Self {
        let per_second = rate.unwrap_or(PER_SECOND).into();
        Self {
            per_second,
            left: Cell::new((per_second, Instant::now())),
        }
    }

    /// Counts one request of `whose`.
    pub fn count(&self, whose: &str) -> Result<(), ServiceError> {
        let ((left, then), now) = (self.left.get(), Instant::now());
        let left = (left + (now - then).as_secs_f64() * self.per_second).min(self.per_second);
        if left < 1.0 {
            return Err(Fault::TooFast.because(format!(
                "{whose} has reached its limit of {} requests in a second",
                self.per_second
            )));
        }
        self.left.set((left - 1.0, now));
        Ok(())
    }
}

/// One key's requests that have not been answered. Each holds a descriptor.
pub struct InHand(Semaphore);

impl Default for InHand {
    fn default() -> Self {
        Self(Semaphore::new(IN_HAND))
    }
}

impl InHand {
    /// Counts one more, until the result is dropped.
    pub fn count(&self) -> Result<SemaphorePermit<'_>, ServiceError> {
        self.0.try_acquire().map_err(|_| {
            Fault::TooFast.because(format!(
                "the key has reached its limit of {IN_HAND} requests that wait for an answer"
            ))
        })
    }
}

/// The slot of one sandbox that has processes.
pub struct QuotaSlot(&'static Key);

impl Drop for QuotaSlot {
    fn drop(&mut self) {
        self.0.running.update(|count| count - 1);
    }
}

impl Server {
    pub fn load(&self) -> Load {
        Load {
            running: self.keys.all().iter().map(|key| key.running.get()).sum(),
            limit: self.limits.sandboxes,
            is_stopping: self.is_draining.get(),
        }
    }

    pub fn take_slot(&self, key: &'static Key) -> Result<QuotaSlot, ServiceError> {
        let running = self.load().running;
        let full = |why: String| Err(Fault::Full.because(why));
        if self.is_draining.get() {
            return Err(Fault::Draining.because("the server is stopping"));
        } else if let Some(most) = key
            .settings
            .sandboxes
            .filter(|most| key.running.get() >= *most)
        {
            return full(format!(
                "the key has reached its limit of {most} sandboxes, which counts those that are paused with their processes"
            ));
        } else if running >= self.limits.sandboxes {
            return full(format!(
                "the server is full: it has reached its limit of {running} sandboxes"
            ));
        } else if memory::available().is_some_and(|bytes| bytes < MIN_FREE_BYTES) {
            return full("the server is full: it has no memory left".into());
        }
        self.require_disk_space()?;
        key.running.update(|count| count + 1);
        Ok(QuotaSlot(key))
    }

    pub fn require_disk_space(&self) -> Result<(), ServiceError> {
        match self.free_disk_space() {
            Some(..MIN_FREE_BYTES) => {
                Err(Fault::Full.because("the server is full: it has no disk space left"))
            }
            _ => Ok(()),
        }
    }

    /// Checks that `key` may keep one more paused sandbox, snapshot or build.
    pub fn require_storage(&self, key: &Key) -> Result<(), ServiceError> {
        self.require_storage_for(key, 1)
    }

    pub fn require_storage_for(&self, key: &Key, more: usize) -> Result<(), ServiceError> {
        let sandboxes = self.sandboxes.borrow();
        let paused = sandboxes
            .values()
            .filter(|each| each.owner == key.name && each.is_paused());
        let most = key.settings.stored.unwrap_or(STORED);
        if more > 0 && paused.count() + self.templates.count(&key.name) + more > most as usize {
            return Err(Fault::Full.because(format!(
                "the key has reached its limit of {most} paused sandboxes, snapshots and builds"
            )));
        }
        Ok(())
    }
}
