//! Enforcing limits on all of a worker's processes where there is no cgroup: their use is measured
//! again and again, and the worker is killed once it is over. `RLIMIT_AS` would need no measuring,
//! but Node and Java reserve far more address space than they use.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io};

use cofferdam_policy::Limit;
use cofferdam_protocol::sandbox::Usage;
use cofferdam_sys::{descendants, process};
use nix::libc::makedev;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{Pid, SysconfVar, sysconf};

/// About as fast as a few threads can touch new memory. The next sample comes before that could use up the rest.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_millis(250);

/// Measuring a large worker takes time, of which it gets at most one part in this many.
const COST_FACTOR: u32 = 10;

/// The limits to enforce.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sampled {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    /// Too much memory costs only the largest program, while there is one.
    pub kills_largest: bool,
}

impl Sampled {
    /// Starts a thread that lasts as long as `worker`. The result comes to hold the limit that it broke.
    pub fn enforce(
        self,
        worker: OwnedFd,
        scratch: Option<OwnedFd>,
    ) -> io::Result<Arc<OnceLock<Limit>>> {
        if !descendants::are_listed() {
            return Err(io::Error::other(
                "there is no cgroup to use, and this kernel lacks CONFIG_PROC_CHILDREN",
            ));
        }
        let (id, reached) = (process::id_of(&worker)?, Arc::<OnceLock<Limit>>::default());
        let report = reached.clone();
        std::thread::Builder::new().spawn(move || {
            loop {
                let start = Instant::now();
                let sample = || self.sample(&descendants::with_threads(id), scratch.as_ref());
                // Shares of pages add up to too much if a process ends while they are counted.
                let pause = match sample().or_else(|_| sample()) {
                    Ok(pause) => pause.max(start.elapsed() * COST_FACTOR).min(MAX_INTERVAL),
                    Err(Limit::Memory(_)) if self.kills_largest && kill_largest(id) => MIN_INTERVAL,
                    Err(limit) => {
                        report.get_or_init(|| limit);
                        // It fails only if the worker has ended.
                        return drop(process::kill(&worker));
                    }
                };
                let mut ended = [PollFd::new(worker.as_fd(), PollFlags::POLLIN)];
                let pause = PollTimeout::try_from(pause).unwrap_or(PollTimeout::ZERO);
                if poll(&mut ended, pause) == Ok(1) {
                    return;
                }
            }
        })?;
        Ok(reached)
    }

    /// The time until the next sample is due, or the limit that is broken.
    fn sample(
        self,
        all: &[descendants::Descendant],
        scratch: Option<&OwnedFd>,
    ) -> Result<Duration, Limit> {
        if self.kills_largest && all.len() == 1 {
            return Ok(MAX_INTERVAL);
        }
        // The first is the worker's own process 1.
        let threads = all.iter().skip(1).map(|each| each.threads.len() as u64);
        if let Some(most) = self.processes.filter(|most| threads.sum::<u64>() > *most) {
            return Err(Limit::Processes(most));
        }
        let Some(most) = self.memory else {
            return Ok(MIN_INTERVAL);
        };
        let owners = all.iter().filter(|each| !each.shares_memory_with_parent());
        // A process's first thread may have ended, and then shows no memory.
        let processes = owners.filter_map(|each| each.threads.last());
        let processes: Vec<&Path> = processes.map(AsRef::as_ref).collect();
        let files = MemoryFiles::of(&processes, scratch);
        let total = |measure: &dyn Fn(&Path) -> u64| {
            files.bytes() + processes.iter().map(|each| measure(each)).sum::<u64>()
        };
        // The quick measure counts a shared page for each process that has it.
        let used = match total(&resident_bytes) {
            used if used <= most => used,
            _ => total(&|process| proportional_bytes(process, &files)),
        };
        let room = most.checked_sub(used).ok_or(Limit::Memory(most))?;
        Ok(MIN_INTERVAL.max(Duration::from_millis(room / BYTES_PER_MILLISECOND)))
    }
}

/// Returns false if `first` has no descendant. One that is dying is still the largest, or is gone.
fn kill_largest(first: Pid) -> bool {
    let all = descendants::with_threads(first);
    let programs = all.iter().skip(1).filter_map(|each| each.threads.last());
    let Some(largest) = programs.max_by_key(|thread| resident_bytes(thread)) else {
        return false;
    };
    // The path is /proc/PROCESS/task/THREAD.
    let id = largest
        .iter()
        .nth(2)
        .and_then(|id| id.to_str()?.parse().ok());
    let opened = id.and_then(|id| process::pidfd(Pid::from_raw(id)).ok());
    // Since it was listed, it may have ended and left its id to a stranger.
    let is_listed = |each: &descendants::Descendant| each.threads.contains(largest);
    if let Some(pidfd) = opened.filter(|_| descendants::with_threads(first).iter().any(is_listed)) {
        // It fails only if the program has ended.
        _ = process::kill(pidfd);
    }
    true
}

