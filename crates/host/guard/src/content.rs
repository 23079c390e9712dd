//! Remembering what a protected file held, and setting aside what may not be the user's.

use std::fs::{self, File, Metadata, Permissions};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use cofferdam_files::read_through_no_link;
use cofferdam_files::tree::{self, ShortPath};

/// A larger protected file is still guarded, but cannot be put back.
const MAX_BYTES: u64 = 1 << 20;

const MAX_TREE_ENTRIES: usize = 64;

/// Tells one file from another. Inode numbers alone are used again at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(u64, u64, Option<SystemTime>);

impl From<&Metadata> for Identity {
    fn from(file: &Metadata) -> Self {
        Self(file.dev(), file.ino(), file.created().ok())
    }
}

/// A copy of a regular file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copy {
    bytes: Vec<u8>,
    permissions: Permissions,
}

impl Copy {
    pub fn of(path: &Path) -> Option<Self> {
        Some(Self {
            bytes: read_through_no_link(path, MAX_BYTES).ok()?,
            permissions: tree::status(path).ok()?.permissions(),
        })
    }

    /// Puts it at `path`, as a new file that no worker has ever had a way to.
    pub fn restore(&self, path: &Path) -> io::Result<()> {
        let path = ShortPath::through_no_link(path)?;
        let unfinished = path.with_added_extension(cofferdam_files::unique_name());
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&unfinished)?;
        let written = file
            .write_all(&self.bytes)
            .and_then(|()| file.set_permissions(self.permissions.clone()));
        // The first error is the one to report.
        written
            .and_then(|()| fs::rename(&unfinished, &path))
            .inspect_err(|_| _ = fs::remove_file(&unfinished))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// How many bytes, at least, were written to fill the file at `path`. Zeros can be added without writing.
pub fn least_written(path: &Path) -> u64 {
    let bytes = read_through_no_link(path, MAX_BYTES).unwrap_or_default();
    bytes.iter().filter(|byte| **byte != 0).count() as u64
}

/// Changes whenever the content of `path`, or of anything beneath it, does.
pub fn fingerprint(path: &Path) -> u64 {
    let (mut hasher, mut pending) = (DefaultHasher::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        // A write through a mapping changes no time, so the bytes count too.
        let status = tree::status(&path)
            .ok()
            .map(|file| (file.len(), file.modified().ok(), file.is_dir()));
        (&path, status, read_through_no_link(&path, MAX_BYTES).ok()).hash(&mut hasher);
        if status.is_some_and(|(.., is_directory)| is_directory) {
            pending.extend(
                tree::entries(&path)
                    .into_iter()
                    .flatten()
                    .map(|entry| path.join(entry.file_name())),
            );
        }
    }
    hasher.finish()
}

/// Stands for the names, modes and bytes in a small directory, so that one which a `git switch` has
/// removed and made again is known. A worker cannot learn the key, and so cannot forge a match.
pub fn tree_digest(top: &Path) -> Option<u64> {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let mut pending = vec![top.to_owned()];
    let (mut hasher, mut count) = (KEY.build_hasher(), 0);
    tree::status(top).ok().filter(Metadata::is_dir)?;
    while let Some(path) = pending.pop() {
        let status = tree::status(&path).ok()?;
        (&path, status.mode() & (nix::libc::S_IFMT | 0o111)).hash(&mut hasher);
        if status.is_dir() {
            let mut entries: Vec<_> = tree::entries(&path)
                .ok()?
                .into_iter()
                .map(|entry| path.join(entry.file_name()))
                .collect();
            entries.sort();
            count += entries.len();
            pending.extend(entries);
        } else if status.is_symlink() {
            path.read_link().ok()?.hash(&mut hasher);
        } else {
            read_through_no_link(&path, MAX_BYTES)
                .ok()?
                .hash(&mut hasher);
        }
        if count > MAX_TREE_ENTRIES {
            return None;
        }
    }
    Some(hasher.finish())
}

/// Gives `path` a name that the host takes no commands from, and returns that.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let ending = format!(
        "suspect-{}",
        &cofferdam_files::digest(cofferdam_files::unique_name().as_bytes())[..8]
    );
    let short = ShortPath::through_no_link(path)?;
    fs::rename(&short, short.with_added_extension(&ending))?;
    Ok(path.with_added_extension(ending))
}
