//! Whose a file is, remembered from run to run by its inode, so that moving it changes nothing.
//!
//! Each record is an empty file in `provenance-1`, named after the owner and the file's identity.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cofferdam_files::{private_directory, tree};

/// What is known of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A run has hidden or protected it, so no later run exempts it.
    User,
    /// It was made during a run. For a regular file, this lapses when the file changes.
    Run,
}

/// The records.
#[derive(Clone, Debug)]
pub struct Provenance(PathBuf);

impl Provenance {
    /// Those in the directory `state`.
    pub fn within(state: &Path) -> Self {
        Self(state.join("provenance-1"))
    }

    /// Whether the file at `path` is recorded as that owner's.
    pub fn is(&self, owner: Owner, path: &Path) -> bool {
        let record = tree::status(path)
            .ok()
            .and_then(|file| self.record(owner, &file));
        record.is_some_and(|record| record.exists())
    }

    /// Records the file at `path`, if there is one.
    pub fn add(&self, owner: Owner, path: &Path) -> io::Result<()> {
        let record = tree::status(path)
            .ok()
            .and_then(|file| self.record(owner, &file));
        if let Some(record) = record.filter(|record| !record.exists()) {
            private_directory(&self.0)?;
            File::create(record)?;
        }
        Ok(())
    }

    /// Inode numbers are used again, so the time of birth is part of the name. The device's number
    /// is not, since it can change at a reboot.
    fn record(&self, owner: Owner, file: &Metadata) -> Option<PathBuf> {
        let born = file
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let name = match owner {
            Owner::User => format!(
                "user-{}-{}",
                file.ino(),
                born.unwrap_or_default().as_nanos()
            ),
            Owner::Run if file.is_dir() => format!("run-{}-{}", file.ino(), born?.as_nanos()),
            Owner::Run => format!("run-{}-{}.{}", file.ino(), file.ctime(), file.ctime_nsec()),
        };
        Some(self.0.join(name))
    }
}
