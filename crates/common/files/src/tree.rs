//! Working on a tree that a worker may have made: of any depth, and with links anywhere.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_sys::descriptor::{MAX_PATH_BYTES, handle, handle_beneath};
use nix::sys::stat::fstat;

/// No walk goes beyond a path of this length, since the paths of a deep tree take memory as the
/// square of its depth.
pub const MAX_WALKED_PATH_BYTES: usize = 32 << 10;

/// The longest name of a directory's entry, with its slash.
const MAX_NAME_BYTES: usize = 256;

/// Another name for a path, which the kernel accepts however long the real one is.
pub struct ShortPath {
    path: PathBuf,
    /// `path` leads through this.
    _directory: Option<OwnedFd>,
}

impl ShortPath {
    /// For reading. A path is left as it is if its entries' paths are short enough too.
    pub fn to(path: &Path) -> io::Result<Self> {
        if path.as_os_str().len() + MAX_NAME_BYTES <= MAX_PATH_BYTES {
            return Ok(Self {
                path: path.into(),
                _directory: None,
            });
        }
        Self::through_no_link(path)
    }

    /// For writing. The directory that holds `path` was reached through no link, and is held open,
    /// so no later rename can lead the write elsewhere.
    pub fn through_no_link(path: &Path) -> io::Result<Self> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        let directory = handle_beneath(handle("/")?, parent)?;
        if !crate::tree::is_directory(&directory)? {
            return Err(ErrorKind::NotADirectory.into());
        }
        let path = Path::new("/proc/self/fd")
            .join(directory.as_raw_fd().to_string())
            .join(name);
        Ok(Self {
            path,
            _directory: Some(directory),
        })
    }
}

impl Deref for ShortPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

/// The status of `path` itself, and not of what it may link to.
pub fn status(path: &Path) -> io::Result<fs::Metadata> {
    ShortPath::to(path)?.symlink_metadata()
}

/// When the file or its name last changed, which nobody can set.
pub fn changed_at(status: &fs::Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32)
}

/// The entries of `directory`. Their own `path` is of no use, so join their names to `directory`.
pub fn entries(directory: &Path) -> io::Result<Vec<fs::DirEntry>> {
    ShortPath::to(directory)?.read_dir()?.collect()
}

/// Removes as much as it can of a tree, even one whose directories deny their owner.
///
/// Each directory's children are first moved up to the top, so depth costs no stack or descriptors.
pub fn remove_tree(top: &Path) {
    // What cannot be removed stays, and the caller has no better cure.
    let mut directories = remove_files(top);
    let mut moved = 0_u64;
    while let Some(directory) = directories.pop() {
        for child in remove_files(&directory) {
            moved += 1;
            let raised = top.join(format!(".{}-{moved}", std::process::id()));
            if open_up(&child)
                .and_then(|()| fs::rename(&child, &raised))
                .is_ok()
            {
                directories.push(raised);
            }
        }
        _ = fs::remove_dir(directory);
    }
    _ = fs::remove_dir(top).or_else(|_| fs::remove_file(top));
}

/// Removes all entries of `directory` but its directories, and returns those.
fn remove_files(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = open_up(directory).and_then(|()| directory.read_dir()) else {
        return Vec::new();
    };
    let paths = entries.flatten().map(|entry| entry.path());
    paths
        .filter(|path| {
            fs::remove_file(path).is_err_and(|error| error.kind() == ErrorKind::IsADirectory)
        })
        .collect()
}

fn open_up(directory: &Path) -> io::Result<()> {
    if !directory.symlink_metadata()?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    fs::set_permissions(directory, Permissions::from_mode(0o700))
}

/// Whether `descriptor` names a directory.
pub fn is_directory(descriptor: impl AsFd) -> io::Result<bool> {
    Ok(fstat(descriptor)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
}
