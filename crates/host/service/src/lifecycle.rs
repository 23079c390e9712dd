//! Creating a sandbox, changing it, and ending it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use cofferdam_policy::ClientRules;
use cofferdam_protocol::daemon::DaemonCommand;
use cofferdam_protocol::sandbox::SandboxCommand;
use cofferdam_protocol::service::{Create, Egress, OnTimeout, ServiceError, Settings, Size};
use cofferdam_protocol::setup::Step;
use cofferdam_state::runs::{StoredPath, now};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use crate::Server;
use crate::base::Base;
use crate::keys::Key;
use crate::quota::QuotaSlot;
use crate::running::{Launch, Running};
use crate::sandbox::{Record, Sandbox, rules_of};
use crate::store::{PAUSED, random_hex};

/// How long a signal that is sent to every process may take to reach them all.
const SIGNAL_SPREAD: Duration = Duration::from_secs(2);

/// By a key's name and an idempotency key, the sandbox that was made for those.
#[derive(Default)]
pub struct Creations(RefCell<HashMap<(String, String), Creation>>);
type Creation = Rc<Mutex<Weak<Sandbox>>>;

/// A sandbox that is to be made.
pub struct NewSandbox {
    pub base: Rc<Base>,
    /// The id and the name of its template.
    pub template: (String, Option<String>),
    pub timeout: Option<u64>,
    pub size: Size,
    pub settings: Settings,
    pub is_build: bool,
}

impl Server {
    pub async fn create(
        &'static self,
        key: &'static Key,
        create: Create,
    ) -> Result<Rc<Sandbox>, ServiceError> {
        let Create {
            template,
            timeout,
            size,
            settings,
            idempotency_key,
        } = create;
        let creation = idempotency_key.map_or_else(Creation::default, |name| {
            let mut all = self.creations.0.borrow_mut();
            all.retain(|_, each| {
                Rc::strong_count(each) > 1
                    || each.try_lock().is_ok_and(|made| made.strong_count() > 0)
            });
            all.entry((key.name.clone(), cofferdam_files::digest(name.as_bytes())))
                .or_default()
                .clone()
        });
        let mut made = creation.lock().await;
        if let Some(earlier) = made.upgrade().filter(|earlier| self.has(earlier)) {
            return Ok(earlier);
        }
        let (template, base) = self.use_template(key, &template)?;
        let sandbox = self
            .make(
                key,
                NewSandbox {
                    base,
                    template,
                    timeout,
                    size,
                    settings,
                    is_build: false,
                },
            )
            .await?;
        *made = Rc::downgrade(&sandbox);
        Ok(sandbox)
    }

    pub fn has(&self, sandbox: &Sandbox) -> bool {
        self.sandboxes.borrow().contains_key(&sandbox.id)
    }

    pub async fn make(
        &'static self,
        key: &'static Key,
        new: NewSandbox,
    ) -> Result<Rc<Sandbox>, ServiceError> {
        let NewSandbox {
            base,
            template,
            timeout,
            size,
            settings,
            is_build,
        } = new;
        let size = Size {
            processors: size.processors.or(base.record.size.processors),
            memory: size.memory.or(base.record.size.memory),
        };
        let timeout = self.checked_timeout(&base, timeout)?;
        self.check_size(&base, size)?;
        self.check_settings(key, &base, &settings)?;
        let slot = self.take_slot(key)?;

        let is_usual = size
            .memory
            .is_none_or(|memory| Some(memory) == self.limits_of(&base).memory);
        let prepared = is_usual.then(|| self.pool.take(&base)).flatten();
        self.counts.count_start(prepared.is_some());
        let running = match prepared {
            Some(running) => running,
            None => {
                self.launch(Launch {
                    base: &base,
                    earlier: None,
                    memory: size.memory,
                })
                .await?
            }
        };
        let record = Record {
            owner: key.name.clone(),
            base: base.id.clone(),
            template: template.0,
            template_name: template.1,
            audit: StoredPath(running.audit.clone()),
            started: now(),
            ends: now() + timeout * 1000,
            timeout,
            paused: None,
            expires: None,
            size,
            settings,
            access_token: random_hex::<32>().as_str().into(),
            traffic_token: random_hex::<32>().as_str().into(),
        };
        let fields = json!({ "sandbox": running.id, "key": key.name, "template": record.template });
        let sandbox = Rc::new(Sandbox {
            is_build,
            ..Sandbox::new(running.id.clone(), record, base, key.settings.rate)
        });
        self.assign(&sandbox, running, slot).await?;
        self.register(sandbox.clone());
        self.log.info("created", fields);
        Ok(sandbox)
    }

