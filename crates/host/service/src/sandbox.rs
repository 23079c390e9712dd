//! One sandbox, whether it is running or paused.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cofferdam_policy::{ClientRules, Limits, MAIN};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{
    Egress, Fault, SandboxInfo, ServiceError, Settings, Size, State,
};
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::runs::StoredPath;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use crate::Server;
use crate::base::Base;
use crate::disk::DiskUse;
use crate::keys::Key;
use crate::metrics::History;
use crate::quota::{QuotaSlot, RateLimit};
use crate::running::Running;
use crate::store::PAUSED;

/// What is stored of a sandbox, from its first pause on. Times are in milliseconds since 1970.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub owner: String,
    pub base: String,
    pub template: String,
    pub template_name: Option<String>,
    pub audit: StoredPath,
    pub started: u64,
    pub ends: u64,
    /// The seconds that it was last given, which it gets again if a request resumes it.
    pub timeout: u64,
    pub paused: Option<u64>,
    /// When it is removed, if it is paused.
    pub expires: Option<u64>,
    pub size: Size,
    pub settings: Settings,
    pub access_token: SecretValue,
    pub traffic_token: SecretValue,
}

pub struct Sandbox {
    pub id: String,
    pub owner: String,
    pub base: Rc<Base>,
    /// It is a template's build, which no call can name.
    pub is_build: bool,
    pub record: RefCell<Record>,
    pub is_stored: Cell<bool>,
    pub live: RefCell<Option<(Rc<Running>, QuotaSlot)>>,
    /// Held while it is being paused, resumed, copied or killed.
    pub turn: Mutex<()>,
    /// Its deadline has changed, or it has gone.
    pub changed: Notify,
    pub rate: RateLimit,
    pub disk: DiskUse,
    pub history: History,
}

impl Sandbox {
    pub fn new(id: String, record: Record, base: Rc<Base>, rate: Option<u32>) -> Self {
        Self {
            id,
            owner: record.owner.clone(),
            base,
            is_build: false,
            record: RefCell::new(record),
            is_stored: Cell::new(false),
            live: RefCell::default(),
            turn: Mutex::default(),
            changed: Notify::new(),
            rate: RateLimit::per_second(rate),
            disk: DiskUse::default(),
            history: History::default(),
        }
    }

    pub fn is_seen_by(&self, key: &Key) -> bool {
        self.owner == key.name && !self.is_build
    }

    pub fn is_paused(&self) -> bool {
        self.record.borrow().paused.is_some()
    }

    /// Its processes, which may be frozen.
    pub fn running(&self) -> Option<Rc<Running>> {
        self.live
            .borrow()
            .as_ref()
            .map(|(running, _)| running.clone())
    }

    pub fn state(&self) -> State {
        match (self.is_paused(), self.running()) {
            (false, _) => State::Running,
            (true, Some(_)) => State::Frozen,
            (true, None) => State::Stored,
        }
    }

    pub fn require_running(&self) -> Result<Rc<Running>, ServiceError> {
        let running = self.running().filter(|_| !self.is_paused());
        running.ok_or_else(|| {
            Fault::NotFound.because(format!(
                "sandbox {} is paused; connect to it first",
                self.id
            ))
        })
    }
}

/// The rules of `egress`, with its switch for the internet as one of them.
pub fn rules_of(egress: &Egress) -> ClientRules {
    let mut rules = egress.rules.clone();
    rules
        .denied
        .extend((egress.has_internet == Some(false)).then(|| "0.0.0.0/0".into()));
    rules
}

pub fn processors() -> u32 {
    static COUNT: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
    });
    *COUNT
}

impl Server {
    /// Those of the role that `base` has. A role that has gone allows nothing.
    pub fn limits_of(&self, base: &Base) -> Limits {
        self.roles
            .get(&base.record.role)
            .map(|policy| policy.roles[MAIN].limits)
            .unwrap_or_default()
    }

    /// The processors and the memory that `size` comes to.
    pub fn filled_in(&self, base: &Base, size: Size) -> (u32, u64) {
        let memory = size
            .memory
            .or(self.limits_of(base).memory)
            .unwrap_or_default();
        (size.processors.unwrap_or_else(processors), memory)
    }

    pub fn describe(&self, sandbox: &Sandbox) -> SandboxInfo {
        let record = sandbox.record.borrow().clone();
        let (processors, memory) = self.filled_in(&sandbox.base, record.size);
        SandboxInfo {
            id: sandbox.id.clone(),
            template: record.template,
            template_name: record.template_name,
            state: sandbox.state(),
            started: record.started,
            ends: record.paused.unwrap_or(record.ends),
            expires: record.expires,
            processors,
            memory,
            disk: self.limits.disk,
            settings: record.settings,
            access_token: record.access_token,
            traffic_token: record.traffic_token,
        }
    }

    /// Changes its record, on disk too if it is there. With `stores`, it is there from now on.
    pub fn update(
        &self,
        sandbox: &Sandbox,
        stores: bool,
        change: impl FnOnce(&mut Record),
    ) -> Result<(), SetupError> {
        let mut record = sandbox.record.borrow().clone();
        change(&mut record);
        if stores || sandbox.is_stored.get() {
            self.store.save(PAUSED, &sandbox.id, &record)?;
            sandbox.is_stored.set(true);
        }
        sandbox.record.replace(record);
        sandbox.changed.notify_one();
        Ok(())
    }
}
