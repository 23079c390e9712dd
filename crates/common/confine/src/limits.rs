//! Choosing how a worker's limits are enforced, and finding out afterwards which it reached.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cofferdam_ipc::Fd;
use cofferdam_policy::{Limit, Limits};
use cofferdam_protocol::confinement::{Ceilings, Profile};
use cofferdam_protocol::setup::{SetupError, Step};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{SysconfVar, geteuid, sysconf};

use crate::cgroup::{Cgroup, Hierarchy};
use crate::sampler::Sampled;

const PROCESSES: u64 = 4096;

/// The limits of a role that names none. Scratch space is held in memory, so it gets a quarter.
pub fn defaults() -> Limits {
    let number = |name| sysconf(name).ok().flatten().unwrap_or_default() as u64;
    let memory = number(SysconfVar::_PHYS_PAGES) * number(SysconfVar::PAGE_SIZE);
    Limits {
        processes: Some(PROCESSES),
        scratch: Some((memory >> 30).div_ceil(4).max(1) << 30),
        ..Limits::default()
    }
}

/// The limits of one run's workers.
pub struct Limiter {
    /// Unique to this run.
    name: String,
    hierarchy: Option<Hierarchy>,
    created: Cell<u64>,
    /// The user's own soft limit, which programs expect.
    open_files: u64,
}

/// What there is to ask, once a worker has ended.
pub struct Limited {
    cgroup: Option<Cgroup>,
    sampled: Sampled,
    /// The limit for which the sampler killed it.
    broken: Arc<OnceLock<Limit>>,
    scratch_bytes: u64,
    scratch: Option<Fd>,
}

/// The kernel exempts root from RLIMIT_NPROC. For anyone else it is enough, and quicker.
fn needs_cgroup(limits: Limits) -> bool {
    geteuid().is_root() || limits.memory.is_some() || limits.processes.is_some()
}

impl Limiter {
    /// `all` are the limits that its roles name.
    pub fn new(mut all: impl Iterator<Item = Limits>, open_files: u64) -> Self {
        let hierarchy = all.any(needs_cgroup).then(Hierarchy::find).flatten();
        // Without it, the same limits are sampled.
        let hierarchy = hierarchy.and_then(|hierarchy| hierarchy.open().ok());
        Self {
            name: format!("cofferdam-{}", cofferdam_files::unique_name()),
            hierarchy,
            created: Cell::new(0),
            open_files,
        }
    }

    /// A name that is this run's alone.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the paths of this run's cgroups start with.
    pub fn prefixes(&self) -> Vec<PathBuf> {
        self.hierarchy
            .iter()
            .flat_map(|hierarchy| hierarchy.prefixes(&self.name))
            .collect()
    }

    /// Prepares the limits of one worker, and the files by which it joins its cgroup.
    pub fn limit(
        &self,
        asked: Limits,
        profile: Profile,
    ) -> Result<(Limited, Ceilings, Vec<Fd>), SetupError> {
        let limits = asked.or(defaults());
        let scratch = limits.scratch.unwrap_or_default();
        let open_files = profile.runs_programs().then_some(self.open_files);
        let mut ceilings = Ceilings {
            memory: limits.memory,
            processes: limits.processes,
            open_files,
            scratch,
        };
        let mut limited = Limited {
            cgroup: None,
            sampled: Sampled::default(),
            broken: Arc::default(),
            scratch_bytes: scratch,
            scratch: None,
        };
        let is_wanted = needs_cgroup(asked) && (profile.runs_programs() || asked.memory.is_some());
        let Some(hierarchy) = self.hierarchy.as_ref().filter(|_| is_wanted) else {
            if profile.runs_programs() {
                limited.sampled = Sampled {
                    memory: ceilings.memory.take(),
                    processes: asked.processes.filter(|_| geteuid().is_root()),
                    kills_largest: false,
                };
            }
            return Ok((limited, ceilings, Vec::new()));
        };
        let name = format!(
            "{}-{}",
            self.name,
            self.created.replace(self.created.get() + 1)
        );
        let (cgroup, joins) =
            hierarchy.create(&name, limits.memory, limits.processes.unwrap_or(PROCESSES))?;
        (limited.cgroup, ceilings.memory, ceilings.processes) = (Some(cgroup), None, None);
        Ok((limited, ceilings, joins))
    }

    /// Whether the limit on processes is an rlimit, which leaves no record of having been reached.
    pub fn is_silent(&self, limits: Limits) -> bool {
        self.hierarchy.is_none() || !needs_cgroup(limits)
    }
}

impl Limited {
    /// Call this before `worker` begins. `scratch` is its scratch space.
    pub fn watch(&mut self, worker: &OwnedFd, scratch: Option<Fd>) -> Result<(), SetupError> {
        if self.sampled != Sampled::default() {
            let start = || {
                let scratch = scratch.as_ref().map(|scratch| scratch.0.try_clone());
                self.sampled
                    .enforce(worker.try_clone()?, scratch.transpose()?)
            };
            self.broken = start().step("watch the worker's limits")?;
        }
        self.scratch = scratch;
        Ok(())
    }

    /// Has the worker outlast its memory limit, at the cost of its largest program, as under a cgroup.
    pub fn spare_first_process(&mut self) {
        self.sampled.kills_largest = self.sampled.memory.is_some();
    }

    /// Its scratch space.
    pub fn scratch(&self) -> Option<&Fd> {
        self.scratch.as_ref()
    }

    /// The limit that the worker ran into, if it did.
    pub fn reached(&self) -> Option<Limit> {
        let usage = self
            .scratch
            .as_ref()
            .and_then(|scratch| fstatvfs(scratch).ok());
        let is_full = usage.is_some_and(|usage| {
            usage.blocks_available() == 0 || (usage.files() > 0 && usage.files_available() == 0)
        });
        self.cgroup
            .as_ref()
            .and_then(Cgroup::reached)
            .or(self.broken.get().copied())
            .or(is_full.then_some(Limit::Scratch(self.scratch_bytes)))
    }
}