    /// Makes `running` the processes of `sandbox`, once its client's rules hold there.
    pub async fn assign(
        &'static self,
        sandbox: &Rc<Sandbox>,
        running: Running,
        slot: QuotaSlot,
    ) -> Result<(), ServiceError> {
        let Record {
            owner,
            template,
            template_name,
            size,
            settings,
            ..
        } = sandbox.record.borrow().clone();
        let what = if sandbox.is_build {
            "a build of"
        } else {
            "a sandbox of"
        };
        let description = format!(
            "serve: {what} {} for the key {owner}",
            template_name.unwrap_or(template)
        );
        let mut defaults = sandbox.base.record.defaults.clone();
        defaults.environment.extend(settings.environment);
        defaults
            .environment
            .insert("E2B_SANDBOX_ID".into(), sandbox.id.clone());
        let configured = async {
            running
                .supervisor
                .channel
                .send(SandboxCommand::Assign { description })
                .await
                .step("reach the sandbox")?;
            if rules_of(&settings.egress) != ClientRules::default() {
                apply_rules(&running, &settings.egress).await?;
            }
            let processors = size.processors.unwrap_or(u32::MAX);
            running
                .tell_daemon(DaemonCommand::Configure {
                    defaults,
                    processors,
                })
                .await?;
            match sandbox
                .base
                .record
                .start
                .clone()
                .filter(|_| !sandbox.is_build)
            {
                Some(start) => self.run_start_command(&running, start).await,
                None => Ok(()),
            }
        };
        if let Err(error) = configured.await {
            running.stop().await;
            return Err(error);
        }
        let (watched, ended) = (Rc::downgrade(sandbox), running.supervisor.ended.clone());
        sandbox.live.replace(Some((Rc::new(running), slot)));
        spawn_local(async move {
            let why = ended.wait().await;
            let Some(sandbox) = watched.upgrade() else {
                return;
            };
            let _turn = sandbox.turn.lock().await;
            if sandbox
                .running()
                .is_some_and(|running| Rc::ptr_eq(&running.supervisor.ended, &ended))
            {
                self.note_death(&sandbox, why).await;
            }
        });
        Ok(())
    }

    /// Adds it to the server's, and ends or pauses it when its time is up.
    pub fn register(&'static self, sandbox: Rc<Sandbox>) {
        self.sandboxes
            .borrow_mut()
            .insert(sandbox.id.clone(), sandbox.clone());
        let left = |sandbox: &Sandbox| {
            let record = sandbox.record.borrow();
            let deadline = record
                .paused
                .map_or(record.ends, |_| record.expires.unwrap_or(u64::MAX));
            Duration::from_millis(deadline.saturating_sub(now()))
        };
        spawn_local(async move {
            while self.has(&sandbox) {
                // The clock of the wait stands still while the machine sleeps, so it is never long.
                let wait = left(&sandbox).min(Duration::from_secs(60));
                _ = tokio::time::timeout(wait, sandbox.changed.notified()).await;
                let _turn = sandbox.turn.lock().await;
                if self.has(&sandbox)
                    && left(&sandbox).is_zero()
                    && let Err(error) = self.expire(&sandbox).await
                {
                    self.log.warn(
                        "not expired",
                        json!({ "sandbox": sandbox.id, "text": error.message }),
                    );
                    self.stop_processes(&sandbox).await;
                    self.sandboxes.borrow_mut().remove(&sandbox.id);
                }
            }
        });
    }

    async fn expire(&'static self, sandbox: &Rc<Sandbox>) -> Result<(), ServiceError> {
        let on_timeout = sandbox.record.borrow().settings.on_timeout;
        match on_timeout {
            OnTimeout::Pause { keeps_processes } if !sandbox.is_paused() => {
                self.pause(sandbox, keeps_processes, None).await
            }
            _ => self.kill(sandbox, "its time was up").await,
        }
    }

    /// Its processes have ended unasked. If it was ever paused, its files are still there.
    async fn note_death(&'static self, sandbox: &Rc<Sandbox>, why: &str) {
        sandbox.live.take();
        // The signal that stops the server may have reached it first. It is paused with the others.
        if tokio::time::timeout(SIGNAL_SPREAD, self.until_draining())
            .await
            .is_ok()
        {
            return;
        }
        self.log
            .warn("died", json!({ "sandbox": sandbox.id, "text": why }));
        let handled = match sandbox.is_stored.get() {
            true if sandbox.is_paused() => Ok(()),
            true => self.pause(sandbox, false, None).await,
            false => self.kill(sandbox, why).await,
        };
        if let Err(error) = handled {
            self.log.warn(
                "not stored",
                json!({ "sandbox": sandbox.id, "text": error.message }),
            );
        }
    }

    pub async fn stop_processes(&self, sandbox: &Sandbox) {
        if let Some((running, _place)) = sandbox.live.take() {
            running.stop().await;
        }
    }

    /// Returns once none of its processes is left. Hold its turn.
    pub async fn kill(&self, sandbox: &Sandbox, why: &str) -> Result<(), ServiceError> {
        self.store.forget(PAUSED, &sandbox.id)?;
        self.sandboxes.borrow_mut().remove(&sandbox.id);
        sandbox.changed.notify_one();
        self.stop_processes(sandbox).await;
        let directory = self.directory_of(&sandbox.id);
        if directory.exists() {
            self.store.remove_later(directory);
        }
        self.log.info(
            "ended",
            json!({ "sandbox": sandbox.id, "key": sandbox.owner, "text": why }),
        );
        Ok(())
    }

    pub fn set_timeout(&self, sandbox: &Sandbox, seconds: u64) -> Result<(), ServiceError> {
        sandbox.require_running()?;
        let seconds = self.checked_timeout(&sandbox.base, Some(seconds))?;
        Ok(self.update(sandbox, false, |record| {
            (record.ends, record.timeout) = (now() + seconds * 1000, seconds)
        })?)
    }

    pub async fn set_network(&self, sandbox: &Sandbox, egress: Egress) -> Result<(), ServiceError> {
        self.check_egress(&sandbox.base, &egress)?;
        if let Some(running) = sandbox.running() {
            apply_rules(&running, &egress).await?;
        }
        Ok(self.update(sandbox, false, |record| record.settings.egress = egress)?)
    }
}

async fn apply_rules(running: &Running, egress: &Egress) -> Result<(), ServiceError> {
    let (rules, values) = (rules_of(egress), egress.values.clone());
    Ok(running
        .ask_supervisor(|reply_to| SandboxCommand::SetRules {
            rules,
            values,
            reply_to,
        })
        .await??)
}
