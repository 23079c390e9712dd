//! How each file of a tree stood when its run began, in order to notice later changes to it.
//!
//! When the run is over, only the entries that its changes need are kept.
//!
//! The file holds two NUL-terminated fields for each entry: its status as numbers, and its path.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{self, MAX_WALKED_PATH_BYTES};
use cofferdam_policy::path_class::holds_worktrees;
use rustix::fs::FileType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub mode: u32,
    inode: u64,
    size: u64,
    modified: i128,
    /// Zero for a file with several names, since replacing one of them changes this for all.
    changed: i128,
}

impl From<&Metadata> for Status {
    fn from(file: &Metadata) -> Self {
        let time = |seconds: i64, nanoseconds: i64| {
            i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds)
        };
        let changed = if file.nlink() > 1 {
            0
        } else {
            time(file.ctime(), file.ctime_nsec())
        };
        Self {
            mode: file.mode(),
            inode: file.ino(),
            size: file.size(),
            modified: time(file.mtime(), file.mtime_nsec()),
            changed,
        }
    }
}

impl Status {
    pub fn is_directory(self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Directory
    }

    /// Whether `now` is still this file. A directory's entries answer for themselves.
    pub fn is_still(self, now: Self) -> bool {
        match self.is_directory() {
            true => now.is_directory(),
            false => {
                self == Self {
                    changed: if self.changed == 0 { 0 } else { now.changed },
                    ..now
                }
            }
        }
    }

    /// The same, just after a rename, which alters the change time by itself.
    pub fn is_still_but_renamed(self, now: Self) -> bool {
        Self { changed: 0, ..self }.is_still(now)
    }
}

/// By relative path, so that a directory's entries follow it.
pub type Snapshot = BTreeMap<PathBuf, Status>;

/// Notes every entry of `tree` in `file`, and shows each to `visit`, parents first.
pub fn take(tree: &Path, file: &Path, mut visit: impl FnMut(&Path, &Metadata)) -> io::Result<()> {
    let (mut out, mut directories) = (BufWriter::new(File::create(file)?), vec![PathBuf::new()]);
    while let Some(directory) = directories.pop() {
        // What cannot be listed here cannot be changed inside either.
        for entry in tree::entries(&tree.join(&directory)).into_iter().flatten() {
            let Ok(status) = entry.metadata() else {
                continue;
            };
            let path = directory.join(entry.file_name());
            write_entry(&mut out, &path, Status::from(&status))?;
            visit(&path, &status);
            // Where the tree is `.claude` itself, its worktrees are mounted over the overlay.
            let is_beside_overlay =
                directory.as_os_str().is_empty() && holds_worktrees(&tree.join(&path));
            if status.is_dir()
                && !is_beside_overlay
                && tree.as_os_str().len() + path.as_os_str().len() < MAX_WALKED_PATH_BYTES
            {
                directories.push(path);
            }
        }
    }
    out.flush()
}

/// Replaces `file`. Even after a power cut it is either the old one or the new.
pub fn write(snapshot: &Snapshot, file: &Path) -> io::Result<()> {
    let unfinished = file.with_added_extension("new");
    let mut out = BufWriter::new(File::create(&unfinished)?);
    snapshot
        .iter()
        .try_for_each(|(path, status)| write_entry(&mut out, path, *status))?;
    out.into_inner()?.sync_data()?;
    fs::rename(unfinished, file)
}

fn write_entry(out: &mut impl Write, path: &Path, status: Status) -> io::Result<()> {
    let Status {
        mode,
        inode,
        size,
        modified,
        changed,
    } = status;
    write!(out, "{mode} {inode} {size} {modified} {changed}\0")?;
    out.write_all(path.as_os_str().as_bytes())?;
    out.write_all(b"\0")
}

pub fn read(file: &Path) -> io::Result<Snapshot> {
    let bytes = fs::read(file)?;
    let entry = |[status, path]: &[&[u8]; 2]| {
        let mut numbers = str::from_utf8(status).ok()?.split(' ');
        let mut next = || numbers.next()?.parse::<i128>().ok();
        let status = Status {
            mode: next()? as u32,
            inode: next()? as u64,
            size: next()? as u64,
            modified: next()?,
            changed: next()?,
        };
        Some((OsStr::from_bytes(path).into(), status))
    };
    let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
    let (entries, rest) = fields.as_chunks();
    let snapshot = entries
        .iter()
        .map(entry)
        .collect::<Option<_>>()
        .filter(|_| rest == [b""]);
    snapshot.ok_or_else(|| io::Error::other(format!("{} is damaged", file.display())))
}
