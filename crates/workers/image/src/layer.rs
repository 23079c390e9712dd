//! Applying one layer, which is a tar archive, to a tree.
//!
//! Every file becomes the user's own. Set-id bits and extended attributes are dropped, and the owner
//! can read each file and change each directory, as root could in a container.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use crate::{Budget, about, refusal};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const MAX_DEPTH: usize = 256;
/// Tools that make a Debian system put these in `/dev`. They are left out, since a worker has its own.
const USUAL_DEVICES: [(&str, u32, u32); 8] = [
    ("console", 5, 1),
    ("full", 1, 7),
    ("null", 1, 3),
    ("ptmx", 5, 2),
    ("random", 1, 8),
    ("tty", 5, 0),
    ("urandom", 1, 9),
    ("zero", 1, 5),
];

struct Layer<'a> {
    root: &'a OwnedFd,
    budget: &'a Budget,
    /// What this layer has brought, which its own whiteouts leave alone.
    brought: HashSet<PathBuf>,
}

/// Applies `archive` to the directory `root`.
pub fn apply(archive: impl Read, root: &OwnedFd, budget: &Budget) -> io::Result<()> {
    let mut layer = Layer {
        root,
        budget,
        brought: HashSet::new(),
    };
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => error,
            _ => about("it is not a whole tar archive")(error),
        })?;
        let name = PathBuf::from(OsStr::from_bytes(&entry.path_bytes()));
        let shown = cofferdam_protocol::text::shortened(&name.to_string_lossy(), 200).into_owned();
        layer
            .add(&name, &mut entry)
            .map_err(about(format_args!("{shown:?}")))?;
    }
    Ok(())
}

/// `name` from the root, with no `.` in it.
fn checked(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(refusal("a path with `..` could lead out of the image"));
    }
    let parts = name
        .components()
        .filter(|part| matches!(part, Component::Normal(_)));
    match parts.clone().count() {
        ..=MAX_DEPTH => Ok(parts.collect()),
        _ => Err(refusal(format!(
            "it is deeper than the limit of {MAX_DEPTH} directories"
        ))),
    }
}

