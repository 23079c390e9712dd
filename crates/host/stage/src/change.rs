//! One staged change, and how it stands against the host's file.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::read_regular;
use cofferdam_files::tree::ShortPath;
use cofferdam_policy::OsPath;
use cofferdam_policy::path_class::is_named_as_git;
use rustix::fs::FileType;

use crate::content::{self, open};
use crate::snapshot::Status;
use crate::staged_tree::StagedTree;

const MAX_REF_BYTES: u64 = 1024;
const MAX_PACKED_REFS_BYTES: u64 = 256 << 20;

/// What a change leaves at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Kind {
    File,
    Link,
    Directory,
}

impl Kind {
    pub(crate) fn of_mode(mode: u32) -> Self {
        match FileType::from_raw_mode(mode) {
            FileType::Directory => Self::Directory,
            FileType::Symlink => Self::Link,
            _ => Self::File,
        }
    }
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
    pub(crate) staged_tree: Rc<StagedTree>,
    pub(crate) relative: PathBuf,
    pub(crate) old: Option<Status>,
    /// With its mode.
    pub(crate) new: Option<(Kind, u32)>,
    /// A directory takes a file's place, or the reverse. That is a removal, and then an addition.
    pub(crate) changes_kind: bool,
    /// It is such a removal, or lies beneath one.
    pub(crate) makes_way: bool,
    /// It is a directory whose entries were not listed.
    pub(crate) is_too_deep: bool,
    /// It comes from a checkpoint, so its mode is one that the host has had.
    pub(crate) is_restored: bool,
    pub(crate) is_protected: bool,
    /// The git directory that it is, or lies in.
    pub(crate) git_directory: Option<Rc<Path>>,
    /// The same for a dependency tree, a build directory or a cache.
    pub(crate) generated_tree: Option<Rc<Path>>,
}

impl Change {
    pub(crate) fn new(
        staged_tree: Rc<StagedTree>,
        relative: PathBuf,
        old: Option<Status>,
        new: Option<(Kind, u32)>,
    ) -> Self {
        Self {
            staged_tree,
            relative,
            old,
            new,
            changes_kind: false,
            makes_way: false,
            is_too_deep: false,
            is_restored: false,
            is_protected: false,
            git_directory: None,
            generated_tree: None,
        }
    }

    /// Where it applies.
    pub fn path(&self) -> PathBuf {
        self.staged_tree.lower.join(&self.relative)
    }

    /// Whether it is one of git's own files.
    pub fn is_gits(&self) -> bool {
        self.git_directory.is_some()
    }

    /// The git directory or generated tree for which one line is enough, unless it is flagged.
    pub fn summed_under(&self) -> Option<&Path> {
        self.git_directory
            .as_deref()
            .filter(|git| is_named_as_git(git))
            .or(self.generated_tree.as_deref())
            .filter(|_| !self.is_protected && self.flag().is_none())
    }

    /// The git directory that it is, or lies in.
    pub fn git_directory(&self) -> Option<&Path> {
        self.git_directory.as_deref()
    }

    /// Its path within its git directory, if it is in one.
    fn in_git(&self) -> Option<PathBuf> {
        Some(
            self.path()
                .strip_prefix(self.git_directory.as_ref()?)
                .ok()?
                .into(),
        )
    }

    /// Whether it is in git's store of objects, or in a submodule's. An object's name stands for its content.
    pub fn is_git_object(&self) -> bool {
        let in_store = |path: &Path| path.starts_with("objects") || path.starts_with("lfs/objects");
        self.in_git().is_some_and(|path| {
            let is_submodules =
                path.starts_with("modules") && !path.iter().any(|name| name == "refs");
            in_store(&path) || (is_submodules && path.iter().any(|name| name == "objects"))
        })
    }

    /// Whether it moves a branch, or otherwise alters what the working tree is compared with.
    pub(crate) fn moves_git_head(&self) -> bool {
        self.is_gits() && !self.is_git_object() && !self.relative.ends_with("index")
    }

    /// What the host's branch or tag is at, if applying this would replace one that has moved since the run began.
    pub fn displaced_ref(&self) -> Option<String> {
        self.in_git()
            .filter(|name| name.starts_with("refs") && self.state() == State::Conflict)?;
        let loose = self
            .target()
            .and_then(|file| read_regular(&file, MAX_REF_BYTES));
        let target = loose.ok().or_else(|| self.packed_target())?;
        Some(String::from_utf8_lossy(&target).trim().into())
    }

