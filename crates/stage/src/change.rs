//! One staged change, and how it stands against the host's file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use cofferdam_policy::OsPath;
use cofferdam_policy::well_known::{GIT_CONTROLS, is_run_by_host};
use cofferdam_protocol::jail::Overlay;
use cofferdam_sys::descriptor::{handle, handle_beneath};
use rustix::fs::{FileType, Mode, OFlags};

use crate::snapshot::Status;

/// What a change leaves at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Kind {
    File,
    Link,
    Directory,
}

/// How a change stands. It is worked out afresh each time, so applying needs no journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The host's file is as it was when the run began.
    Ready,
    /// The host already has what was staged.
    Done,
    /// The host's file has changed meanwhile.
    Conflict,
}

/// One path that a run added, changed or removed.
#[derive(Clone, Debug)]
pub struct Change {
    pub(crate) overlay: Overlay,
    pub(crate) relative: PathBuf,
    pub(crate) old: Option<Status>,
    /// With its mode.
    pub(crate) new: Option<(Kind, u32)>,
    /// A directory takes a file's place, or the reverse. That is a removal, and then an addition.
    pub(crate) changes_kind: bool,
    /// It is such a removal, or lies beneath one.
    pub(crate) makes_way: bool,
}

/// The host's side of a change, whose directory was reached through no link.
pub(crate) struct Target {
    /// Keeps `path` alive.
    _directory: OwnedFd,
    pub path: PathBuf,
}

impl Change {
    /// Where it applies.
    pub fn path(&self) -> PathBuf {
        self.overlay.lower.join(&self.relative)
    }

    /// The `.git` directory that it lies in, if any.
    pub fn git_directory(&self) -> Option<PathBuf> {
        self.path().ancestors().skip(1).find(|directory| directory.ends_with(".git")).map(Into::into)
    }

    /// `added`, `changed` or `removed`.
    pub fn verb(&self) -> &'static str {
        match (self.new, self.old.filter(|_| !self.changes_kind)) {
            (None, _) => "removed",
            (Some(_), None) => "added",
            (Some(_), Some(_)) => "changed",
        }
    }

    /// What is put there, or else what is removed.
    pub fn kind(&self) -> Kind {
        match (self.new, self.old.map(|old| FileType::from_raw_mode(old.mode))) {
            (Some((kind, _)), _) => kind,
            (None, Some(FileType::Directory)) => Kind::Directory,
            (None, Some(FileType::Symlink)) => Kind::Link,
            (None, _) => Kind::File,
        }
    }

    /// The permissions before and after.
    pub fn modes(&self) -> (Option<u32>, Option<u32>) {
        let old = self.old.filter(|_| self.verb() != "added");
        (old.map(|old| old.mode & 0o777), self.permissions())
    }

    /// Without set-user-ID and the like, which the overlay ignored and the host would not.
    pub(crate) fn permissions(&self) -> Option<u32> {
        self.new.map(|(_, mode)| mode & 0o777)
    }

    /// Why the user should look at it before applying it.
    pub fn flag(&self) -> Option<&'static str> {
        let (path, tree) = (self.path(), &*self.overlay.lower);
        let is_git = |name: Component| name.as_os_str().as_encoded_bytes().ends_with(b".git");
        let mut in_git = path.components().skip_while(|name| !is_git(*name));
        let steers_git = in_git.any(|name| GIT_CONTROLS.iter().any(|control| name.as_os_str() == *control))
            || (path.ends_with(".git") && self.kind() != Kind::Directory);
        let is_obeyed =
            path.ancestors().take_while(|each| *each != tree).any(|each| is_run_by_host(each, tree));
        let leaves = |target: PathBuf| {
            !OsPath::from(path.with_file_name("").join(target)).without_dots().starts_with(tree)
        };
        match self.new {
            None => None,
            Some(_) if steers_git || is_obeyed => Some("the host may take commands from it"),
            Some(_) => self.staged().read_link().is_ok_and(leaves).then_some("it is a link out of the tree"),
        }
    }

    pub(crate) fn staged(&self) -> PathBuf {
        self.overlay.upper.join(&self.relative)
    }

    pub(crate) fn target(&self) -> io::Result<Target> {
        let path = self.path();
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let directory = handle_beneath(handle("/")?, parent)?;
        if FileType::from_raw_mode(rustix::fs::fstat(&directory)?.st_mode) != FileType::Directory {
            return Err(ErrorKind::NotADirectory.into());
        }
        Ok(Target {
            path: Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name),
            _directory: directory,
        })
    }

    /// How it stands now.
    pub fn state(&self) -> State {
        let target = self.target().ok();
        let now = target
            .as_ref()
            .and_then(|target| target.path.symlink_metadata().ok())
            .map(|file| Status::from(&file));
        let is_untouched = self.old.zip(now).is_some_and(|(old, now)| old.is_still(now));
        let is_replaced = self
            .old
            .zip(now)
            .is_some_and(|(old, now)| self.changes_kind && old.is_directory() != now.is_directory());
        match (self.new, now.zip(target)) {
            (None, None) => State::Done,
            (None, Some(_)) if is_replaced => State::Done,
            (Some(_), Some((now, target))) if self.is_same(now, &target.path).unwrap_or(false) => State::Done,
            (Some((Kind::Directory, _)), Some((now, _))) if now.is_directory() => State::Ready,
            (Some(_), None) if self.verb() == "added" => State::Ready,
            _ if is_untouched => State::Ready,
            _ => State::Conflict,
        }
    }

    fn is_same(&self, now: Status, host: &Path) -> io::Result<bool> {
        let Some((kind, mode)) = self.new else { return Ok(false) };
        let plain = |mode: u32| mode & !0o7000;
        match kind {
            _ if plain(now.mode) != plain(mode) => Ok(false),
            Kind::Directory => Ok(true),
            Kind::Link => Ok(host.read_link()? == self.staged().read_link()?),
            Kind::File => has_same_bytes(open(host)?, open(&self.staged())?),
        }
    }

    /// The content before and after, each to at most `most` bytes. A link's content is its target.
    pub fn contents(&self, most: u64) -> io::Result<[Vec<u8>; 2]> {
        let read = |path: &Path| match path.symlink_metadata() {
            Ok(file) if file.is_symlink() => {
                Ok([path.read_link()?.as_os_str().as_encoded_bytes(), b"\n"].concat())
            }
            Ok(file) if file.is_file() => {
                let mut bytes = Vec::new();
                io::Read::read_to_end(&mut io::Read::take(open(path)?, most), &mut bytes).map(|_| bytes)
            }
            _ => Ok(Vec::new()),
        };
        let old = self.target().map_or(Ok(Vec::new()), |target| read(&target.path))?;
        Ok([old, if self.new.is_some() { read(&self.staged())? } else { Vec::new() }])
    }
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn has_same_bytes(one: File, other: File) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (these, those) = (one.fill_buf()?, other.fill_buf()?);
        let length = these.len().min(those.len());
        if length == 0 || these[..length] != those[..length] {
            return Ok(these.is_empty() && those.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
