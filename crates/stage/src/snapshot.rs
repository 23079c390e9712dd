//! How each file of a tree stood when its run began, in order to notice later changes to it.
//!
//! The file holds two NUL-terminated fields for each entry: its status as numbers, and its path.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
        let time =
            |seconds: i64, nanoseconds: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
        let changed = if file.nlink() > 1 { 0 } else { time(file.ctime(), file.ctime_nsec()) };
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
            false => self == Self { changed: if self.changed == 0 { 0 } else { now.changed }, ..now },
        }
    }
}

/// By relative path, so that a directory's entries follow it.
pub type Snapshot = BTreeMap<PathBuf, Status>;

pub fn take(tree: &Path, file: &Path) -> io::Result<()> {
    let (mut out, mut directories) = (BufWriter::new(File::create(file)?), vec![PathBuf::new()]);
    while let Some(directory) = directories.pop() {
        // What cannot be listed here cannot be changed inside either.
        for entry in fs::read_dir(tree.join(&directory)).into_iter().flatten().flatten() {
            let Ok(status) = entry.metadata().map(|file| Status::from(&file)) else { continue };
            let (Status { mode, inode, size, modified, changed }, path) =
                (status, directory.join(entry.file_name()));
            write!(out, "{mode} {inode} {size} {modified} {changed}\0")?;
            out.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())?;
            directories.extend(status.is_directory().then_some(path));
        }
    }
    out.flush()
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
    let snapshot = fields.as_chunks().0.iter().map(entry).collect::<Option<_>>();
    snapshot.ok_or_else(|| io::Error::other(format!("{} is damaged", file.display())))
}