/// Whether a link in the directory `parent` climbs above the root. An absolute one starts at that root.
fn leads_out(parent: &Path, target: &Path) -> bool {
    let mut parts = target.components();
    let depth = parts.try_fold(parent.components().count(), |depth, part| match part {
        Component::RootDir => Some(0),
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    depth.is_none()
}

impl Layer<'_> {
    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let (path, kind) = (checked(name)?, entry.header().entry_type());
        self.budget.spend_on_entry(entry.size())?;
        let (Some(parent), Some(last)) = (path.parent(), path.file_name()) else {
            return Ok(());
        };
        if kind.is_pax_global_extensions() {
            return Ok(());
        } else if kind.is_character_special() || kind.is_block_special() {
            return refuse_unusual_device(&path, entry.header());
        }
        let directory = self.directory(parent)?;
        self.brought.extend(parent.ancestors().map(PathBuf::from));
        if last.as_bytes() == OPAQUE {
            return self.remove_within(&directory, parent);
        } else if let Some(hidden) = last.as_bytes().strip_prefix(WHITEOUT) {
            if matches!(hidden, b"" | b"." | b"..") {
                return Err(refusal(
                    "a whiteout with `..`, or with no name, could lead out of the image",
                ));
            }
            return self.remove_lower(&directory, parent, OsStr::from_bytes(hidden));
        }
        let is_directory = kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/"));
        if !(is_directory && kind_of(&directory, last)? == Some(FileType::Directory)) {
            remove(&directory, last)?;
        }
        self.brought.insert(path.clone());
        if is_directory {
            fs::mkdirat(&directory, last, Mode::RWXU).or_else(ignoring(Errno::EXIST))?;
            let mode = mode_of(entry)? | Mode::RWXU;
            return Ok(fs::chmodat(&directory, last, mode, AtFlags::empty())?);
        }
        self.create(&directory, parent, last, entry)
    }

    fn create(
        &self,
        directory: &OwnedFd,
        parent: &Path,
        name: &OsStr,
        entry: &mut Entry<impl Read>,
    ) -> io::Result<()> {
        let target = PathBuf::from(OsStr::from_bytes(
            &entry.link_name_bytes().unwrap_or_default(),
        ));
        match entry.header().entry_type() {
            EntryType::Symlink if leads_out(parent, &target) => {
                return Err(refusal("it is a link that leads out of the image"));
            }
            EntryType::Symlink => fs::symlinkat(&target, directory, name)?,
            EntryType::Link => {
                return self
                    .link(&target, directory, name)
                    .map_err(about("a hard link"));
            }
            EntryType::Fifo => fs::mknodat(directory, name, FileType::Fifo, mode_of(entry)?, 0)?,
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(directory, name, flags, Mode::RUSR)?);
                let mut buffered = io::BufReader::with_capacity(128 << 10, &mut *entry);
                if io::copy(&mut buffered, &mut file)? < entry.size() {
                    return Err(refusal("the archive is cut short"));
                }
                fs::fchmod(&file, mode_of(entry)? | Mode::RUSR)?;
            }
        }
        // Python compiles a module again if its time has changed.
        let seconds = entry
            .header()
            .mtime()
            .unwrap_or_default()
            .min(u32::MAX.into());
        let time = Timespec {
            tv_sec: seconds as i64,
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(fs::utimensat(
            directory,
            name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    fn link(&self, target: &Path, directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let target = checked(target)?;
        let (parent, last) = target
            .parent()
            .zip(target.file_name())
            .ok_or(Errno::NOENT)?;
        let linked = self
            .open(parent)
            .and_then(|from| fs::linkat(from, last, directory, name, AtFlags::empty()));
        linked.map_err(|error| match error {
            Errno::NOENT | Errno::XDEV => refusal("it leads out of the image, or to nothing"),
            other => other.into(),
        })
    }

    fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        loop {
            match fs::openat2(
                self.root,
                Path::new(".").join(path),
                flags,
                Mode::empty(),
                ResolveFlags::BENEATH,
            ) {
                // Something was renamed or mounted anywhere on the machine, as a `..` was followed.
                Err(Errno::AGAIN) => {}
                opened => return opened,
            }
        }
    }

    /// Opens it, after creating it and its parents if need be.
    fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let opened = match (self.open(path), path.parent().zip(path.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) => {
                self.budget.spend_on_entry(0)?;
                let (parent, usual) = (self.directory(parent)?, Mode::from(0o755));
                fs::mkdirat(&parent, name, usual)
                    .and_then(|()| fs::chmodat(&parent, name, usual, AtFlags::empty()))?;
                self.open(path)
            }
            (opened, _) => opened,
        };
        opened.map_err(|error| match error {
            Errno::XDEV => {
                refusal("it would be written through a link that leads out of the image")
            }
            other => other.into(),
        })
    }

    /// Removes all that lower layers have put in `directory`, which is at `path`.
    fn remove_within(&self, directory: &OwnedFd, path: &Path) -> io::Result<()> {
        let names = names_in(directory)?;
        names
            .iter()
            .try_for_each(|name| self.remove_lower(directory, path, name.as_os_str()))
    }

    fn remove_lower(&self, directory: &OwnedFd, parent: &Path, name: &OsStr) -> io::Result<()> {
        let path = parent.join(name);
        if !self.brought.contains(&path) {
            remove(directory, name)
        } else if kind_of(directory, name)? == Some(FileType::Directory) {
            self.remove_within(&open_directory(directory, name)?, &path)
        } else {
            Ok(())
        }
    }
}

fn mode_of(entry: &Entry<impl Read>) -> io::Result<Mode> {
    Ok(Mode::from(entry.header().mode()? & 0o1777))
}

fn refuse_unusual_device(path: &Path, header: &tar::Header) -> io::Result<()> {
    let numbers = (header.device_major()?, header.device_minor()?);
    let is_this = |(name, major, minor): &(&str, u32, u32)| {
        path == Path::new("dev").join(name) && numbers == (Some(*major), Some(*minor))
    };
    match header.entry_type().is_character_special() && USUAL_DEVICES.iter().any(is_this) {
        true => Ok(()),
        false => Err(refusal("it is a device, which an image may not have")),
    }
}

fn ignoring(harmless: Errno) -> impl Fn(Errno) -> rustix::io::Result<()> {
    move |error| {
        if error == harmless {
            Ok(())
        } else {
            Err(error)
        }
    }
}

pub(crate) fn open_directory(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, Mode::empty())?)
}

pub(crate) fn names_in(directory: &OwnedFd) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        names.extend((name != b"." && name != b"..").then(|| OsStr::from_bytes(name).into()));
    }
    Ok(names)
}

pub(crate) fn kind_of(directory: &OwnedFd, name: &OsStr) -> io::Result<Option<FileType>> {
    match fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        status => Ok(Some(FileType::from_raw_mode(status?.st_mode))),
    }
}

fn remove(directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(directory, name, AtFlags::empty()).or_else(ignoring(Errno::NOENT)) {
        Err(Errno::ISDIR) => {
            let inner = open_directory(directory, name)?;
            names_in(&inner)?
                .iter()
                .try_for_each(|name| remove(&inner, name.as_os_str()))?;
            Ok(fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?)
        }
        removed => Ok(removed?),
    }
}
