//! What is remembered of each run besides its audit log: one JSON file in `runs`, named after its id.
//!
//! The file is locked while the run goes on, and replaced when it ends. So one that has no end and
//! is not locked belongs to a run that was killed.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_files::{digest, paths_in, unique_name, write_whole};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// One run, or one `undo` or `changes apply`. Times are in milliseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs)]
pub struct RunRecord {
    version: u32,
    pub id: String,
    pub directory: StoredPath,
    /// As it would be typed after `cofferdam`, but without flags.
    pub command: String,
    pub began: u64,
    pub ended: Option<u64>,
    pub outcome: Option<String>,
    pub exit_code: Option<u8>,
    pub audit: Option<StoredPath>,
    pub stage: Option<String>,
    /// Each path that it staged, after `added`, `changed` or `removed`.
    pub staged: Vec<(String, StoredPath)>,
    /// It is an undo that has left some of this run's changes.
    pub partly_undoes: Option<String>,
    #[serde(skip)]
    pub is_live: bool,
}

/// A path, which is stored as text if it can be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct StoredPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<StoredPath> for Spelling {
    fn from(path: StoredPath) -> Self {
        path.0
            .into_os_string()
            .into_string()
            .map_or_else(|bytes| Self::Bytes(bytes.into_vec()), Self::Text)
    }
}

impl From<Spelling> for StoredPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

/// A name for a new run.
pub fn new_id() -> String {
    digest(format!("{:?} {}", SystemTime::now(), unique_name()).as_bytes())[..8].into()
}

/// In milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

impl RunRecord {
    /// For a run that begins now.
    pub fn new(id: String, directory: &Path, command: String) -> Self {
        Self {
            version: VERSION,
            id,
            directory: StoredPath(directory.into()),
            command,
            began: now(),
            ..Self::default()
        }
    }

    fn path(&self, state: &Path) -> PathBuf {
        state.join("runs").join(format!("{}.json", self.id))
    }

    /// Stores it. It counts as live for as long as the result is kept.
    pub fn store(&self, state: &Path) -> io::Result<Option<File>> {
        let (bytes, lock) = (serde_json::to_vec(self)?, Cell::new(None));
        write_whole(&self.path(state), |file| {
            if self.ended.is_none() {
                file.lock()?;
                lock.set(Some(file.try_clone()?));
            }
            file.write_all(&bytes)
        })?;
        Ok(lock.take())
    }

    /// Stores it as having ended now.
    pub fn finish(
        mut self,
        state: &Path,
        outcome: String,
        exit_code: Option<u8>,
    ) -> io::Result<()> {
        (self.ended, self.outcome, self.exit_code) = (Some(now()), Some(outcome), exit_code);
        self.store(state).map(drop)
    }

    /// Removes it.
    pub fn remove(&self, state: &Path) -> io::Result<()> {
        fs::remove_file(self.path(state))
    }

    /// Every one that this release can read, the newest first.
    pub fn all(state: &Path) -> Vec<Self> {
        let mut all: Vec<Self> = paths_in(state.join("runs"))
            .filter(|path| path.extension().is_some_and(|ending| ending == "json"))
            .filter_map(|path| Self::read(&path))
            .collect();
        all.sort_by_key(|record| std::cmp::Reverse(record.began));
        all
    }

    fn read(path: &Path) -> Option<Self> {
        let is_locked = File::open(path).ok()?.try_lock_shared().is_err();
        let record: Self = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        // The id goes into paths.
        let is_sound =
            record.version == VERSION && path.file_stem().is_some_and(|name| *name == *record.id);
        is_sound.then_some(Self {
            is_live: is_locked && record.ended.is_none(),
            ..record
        })
    }
}
