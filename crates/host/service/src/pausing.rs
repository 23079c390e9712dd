//! Pausing and resuming. A paused sandbox may keep its processes, frozen, while this server runs.
//! Only its files outlast that.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::sandbox::SandboxCommand;
use cofferdam_protocol::service::{Fault, OnTimeout, ServiceError, Size};
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::runs::now;
use serde_json::json;

use crate::Server;
use crate::base::Bases;
use crate::running::Launch;
use crate::sandbox::{Record, Sandbox};
use crate::store::{PAUSED, SANDBOXES};

const MAX_RETENTION_SECONDS: u64 = 100 * 366 * 24 * 3600;
const FROZEN_INTERVAL: Duration = Duration::from_secs(3);
/// The processor time that a frozen sandbox may use, for what its daemon had still to do.
const MAX_FROZEN_MILLISECONDS: u64 = 100;

pub fn check_retention(seconds: u64) -> Result<(), ServiceError> {
    match seconds {
        1..=MAX_RETENTION_SECONDS => Ok(()),
        _ => Err(Fault::Invalid.because(format!(
            "a paused sandbox is kept for 1 to {MAX_RETENTION_SECONDS} seconds"
        ))),
    }
}

impl Record {
    fn mark_as_paused(&mut self, time: u64) {
        self.paused = Some(time);
        self.expires = self.settings.retention.map(|seconds| time + seconds * 1000);
    }
}

impl Server {
    /// It is removed at `expires`, or else after its retention, if it has one. Hold its turn.
    pub async fn pause(
        &self,
        sandbox: &Sandbox,
        keeps_processes: bool,
        expires: Option<u64>,
    ) -> Result<(), ServiceError> {
        // First, since its supervisor removes its files unless it has a record.
        self.update(sandbox, true, |record| {
            record.mark_as_paused(now());
            record.expires = expires.or(record.expires);
        })?;
        let running = sandbox.running().filter(|_| keeps_processes);
        match running {
            Some(running) if running.freeze(true, true).await.is_ok() => {}
            _ => self.stop_processes(sandbox).await,
        }
        self.log.info(
            "paused",
            json!({ "sandbox": sandbox.id, "key": sandbox.owner }),
        );
        Ok(())
    }

    /// A program can arrange to be woken, so a frozen sandbox that goes on running loses its
    /// processes. Never returns.
    pub async fn watch_frozen(&self) {
        // By a sandbox's id and the time of its pause, the processor time that it then had used.
        let mut at_first = HashMap::new();
        loop {
            tokio::time::sleep(FROZEN_INTERVAL).await;
            let sandboxes = Vec::from_iter(self.sandboxes.borrow().values().cloned());
            let earlier = std::mem::take(&mut at_first);
            for sandbox in sandboxes {
                let paused = || sandbox.record.borrow().paused;
                let (Some(time), Some(running)) = (paused(), sandbox.running()) else {
                    continue;
                };
                // It fails if the sandbox has just ended.
                let Ok(usage) = running.ask_supervisor(SandboxCommand::Measure).await else {
                    continue;
                };
                let (pause, used) = ((sandbox.id.clone(), time), usage.processor_milliseconds);
                let first = earlier.get(&pause).copied().unwrap_or(used);
                at_first.insert(pause, first);
                if used > first + MAX_FROZEN_MILLISECONDS
                    && paused() == Some(time)
                    && let Ok(_turn) = sandbox.turn.try_lock()
                {
                    self.log
                        .warn("ran while paused", json!({ "sandbox": sandbox.id }));
                    self.stop_processes(&sandbox).await;
                }
            }
        }
    }

