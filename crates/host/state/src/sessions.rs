//! Conversations that outlast a process. Each is a directory with its labels, and perhaps its history.
//!
//! The file of labels has the format's name, a digest of the rest, and JSON, each on a line.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cofferdam_files::{digest, private_directory, write_whole};
use cofferdam_protocol::conversation::Standing;
use serde::{Deserialize, Serialize};

const FORMAT: &str = "cofferdam session 1";
const LABELS: &str = "labels";
const HISTORY: &str = "history";
/// Has the working directory of the SDK's run that created the session, if one did.
const OWNER: &str = "owner";
const MAX_NAME_BYTES: usize = 128;

/// A client that restarts its server may start the new one just before the old one has ended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// What a session has of the flow rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    /// What the broker last stored.
    pub standing: Standing,
    /// The digest of the last request.
    pub request: String,
}

/// What was in a session when it was opened.
#[derive(Debug, PartialEq)]
pub enum Earlier {
    /// It has just been created.
    Nothing,
    /// Its labels, whole.
    Labels(Labels),
    /// Its labels are missing or damaged.
    Lost,
}

/// A session that no other process can open until this is dropped.
pub struct Session {
    directory: PathBuf,
    _lock: File,
}

impl Session {
    /// Opens the session `name`, or creates it for `owner`.
    pub fn open(state: &Path, name: &str, owner: Option<&Path>) -> io::Result<(Self, Earlier)> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.+@:".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || name.starts_with('.')
            || !name.bytes().all(is_plain)
        {
            return Err(io::Error::other(format!(
                "its name may have up to {MAX_NAME_BYTES} letters, digits and `_-.+@:`, and cannot start with `.`"
            )));
        }
        let sessions = private_directory(&state.join("sessions"))?;
        let directory = sessions.join(name);
        // So that a start which fails early leaves no session without labels.
        let is_new = !directory.try_exists()? && create(&sessions, &directory, owner)?;
        let session = Self {
            _lock: lock(&directory)?,
            directory,
        };
        let earlier = match session.read_labels()? {
            Earlier::Labels(labels) if is_new && labels == Labels::default() => Earlier::Nothing,
            earlier => earlier,
        };
        Ok((session, earlier))
    }

    /// Whether it was created for `owner`.
    pub fn belongs_to(&self, owner: &Path) -> bool {
        let stored = fs::read(self.directory.join(OWNER));
        stored.is_ok_and(|stored| stored == owner.as_os_str().as_encoded_bytes())
    }

    /// From now on it belongs to nobody, so no confined program can open it.
    pub fn disown(&self) -> io::Result<()> {
        match fs::remove_file(self.directory.join(OWNER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn read_labels(&self) -> io::Result<Earlier> {
        let text = fs::read_to_string(self.directory.join(LABELS)).unwrap_or_default();
        let labels = match text.lines().collect::<Vec<_>>()[..] {
            [FORMAT, sum, json] if sum == digest(json.as_bytes()) => {
                serde_json::from_str(json).ok()
            }
            [format, ..] if is_later(format) => {
                return Err(io::Error::other("it is from a later Cofferdam"));
            }
            _ => None,
        };
        Ok(labels.map_or(Earlier::Lost, Earlier::Labels))
    }

    /// Returns once they are on the disk.
    pub fn store_labels(&self, labels: &Labels) -> io::Result<()> {
        store_labels(&self.directory, labels)
    }

    /// Where the agent's history is, or will be.
    pub fn history(&self) -> PathBuf {
        self.directory.join(HISTORY)
    }

    /// Returns once it is on the disk.
    pub fn store_history(&self, history: &[u8]) -> io::Result<()> {
        store(&self.directory, HISTORY, history)
    }
}

fn is_later(format: &str) -> bool {
    let version = format
        .strip_prefix("cofferdam session ")
        .and_then(|version| version.parse::<u32>().ok());
    version.is_some_and(|version| version > 1)
}

/// Says whether it did, and not another process.
fn create(sessions: &Path, directory: &Path, owner: Option<&Path>) -> io::Result<bool> {
    let unfinished = sessions.join(format!(".{}", cofferdam_files::unique_name()));
    let store_owner =
        |owner: &Path| store(&unfinished, OWNER, owner.as_os_str().as_encoded_bytes());
    let created = store_labels(&unfinished, &Labels::default())
        .and_then(|()| owner.map_or(Ok(()), store_owner))
        .and_then(|()| fs::rename(&unfinished, directory));
    cofferdam_files::tree::remove_tree(&unfinished);
    match created {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
        created => created.map(|()| true),
    }
}

fn lock(directory: &Path) -> io::Result<File> {
    let (file, started) = (File::open(directory)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(_) if started.elapsed() > LOCK_TIMEOUT => {
                return Err(io::Error::other("another run is using it"));
            }
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn store_labels(directory: &Path, labels: &Labels) -> io::Result<()> {
    let json = serde_json::to_string(labels)?;
    let text = format!("{FORMAT}\n{}\n{json}\n", digest(json.as_bytes()));
    store(directory, LABELS, text.as_bytes())
}

/// After a power cut, older labels must not come back beside a newer conversation.
fn store(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    write_whole(&directory.join(name), |file| {
        file.write_all(bytes).and_then(|()| file.sync_all())
    })?;
    File::open(directory)?.sync_all()
}
