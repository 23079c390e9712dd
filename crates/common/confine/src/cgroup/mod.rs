//! Limits on a worker's processes taken together, where the machine lets us have a cgroup.

mod delegation;

use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_ipc::Fd;
use cofferdam_policy::Limit;
use cofferdam_protocol::setup::{SetupError, Step};
use nix::unistd::{AccessFlags, access};

use self::delegation::{Leaf, delegated_tree};

const ROOT: &str = "/sys/fs/cgroup";

/// The directories in which this user may create cgroups.
pub struct Hierarchy {
    /// 1 or 2.
    pub version: u8,
    memory: PathBuf,
    processes: PathBuf,
    /// Where this process has moved to, in order to make room.
    _leaf: Option<Leaf>,
}

impl Hierarchy {
    /// Finds a delegated version 2 tree, or version 1 controllers that we may write to.
    pub fn find() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |controller: &str| {
            let mut lines = membership
                .lines()
                .filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (name, path) =
                lines.find(|(names, _)| names.split(',').any(|name| name == controller))?;
            Some(
                Path::new(ROOT)
                    .join(name)
                    .join(path.trim_start_matches('/')),
            )
        };
        if let Some((memory, processes)) = own("memory").zip(own("pids")) {
            return (is_writable(&memory) && is_writable(&processes)).then_some(Self {
                version: 1,
                memory,
                processes,
                _leaf: None,
            });
        }
        let directory = delegated_tree(&own("")?)?;
        Some(Self {
            version: 2,
            memory: directory.clone(),
            processes: directory,
            _leaf: None,
        })
    }

    /// Readies it for [`Self::create`], until it is dropped. Call this before starting any process.
    pub fn open(self) -> io::Result<Self> {
        let leaf = match self.version {
            1 => None,
            _ => Leaf::enter_if_needed(&self.memory)?,
        };
        Ok(Self {
            _leaf: leaf,
            ..self
        })
    }

    /// The paths that cgroups called `name...` start with.
    pub fn prefixes(&self, name: &str) -> Vec<PathBuf> {
        let mut prefixes = vec![self.memory.join(name), self.processes.join(name)];
        prefixes.dedup();
        prefixes
    }

    /// Creates the cgroup `name`, and the files that a process joins it by.
    pub fn create(
        &self,
        name: &str,
        memory: Option<u64>,
        processes: u64,
    ) -> Result<(Cgroup, Vec<Fd>), SetupError> {
        let cgroup = Cgroup {
            memory: memory.map(|bytes| (self.memory.join(name), bytes)),
            processes: (self.processes.join(name), processes),
        };
        let joins = cgroup
            .configure(self.version)
            .step(format_args!("create the cgroup {name}"))?;
        Ok((cgroup, joins))
    }
}

/// One worker's cgroup. Dropping it removes it.
pub struct Cgroup {
    memory: Option<(PathBuf, u64)>,
    processes: (PathBuf, u64),
}

impl Cgroup {
    fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        let memory = self.memory.iter().map(|(directory, _)| directory);
        memory
            .filter(|directory| **directory != self.processes.0)
            .chain([&self.processes.0])
    }

    fn configure(&self, version: u8) -> io::Result<Vec<Fd>> {
        self.directories().try_for_each(fs::create_dir)?;
        // One more, for the worker's process 1.
        fs::write(
            self.processes.0.join("pids.max"),
            (self.processes.1 + 1).min(1 << 22).to_string(),
        )?;
        if let Some((directory, bytes)) = &self.memory {
            let (limit, swap, swap_bytes) = match version {
                1 => (
                    "memory.limit_in_bytes",
                    "memory.memsw.limit_in_bytes",
                    *bytes,
                ),
                _ => ("memory.max", "memory.swap.max", 0),
            };
            fs::write(directory.join(limit), bytes.to_string())?;
            if directory.join(swap).exists() {
                fs::write(directory.join(swap), swap_bytes.to_string())?;
            }
        }
        // Joining as a thread, which a new worker has one of, skips a lock that takes milliseconds.
        let file = if version == 1 {
            "tasks"
        } else {
            "cgroup.procs"
        };
        let open = |directory: &PathBuf| {
            Ok(Fd(fs::File::options()
                .write(true)
                .open(directory.join(file))?
                .into()))
        };
        self.directories().map(open).collect()
    }

    /// The limit that the worker ran into, if it did.
    pub fn reached(&self) -> Option<Limit> {
        let counted = |directory: &Path, file: &str, event: &str| {
            let events = read(directory, file).unwrap_or_default();
            events
                .lines()
                .filter_map(|line| line.split_once(' '))
                .any(|(name, count)| name == event && count != "0")
        };
        let was_killed = |directory| {
            ["memory.events", "memory.oom_control"]
                .iter()
                .any(|file| counted(directory, file, "oom_kill"))
        };
        match &self.memory {
            Some((directory, bytes)) if was_killed(directory) => Some(Limit::Memory(*bytes)),
            _ => counted(&self.processes.0, "pids.events", "max")
                .then_some(Limit::Processes(self.processes.1)),
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.directories()
            .for_each(|directory| _ = fs::remove_dir(directory));
    }
}

fn read(directory: &Path, file: &str) -> Option<String> {
    fs::read_to_string(directory.join(file)).ok()
}

fn is_writable(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}