    /// Whether it is a lock that a git which was killed has left, and that would stop the host's.
    pub(crate) fn is_git_lock(&self) -> bool {
        self.is_gits()
            && self.old.is_none()
            && self
                .relative
                .extension()
                .is_some_and(|ending| ending == "lock")
    }

    /// Whether git works it out from its other files, so that nothing is lost with it.
    fn is_derived(&self) -> bool {
        self.in_git().is_some_and(|path| {
            path == Path::new("info/refs") || path == Path::new("objects/info/packs")
        })
    }

    /// Whether it removes a branch or a tag that git has since moved into `packed-refs`, where it would live on.
    fn removes_packed_ref(&self) -> bool {
        let Some(packed) = self
            .git_directory
            .as_ref()
            .map(|git| git.join("packed-refs"))
        else {
            return false;
        };
        let is_staged = packed
            .strip_prefix(&self.staged_tree.lower)
            .is_ok_and(|relative| self.staged_tree.upper.join(relative).exists());
        !is_staged && self.packed_target().is_some()
    }

    /// Whether it would hide a branch or a tag that the host may have written and packed since the run began.
    fn shadows_packed_ref(&self) -> bool {
        let Some(packed) = self
            .git_directory
            .as_ref()
            .and_then(|git| git.join("packed-refs").metadata().ok())
        else {
            return false;
        };
        self.staged_tree
            .began()
            .is_ok_and(|began| packed.modified().is_ok_and(|time| time >= began))
            && self.packed_target().is_some()
    }

    /// What `packed-refs` has for it, if it is a branch or a tag.
    fn packed_target(&self) -> Option<Vec<u8>> {
        let name = self.in_git().filter(|name| name.starts_with("refs"))?;
        let packed = self.git_directory.as_ref()?.join("packed-refs");
        let ending = [b" ", name.as_os_str().as_encoded_bytes()].concat();
        let lines = read_regular(&packed, MAX_PACKED_REFS_BYTES).ok()?;
        let mut lines = lines.split(|byte| *byte == b'\n');
        lines
            .find_map(|line| line.strip_suffix(&ending[..]))
            .map(Vec::from)
    }

    /// Whether it is a directory that is in the stage only because something in it is.
    pub(crate) fn is_only_a_parent(&self) -> bool {
        let was_so =
            |old: Status| old.is_directory() && Some(old.mode & 0o777) == self.permissions();
        self.kind() == Kind::Directory && self.old.is_some_and(was_so)
    }

