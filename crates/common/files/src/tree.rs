//! Working on a tree that a worker may have made: of any depth, and with links anywhere.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_sys::descriptor::{MAX_PATH_BYTES, handle, handle_beneath};
use nix::dir::{Dir, Entry};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// No walk goes beyond a path of this length, since the paths of a deep tree take memory as the
/// square of its depth.
pub const MAX_WALKED_PATH_BYTES: usize = 32 << 10;

/// The longest name of a directory's entry, with its slash.
const MAX_NAME_BYTES: usize = 256;

const AS_DIRECTORY: OFlag = OFlag::O_DIRECTORY
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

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
/// No link is followed, even one that takes a directory's place meanwhile.
pub fn remove_tree(top: &Path) {
    // What cannot be removed stays, and the caller has no better cure.
    if let Ok(top) = open_up(AT_FDCWD, top) {
        let (mut directories, mut moved) = (remove_files(&top), 0_u64);
        while let Some(name) = directories.pop() {
            if let Ok(directory) = open_up(&top, &name) {
                for child in remove_files(&directory) {
                    moved += 1;
                    let raised = PathBuf::from(format!(".{}-{moved}", std::process::id()));
                    let raise = |_| renameat(&directory, &child, &top, &raised);
                    if open_up(&directory, &child).and_then(raise).is_ok() {
                        directories.push(raised);
                    }
                }
            }
            _ = unlinkat(&top, &name, UnlinkatFlags::RemoveDir);
        }
    }
    _ = fs::remove_dir(top).or_else(|_| fs::remove_file(top));
}

/// Removes all entries of `directory` but its directories, and returns the names of those.
fn remove_files(directory: &OwnedFd) -> Vec<PathBuf> {
    let Ok(entries) = Dir::openat(directory, ".", AS_DIRECTORY, Mode::empty()) else {
        return Vec::new();
    };
    let name = |entry: Entry| PathBuf::from(OsStr::from_bytes(entry.file_name().to_bytes()));
    let names = entries.into_iter().map_while(Result::ok).map(name);
    names
        .filter(|name| name.file_name().is_some())
        .filter(|name| unlinkat(directory, name, UnlinkatFlags::NoRemoveDir) == Err(Errno::EISDIR))
        .collect()
}

/// Opens a directory, and gives its owner every right to it.
fn open_up(parent: impl AsFd, name: &Path) -> nix::Result<OwnedFd> {
    let open = || openat(&parent, name, AS_DIRECTORY, Mode::empty());
    let directory = match open() {
        Err(Errno::EACCES) => {
            fchmodat(&parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
            open()?
        }
        opened => opened?,
    };
    fchmod(&directory, Mode::S_IRWXU).map(|()| directory)
}

/// Whether `descriptor` names a directory.
pub fn is_directory(descriptor: impl AsFd) -> io::Result<bool> {
    Ok(fstat(descriptor)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
}
