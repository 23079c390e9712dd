//! Limits on a worker's processes taken together, where the machine lets us have a cgroup.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_ipc::Fd;
use cofferdam_policy::Limit;
use cofferdam_protocol::setup::{SetupError, Step};
use nix::unistd::{AccessFlags, access};

const ROOT: &str = "/sys/fs/cgroup";

/// The directories in which this user may create cgroups.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// 1 or 2.
    pub version: u8,
    memory: PathBuf,
    processes: PathBuf,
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
            });
        }
        // A cgroup that holds processes cannot have limited children, so ours usually become its
        // siblings. That must not lift a memory limit that this process is under.
        let own = own("")?;
        let is_unlimited = read(&own, "memory.max").is_none_or(|most| most.trim() == "max");
        let parent = own
            .parent()
            .filter(|parent| is_unlimited && parent.starts_with(ROOT));
        let delegates = |directory: &&Path| {
            let controllers = read(directory, "cgroup.subtree_control").unwrap_or_default();
            ["memory", "pids"]
                .iter()
                .all(|wanted| controllers.split_whitespace().any(|name| name == *wanted))
                && is_writable(directory)
                && is_writable(&directory.join("cgroup.procs"))
        };
        let directory = [own.as_path()].into_iter().chain(parent).find(delegates)?;
        Some(Self {
            version: 2,
            memory: directory.into(),
            processes: directory.into(),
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
