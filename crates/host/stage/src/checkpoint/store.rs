//! The content of files, shared by all checkpoints. Each object is named after its SHA-256.
//!
//! Nothing is flushed when it is stored, so an object is checked when it is read.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cofferdam_files::paths_in;
use cofferdam_files::tree::remove_tree;
use cofferdam_files::{digest, private_directory, write_whole};

use super::listing;

const BLOCK_BYTES: u64 = 4096;
/// This much of the disk is left free, or a tenth of a small one.
const RESERVE_BYTES: u64 = 256 << 20;
/// A kill loses the count of no more than this.
const UNCOUNTED_BYTES: u64 = 16 << 20;

pub fn root(state: &Path) -> PathBuf {
    state.join("checkpoints-1")
}

fn object(root: &Path, name: &str) -> PathBuf {
    root.join("objects").join(&name[..2]).join(&name[2..])
}

pub fn read(root: &Path, name: &str) -> io::Result<Vec<u8>> {
    let bytes = fs::read(object(root, name))
        .ok()
        .filter(|bytes| digest(bytes) == name);
    bytes.ok_or_else(|| io::Error::other("its stored copy is gone or damaged"))
}

/// Adds objects. While one exists, none is removed.
pub struct Store {
    root: PathBuf,
    room: u64,
    uncounted: u64,
    /// The bytes that it had no room for.
    pub refused: u64,
    /// All the bytes that it was given, whether or not it had them already.
    pub offered: u64,
    _lock: File,
}

impl Store {
    pub fn open(root: &Path, limit: u64) -> io::Result<Self> {
        let lock = File::open(root)?;
        lock.lock_shared()?;
        // Each line of `size` is a number of bytes that were added.
        let used: u64 = fs::read_to_string(root.join("size"))
            .unwrap_or_default()
            .lines()
            .filter_map(|line| line.parse::<u64>().ok())
            .sum();
        let disk = rustix::fs::statvfs(root)?;
        let free = (disk.f_bavail * disk.f_frsize)
            .saturating_sub(RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 10));
        Ok(Self {
            root: root.into(),
            room: limit.saturating_sub(used).min(free),
            uncounted: 0,
            refused: 0,
            offered: 0,
            _lock: lock,
        })
    }

    /// Its name, unless there is no room for it.
    pub fn add(&mut self, bytes: &[u8]) -> Option<String> {
        let (name, size) = (
            digest(bytes),
            (bytes.len() as u64).next_multiple_of(BLOCK_BYTES),
        );
        self.offered += size;
        let path = object(&self.root, &name);
        if path
            .metadata()
            .is_ok_and(|file| file.len() == bytes.len() as u64)
        {
            return Some(name);
        } else if size > self.room || write_whole(&path, |file| file.write_all(bytes)).is_err() {
            self.refused += size;
            return None;
        }
        (self.room, self.uncounted) = (self.room - size, self.uncounted + size);
        if self.uncounted > UNCOUNTED_BYTES {
            self.count();
        }
        Some(name)
    }

    fn count(&mut self) {
        let line = format!("{}\n", std::mem::take(&mut self.uncounted));
        // If this fails, the next sweep counts afresh.
        _ = File::options()
            .append(true)
            .create(true)
            .open(self.root.join("size"))
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.uncounted > 0 {
            self.count();
        }
    }
}

/// Removes the objects that nothing needs. Checkpoints and indexes go too, the oldest first, until
/// the rest fit in `target` bytes; but not one that is in use, nor those in `spared`.
pub fn sweep(root: &Path, target: u64, spared: &[PathBuf]) -> io::Result<()> {
    let lock = File::open(private_directory(root)?)?;
    lock.lock()?;
    let is_busy = |holder: &PathBuf| {
        spared.contains(holder) || File::open(holder).is_ok_and(|file| file.try_lock().is_err())
    };
    let mut holders: Vec<PathBuf> = paths_in(root.join("runs"))
        .chain(paths_in(root.join("indexes")))
        .collect();
    holders.sort_by_cached_key(|holder| {
        std::cmp::Reverse((
            is_busy(holder),
            holder.metadata().and_then(|file| file.modified()).ok(),
        ))
    });

    let (mut needed, mut used) = (HashSet::new(), 0);
    for holder in holders {
        let files = paths_in(&holder)
            .chain([holder.clone()])
            .filter(|path| path.extension().is_some_and(|ending| ending == "listing"));
        // One that is damaged can restore nothing.
        let entries = files.flat_map(|file| listing::read(&file).unwrap_or_default().into_values());
        let mut own: Vec<_> = entries
            .filter_map(|entry| Some((object(root, entry.object()?), entry.stamp.size)))
            .filter(|(path, _)| !needed.contains(path))
            .collect();
        own.sort();
        own.dedup();
        let size: u64 = own
            .iter()
            .map(|(_, size)| size.next_multiple_of(BLOCK_BYTES))
            .sum();
        if size > 0 && used + size > target && !is_busy(&holder) {
            remove_tree(&holder);
            continue;
        }
        used += size;
        needed.extend(own.into_iter().map(|(path, _)| path));
    }
    let objects = paths_in(root.join("objects")).flat_map(paths_in);
    objects
        .filter(|path| !needed.contains(path))
        .try_for_each(fs::remove_file)?;
    write_whole(&root.join("size"), |file| writeln!(file, "{used}"))
}