    /// `added`, `changed` or `removed`.
    pub fn verb(&self) -> &'static str {
        match (
            self.new,
            self.old
                .filter(|_| !self.changes_kind && !self.is_only_a_parent()),
        ) {
            (None, _) => "removed",
            (Some(_), None) => "added",
            (Some(_), Some(_)) => "changed",
        }
    }

    /// What is put there, or else what is removed.
    pub fn kind(&self) -> Kind {
        self.new.map_or_else(
            || Kind::of_mode(self.old.map_or(0, |old| old.mode)),
            |(kind, _)| kind,
        )
    }

    /// When what it leaves was last written, in seconds since 1970.
    pub fn modified(&self) -> Option<i64> {
        self.new?;
        Some(self.staged().ok()?.symlink_metadata().ok()?.mtime())
    }

    /// The type and the permissions, before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        let old = self.old.filter(|_| self.verb() != "added");
        [old.map(|old| old.mode), self.new.map(|(_, mode)| mode)].map(|mode| Some(mode? & !0o7000))
    }

    /// Without set-user-ID and the like, which the overlay ignored and the host would not.
    pub(crate) fn permissions(&self) -> Option<u32> {
        self.new.map(|(_, mode)| mode & 0o777)
    }

    /// Why the user should look at it before applying it.
    pub fn flag(&self) -> Option<&'static str> {
        let leaves = |target: PathBuf| {
            // What comes before a later `..` may be a link, so the text does not tell where that leads.
            let mut later = target
                .iter()
                .skip_while(|part| *part == ".." || *part == ".");
            later.any(|part| part == "..")
                || !OsPath::from(self.path().with_file_name("").join(target))
                    .without_dots()
                    .starts_with(&self.staged_tree.lower)
        };
        match self.new? {
            _ if self.is_protected => Some("the host may take commands from it"),
            (Kind::Link, _) => self
                .staged()
                .and_then(|link| link.read_link())
                .is_ok_and(leaves)
                .then_some("it is a link out of the tree"),
            _ => None,
        }
    }

    /// What else the host's file loses by being replaced.
    pub fn side_effects(&self) -> Vec<&'static str> {
        let Some(file) = self
            .on_host()
            .filter(|file| file.is_file() && self.new.is_some())
        else {
            return Vec::new();
        };
        let effects = [
            (
                file.nlink() > 1,
                "its other hard links keep the old content",
            ),
            (file.mode() & 0o6000 != 0, "it loses its set-ID bit"),
            (
                file.uid() != cofferdam_sys::privilege::identity().0,
                "you become its owner",
            ),
        ];
        effects
            .into_iter()
            .filter_map(|(applies, effect)| applies.then_some(effect))
            .collect()
    }

    pub(crate) fn staged(&self) -> io::Result<ShortPath> {
        ShortPath::through_no_link(&self.staged_tree.upper.join(&self.relative))
    }

    /// The host's side of it.
    pub(crate) fn target(&self) -> io::Result<ShortPath> {
        ShortPath::through_no_link(&self.path())
    }

    pub(crate) fn on_host(&self) -> Option<Metadata> {
        self.target()
            .and_then(|target| target.symlink_metadata())
            .ok()
    }

    /// How it stands now.
    pub fn state(&self) -> State {
        let Some(now) = self.on_host().as_ref().map(Status::from) else {
            // Git removes loose objects when it packs them, and directories when they are empty.
            let git_needs_it = self.is_git_object()
                || (self.is_only_a_parent()
                    && self.in_git().is_some_and(|path| path.file_name().is_some()));
            let is_new = self.verb() == "added" && !self.is_only_a_parent();
            return match self.new {
                None if self.removes_packed_ref() => State::Conflict,
                None => State::Done,
                Some(_) if self.shadows_packed_ref() => State::Conflict,
                Some(_) if is_new || git_needs_it => State::Ready,
                Some(_) => State::Conflict,
            };
        };
        let is_untouched = self.old.is_some_and(|old| old.is_still(now));
        match self.new {
            None if self.changes_kind
                && self
                    .old
                    .is_some_and(|old| old.is_directory() != now.is_directory()) =>
            {
                State::Done
            }
            // The run has not set this directory's mode, so the host's stands.
            Some((Kind::Directory, _))
                if self.is_only_a_parent()
                    || (now.is_directory() && self.verb() == "added" && !self.is_too_deep) =>
            {
                State::Done
            }
            Some(_) if self.is_same(now).unwrap_or(false) => State::Done,
            Some((Kind::Directory, _))
                if now.is_directory() && self.old.is_some_and(|old| old.mode != now.mode) =>
            {
                State::Conflict
            }
            _ if is_untouched || self.is_derived() => State::Ready,
            _ => State::Conflict,
        }
    }

    fn is_same(&self, now: Status) -> io::Result<bool> {
        let Some((kind, mode)) = self.new else {
            return Ok(false);
        };
        let plain = |mode: u32| mode & !0o7000;
        match kind {
            _ if plain(now.mode) != plain(mode) => Ok(false),
            Kind::Directory => Ok(!self.is_too_deep),
            Kind::Link => Ok(self.target()?.read_link()? == self.staged()?.read_link()?),
            Kind::File => content::is_same(open(&self.target()?)?, open(&self.staged()?)?),
        }
    }

    /// The content before and after, each to at most `most` bytes. A link's content is its target.
    pub fn contents(&self, most: u64) -> io::Result<[Vec<u8>; 2]> {
        let read = |path: &Path| match path.symlink_metadata() {
            Ok(file) if file.is_symlink() => {
                Ok(path.read_link()?.into_os_string().into_encoded_bytes())
            }
            Ok(file) if file.is_file() => {
                let mut bytes = Vec::new();
                open(path)?
                    .take(most)
                    .read_to_end(&mut bytes)
                    .map(|_| bytes)
            }
            _ => Ok(Vec::new()),
        };
        let old = self
            .target()
            .map_or(Ok(Vec::new()), |target| read(&target))?;
        Ok([
            old,
            if self.new.is_some() {
                read(&self.staged()?)?
            } else {
                Vec::new()
            },
        ])
    }
}