/// What `first` and its descendants use now, and the processor time of those that have ended too.
pub fn usage(first: Pid) -> Usage {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as u64;
    let mut usage = Usage::default();
    for each in descendants::with_threads(first) {
        let Some(process) = each
            .threads
            .last()
            .and_then(|thread| thread.ancestors().nth(2))
        else {
            continue;
        };
        let status = fs::read(process.join("stat")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let fields = status.rsplit(") ").take(1).flat_map(|rest| rest.split(' '));
        // Its own and its children's, in the program and in the kernel.
        let ticks = fields.skip(11).take(4).flat_map(str::parse::<u64>);
        usage.processor_milliseconds += ticks.sum::<u64>() * 1000 / ticks_per_second;
        usage.memory += resident_bytes(process);
    }
    usage
}

/// Files that are held in memory, whether or not they are mapped.
struct MemoryFiles {
    scratch_device: Option<u64>,
    scratch_bytes: u64,
    /// The size of each open memfd, by its device and inode.
    memfds: HashMap<(u64, u64), u64>,
}

impl MemoryFiles {
    fn of(processes: &[&Path], scratch: Option<&OwnedFd>) -> Self {
        let descriptors = processes
            .iter()
            .filter_map(|process| fs::read_dir(process.join("fd")).ok())
            .flat_map(|listing| listing.flatten().map(|entry| entry.path()));
        let is_memfd = |target: &Path| {
            target
                .as_os_str()
                .as_encoded_bytes()
                .starts_with(b"/memfd:")
        };
        let memfds = descriptors
            .filter(|link| fs::read_link(link).is_ok_and(|target| is_memfd(&target)))
            .filter_map(|link| fs::metadata(link).ok())
            .map(|file| ((file.dev(), file.ino()), file.blocks() * 512));
        let usage = scratch.and_then(|scratch| fstatvfs(scratch).ok());
        Self {
            scratch_device: scratch.and_then(|scratch| Some(fstat(scratch).ok()?.st_dev)),
            scratch_bytes: usage.map_or(0, |usage| {
                (usage.blocks() - usage.blocks_free()) * usage.fragment_size()
            }),
            memfds: memfds.collect(),
        }
    }

    fn bytes(&self) -> u64 {
        self.scratch_bytes + self.memfds.values().sum::<u64>()
    }

    /// Whether `line`, which starts a mapping in `smaps`, is of one of these. Nothing for any other line.
    fn is_mapped_by(&self, line: &str) -> Option<bool> {
        let mut words = line.split_whitespace().skip(3);
        let ((major, minor), inode) = (words.next()?.split_once(':')?, words.next()?);
        let number = |digits| u32::from_str_radix(digits, 16).ok();
        let device = makedev(number(major)?, number(minor)?);
        let file = (device, inode.parse().ok()?);
        Some(Some(device) == self.scratch_device || self.memfds.contains_key(&file))
    }
}

fn resident_bytes(process: &Path) -> u64 {
    // It holds the process's name, which can be any bytes.
    let status = fs::read(process.join("status")).unwrap_or_default();
    sum(
        &String::from_utf8_lossy(&status),
        &["RssAnon:", "RssShmem:", "VmSwap:"],
    )
}

/// The process's share of its pages, without those of `files`, which are counted already.
fn proportional_bytes(process: &Path, files: &MemoryFiles) -> u64 {
    let Ok(summary) = fs::read_to_string(process.join("smaps_rollup")) else {
        return resident_bytes(process);
    };
    let mut shared = sum(&summary, &["Pss_Shmem:"]);
    if shared > 0 && files.bytes() > 0 {
        let mappings = fs::read(process.join("smaps")).unwrap_or_default();
        let mut is_counted = false;
        for line in String::from_utf8_lossy(&mappings).lines() {
            is_counted = files.is_mapped_by(line).unwrap_or(is_counted);
            if is_counted {
                shared = shared.saturating_sub(sum(line, &["Pss:"]));
            }
        }
    }
    shared + sum(&summary, &["Pss_Anon:", "SwapPss:"])
}

/// The sum, in bytes, of the lines `KEY NUMBER kB` that have one of `keys`.
fn sum(text: &str, keys: &[&str]) -> u64 {
    let bytes = |line: &str| {
        let rest = keys.iter().find_map(|key| line.strip_prefix(key))?;
        Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    text.lines().filter_map(bytes).sum()
}