    /// Resumes it if it is paused, and gives it at least `timeout` more seconds. Hold its turn.
    pub async fn connect(
        &'static self,
        sandbox: &Rc<Sandbox>,
        timeout: Option<u64>,
        keeps_processes: bool,
        size: Size,
    ) -> Result<(), ServiceError> {
        let timeout = self.checked_timeout(&sandbox.base, timeout)?;
        let (had, was_paused) = (sandbox.record.borrow().size, sandbox.is_paused());
        let size = Size {
            processors: size.processors.or(had.processors),
            memory: size.memory.or(had.memory),
        };
        let restarts = was_paused && (!keeps_processes || sandbox.running().is_none());
        if self.filled_in(&sandbox.base, size) != self.filled_in(&sandbox.base, had) {
            self.check_size(&sandbox.base, size)?;
            if !restarts {
                return Err(Fault::Invalid.because(
                    "a sandbox's size can change only when it resumes without its processes",
                ));
            }
        }
        if restarts {
            self.restart(sandbox, size).await?;
        } else if let Some(running) = sandbox.running().filter(|_| was_paused) {
            running.freeze(false, false).await?;
        }
        self.update(sandbox, false, |record| {
            let ends = now() + timeout * 1000;
            if was_paused {
                (record.started, record.ends, record.timeout) = (now(), ends, timeout);
            }
            (record.ends, record.paused, record.expires) = (record.ends.max(ends), None, None);
        })?;
        if was_paused {
            self.log.info(
                "resumed",
                json!({ "sandbox": sandbox.id, "key": sandbox.owner }),
            );
        }
        Ok(())
    }

    /// Starts new processes on the files that it has.
    async fn restart(&'static self, sandbox: &Rc<Sandbox>, size: Size) -> Result<(), ServiceError> {
        let key = self
            .keys
            .named(&sandbox.owner)
            .ok_or_else(|| Fault::Unauthorized.because("the sandbox's key has been withdrawn"))?;
        self.stop_processes(sandbox).await;
        let slot = self.take_slot(key)?;
        self.update(sandbox, false, |record| record.size = size)?;
        let audit = sandbox.record.borrow().audit.0.clone();
        let launch = Launch {
            base: &sandbox.base,
            earlier: Some((&sandbox.id, &audit)),
            memory: size.memory,
        };
        let running = self.launch(launch).await?;
        sandbox.disk.forget();
        self.assign(sandbox, running, slot).await
    }

    pub fn set_retention(
        &self,
        sandbox: &Sandbox,
        seconds: Option<u64>,
    ) -> Result<(), ServiceError> {
        seconds.into_iter().try_for_each(check_retention)?;
        Ok(self.update(sandbox, false, |record| {
            record.settings.retention = seconds;
            record
                .paused
                .into_iter()
                .for_each(|time| record.mark_as_paused(time));
        })?)
    }

    /// Ends its processes, as the server stops. Its files are kept for as long as it had to live.
    pub async fn put_away(&self, sandbox: &Sandbox) {
        let _turn = sandbox.turn.lock().await;
        let Record { ends, settings, .. } = sandbox.record.borrow().clone();
        if self.has(sandbox) && !sandbox.is_paused() && !sandbox.is_build {
            let expires = (settings.on_timeout == OnTimeout::Kill).then_some(ends);
            if let Err(error) = self.pause(sandbox, false, expires).await {
                self.log.warn(
                    "not stored",
                    json!({ "sandbox": sandbox.id, "text": error.message }),
                );
            }
        }
        self.stop_processes(sandbox).await;
    }

    /// Also removes the files of the sandboxes that were never paused.
    pub fn load_paused(&'static self, bases: &Bases) -> Result<(), SetupError> {
        let records: BTreeMap<String, Record> = self.store.load(PAUSED)?;
        self.store
            .remove_all_but(SANDBOXES, |id| records.contains_key(id));
        for (id, mut record) in records {
            let lost = || {
                failure(
                    format_args!("open the paused sandbox {id}"),
                    "what it started from is missing",
                )
            };
            let base = bases.get(&record.base).ok_or_else(lost)?.clone();
            // It had been resumed, and its server was killed.
            let was_running = record.paused.is_none();
            if was_running {
                record.mark_as_paused(now());
                self.store.save(PAUSED, &id, &record)?;
            }
            let key = self.keys.named(&record.owner);
            if key.is_none() {
                self.log
                    .warn("no key", json!({ "sandbox": id, "key": record.owner }));
            }
            let rate = key.and_then(|key| key.settings.rate);
            let sandbox = Sandbox::new(id, record, base, rate);
            sandbox.is_stored.set(true);
            self.register(Rc::new(sandbox));
        }
        Ok(())
    }
}
