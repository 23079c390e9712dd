//! What the run's processes have been doing, as far as `/proc` tells.
//!
//! The kernel does not say who changed a file. But it counts what each process writes, so a file
//! that gained more than all the workers wrote in that time is the host's.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use cofferdam_files::paths_in;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};

/// A process that starts or ends in the middle of a sample spoils it.
const MAX_ATTEMPTS: usize = 16;

/// The run's totals at one moment. Those of an ended process pass to its parent.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub taken: Instant,
    /// `None` if they could not be had.
    totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Totals {
    /// To anything, terminals and pipes included.
    written: u64,
    /// To pages that are bound for a disk, and were clean before.
    dirtied: u64,
    /// Stands for the set of processes whose counts cannot be read.
    unreadable: u64,
}

/// A worker's way to a file that does not pass through its mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// It could open the file again, for writing.
    Reference,
    /// It can write now.
    Writable,
}

/// A `/proc` that lists the run's processes and no others.
pub struct Processes(pub Option<OwnedFd>);

impl Sample {
    /// Before any worker exists.
    pub fn at_start() -> Self {
        Self {
            taken: Instant::now(),
            totals: Some(Totals::default()),
        }
    }

    /// Whether the workers may have written anything at all since `earlier`.
    pub fn has_written_since(self, earlier: Self) -> bool {
        self.totals.is_none() || self.totals != earlier.totals
    }

    /// Whether the workers may have filled a new file of `size` bytes in `directory` since `earlier`.
    pub fn could_have_filled(self, earlier: Self, directory: &Path, size: u64) -> bool {
        let Some((now, then)) = self.totals.zip(earlier.totals) else {
            return true;
        };
        let counts_pages = statfs(directory).is_ok_and(|status| {
            [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC]
                .contains(&status.filesystem_type())
        });
        let grown = if counts_pages {
            now.dirtied.checked_sub(then.dirtied)
        } else {
            now.written.checked_sub(then.written)
        };
        now.unreadable != then.unreadable || grown.is_none_or(|grown| grown >= size.max(1))
    }
}

impl Processes {
    fn list(&self) -> Vec<PathBuf> {
        let Some(proc) = &self.0 else {
            return Vec::new();
        };
        let is_process = |path: &PathBuf| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
        };
        paths_in(format!("/proc/self/fd/{}", proc.as_raw_fd()))
            .filter(is_process)
            .collect()
    }

    pub fn sample(&self) -> Sample {
        let taken = Instant::now();
        Sample {
            taken,
            totals: (0..MAX_ATTEMPTS).find_map(|_| self.totals()),
        }
    }

    fn totals(&self) -> Option<Totals> {
        let processes = self.list();
        let (mut totals, mut unreadable) = (Totals::default(), None::<DefaultHasher>);
        for process in &processes {
            // The zygote has the counts of the workers that have ended, and its own, which are no worker's.
            let own = process
                .ends_with("1")
                .then(|| fs::read_to_string(process.join("task/1/io")));
            let own = own.and_then(Result::ok).unwrap_or_default();
            let Ok(counts) = fs::read_to_string(process.join("io")) else {
                process.file_name().hash(unreadable.get_or_insert_default());
                continue;
            };
            if ignores_children(process) {
                return None;
            }
            let count = |name| {
                let number = |text| field(text, name)?.parse::<u64>().ok();
                number(&counts)?.checked_sub(number(&own).unwrap_or_default())
            };
            totals.written += count("wchar:")?;
            totals.dirtied += count("write_bytes:")?;
        }
        totals.unreadable = unreadable.map_or(0, |hasher| hasher.finish());
        (!processes.is_empty() && self.list() == processes).then_some(totals)
    }

    /// Whether any thread may be in the middle of opening a file.
    pub fn is_any_running(&self) -> bool {
        // Process 1 is the zygote, which has only just answered.
        let workers = self
            .list()
            .into_iter()
            .filter(|process| !process.ends_with("1"));
        workers
            .flat_map(|process| paths_in(process.join("task")))
            .any(|thread| {
                let status = fs::read_to_string(thread.join("stat")).unwrap_or_default();
                status
                    .rsplit_once(") ")
                    .is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
            })
    }

    /// The strongest hold that any process has on `path`, or on anything beneath it.
    pub fn hold_on(&self, path: &Path) -> Option<Hold> {
        self.list()
            .iter()
            .filter_map(|process| hold_of(process, path))
            .max()
    }
}

/// The kernel then drops the counts of each child that ends, so no total can be trusted.
fn ignores_children(process: &Path) -> bool {
    let status = fs::read_to_string(process.join("status")).unwrap_or_default();
    let ignored = field(&status, "SigIgn:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (nix::libc::SIGCHLD - 1)) != 0)
}

fn hold_of(process: &Path, path: &Path) -> Option<Hold> {
    let is_unmasked = |link: &PathBuf| {
        link.read_link()
            .is_ok_and(|target| target.starts_with(path))
            && statvfs(link).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY))
    };
    let strength = |link: PathBuf| {
        let details = fs::read_to_string(process.join("fdinfo").join(link.file_name()?)).ok()?;
        let flags = i32::from_str_radix(field(&details, "flags:")?, 8).ok()?;
        (flags & nix::libc::O_ACCMODE != nix::libc::O_RDONLY).then_some(Hold::Writable)
    };
    let links = paths_in(process.join("fd"))
        .chain([process.join("cwd")])
        .filter(is_unmasked);
    let by_descriptor = links
        .map(|link| strength(link).unwrap_or(Hold::Reference))
        .max();

    let maps = fs::read(process.join("maps")).unwrap_or_default();
    let is_mapped = String::from_utf8_lossy(&maps).lines().any(|line| {
        line.contains(" rw-s ")
            && line
                .find('/')
                .is_some_and(|start| Path::new(&line[start..]).starts_with(path))
    });
    by_descriptor.max(is_mapped.then_some(Hold::Writable))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}
