//! Reading files into a listing and the store. No link is followed, even if a worker swaps one in meanwhile.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_files::digest;
use cofferdam_files::tree::ShortPath;
use cofferdam_policy::path_class::{
    DirKind, EntryKind, PathClass, holds_worktrees, is_named_as_git,
};

use super::listing::{Class, Content, Entry, Listing, Skipped, Stamp};
use super::scope::Scope;
use super::store::Store;
use super::unlock::Unlocked;
use crate::content::open;

/// A tree with more cannot have a checkpoint. If a run makes more, the rest of what it added is skipped.
const MAX_ENTRIES: usize = 1_000_000;
/// Well within what the kernel takes, even with the store's own path in front.
const MAX_PATH_BYTES: usize = 3000;
/// A file's times lag the clock by less than this, in nanoseconds, unless they are in whole seconds.
const CLOCK_GRAIN: i128 = 30_000_000;
const SECOND: i128 = 1_000_000_000;

pub struct Scanner<'a> {
    pub scope: &'a Scope,
    /// Without one, content is only hashed.
    pub store: Option<&'a mut Store>,
    /// An earlier listing. A file that has not changed since is not read.
    pub known: &'a Listing,
    /// The run is over, and `known` is from its start. What was skipped then is skipped now, and
    /// nothing else that was there, whatever marks a worker has added or removed.
    pub is_afterwards: bool,
    /// Called for each file that is read.
    pub on_read: &'a dyn Fn(),
}

pub fn nanoseconds(time: SystemTime) -> i128 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as i128
}

impl<'a> Scanner<'a> {
    pub fn tree(&mut self, top: &Path) -> io::Result<Listing> {
        let mut listing = Listing::with_capacity(self.known.len());
        let class = Class {
            is_protected: self.scope.protected.contains(top),
            git_depth: 0,
        };
        let entry = self.path(top, class);
        let mut pending = Vec::from_iter(
            entry
                .is_directory()
                .then(|| (top.to_owned(), None, entry.clone())),
        );
        if entry.exists()
            && !entry.is_directory()
            && !self.is_secret(DirKind::default(), top, EntryKind::Other)
        {
            listing.insert(top.into(), entry);
        }
        let mut unlocked = Unlocked::default();
        while let Some((directory, parent, entry)) = pending.pop() {
            let earlier = self.earlier_directory(&directory);
            if earlier.is_some_and(|earlier| earlier.mode != entry.mode) {
                unlocked.add(&directory, entry.mode);
            }
            let entry = self.directory(&directory, parent, entry, &mut listing, &mut pending);
            listing.insert(directory.into(), entry);
            if listing.len() > MAX_ENTRIES && !self.is_afterwards {
                return Err(io::Error::other(format!(
                    "{} has more than the limit of {MAX_ENTRIES} files",
                    top.display()
                )));
            }
        }
        Ok(listing)
    }

    /// If the run is over, the directory that was at `path` when it began.
    fn earlier_directory(&self, path: &Path) -> Option<&'a Entry> {
        self.known
            .get(path.as_os_str())
            .filter(|entry| self.is_afterwards && entry.is_directory())
    }

    fn is_secret(&self, parent: DirKind, path: &Path, kind: EntryKind) -> bool {
        self.scope.hides(path)
            || matches!(
                parent.classify(path, kind, &self.scope.home),
                PathClass::Secret(_)
            )
    }

    /// Lists its files, leaves its directories in `pending`, and returns its own entry.
    fn directory(
        &mut self,
        path: &Path,
        parent: Option<DirKind>,
        mut own: Entry,
        listing: &mut Listing,
        pending: &mut Vec<(PathBuf, Option<DirKind>, Entry)>,
    ) -> Entry {
        let earlier = self.earlier_directory(path);
        let skipped = |why| Entry {
            content: Content::Skipped(why),
            ..own.clone()
        };
        if let Some(why) = earlier.and_then(Entry::skipped) {
            return skipped(why);
        } else if earlier.is_none() && listing.len() > MAX_ENTRIES {
            return skipped(Skipped::NoRoom);
        }
        let Some((held, entries)) = list(path) else {
            return if earlier.is_some() {
                own
            } else {
                skipped(Skipped::Unreadable)
            };
        };
        let find = |name: &str| {
            Some(
                entries[entries
                    .binary_search_by(|(other, _)| (**other).cmp(name.as_ref()))
                    .ok()?]
                .1
                .file_type()
                .into(),
            )
        };
        let kind = DirKind::of(parent, path, find);
        if kind.is_generated() && earlier.is_none() && !parent.is_some_and(DirKind::is_generated) {
            return skipped(Skipped::Generated);
        }
        if kind.is_git() && is_named_as_git(path) && own.class.git_depth == 0 {
            own.class.git_depth = path.components().count();
        }
        for (name, status) in &entries {
            let (inner, inner_kind) = (path.join(name), status.file_type().into());
            if self.is_secret(kind, &inner, inner_kind) {
                continue;
            }
            let is_protected = (own.class.is_protected && !holds_worktrees(&inner))
                || kind.classify(&inner, inner_kind, &self.scope.home) == PathClass::Protected
                || self.scope.protected.contains(&inner);
            match self.entry(
                &inner,
                &held.with_file_name(name),
                status,
                Class {
                    is_protected,
                    ..own.class
                },
            ) {
                entry if entry.is_directory() => pending.push((inner, Some(kind), entry)),
                entry if entry.exists() => drop(listing.insert(inner.into(), entry)),
                _ => {}
            }
        }
        own
    }

    /// One path by itself.
    pub fn path(&mut self, path: &Path, class: Class) -> Entry {
        match ShortPath::through_no_link(path).and_then(|held| Ok((held.symlink_metadata()?, held)))
        {
            Ok((status, held)) => self.entry(path, &held, &status, class),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Entry {
                content: Content::Skipped(Skipped::Unreadable),
                class,
                ..Entry::default()
            },
            Err(_) => Entry {
                class,
                ..Entry::default()
            },
        }
    }

    /// `held` leads to `path` through a directory that is open.
    fn entry(&mut self, path: &Path, held: &Path, status: &Metadata, class: Class) -> Entry {
        let (stamp, mode) = (Stamp::from(status), status.mode());
        if status.is_dir() {
            // Only its time of change matters, and only after a kill.
            let mut stamp = Stamp::default();
            stamp.changed = Stamp::from(status).changed;
            return Entry {
                content: Content::Directory,
                mode,
                stamp,
                class,
                ..Entry::default()
            };
        } else if !status.is_file() && !status.is_symlink() {
            return Entry {
                class,
                ..Entry::default()
            };
        }
        let is_current = |known: &&Entry| {
            known.stamp == stamp
                && known.mode == mode
                && !known.is_recent
                && (known.object().is_some() || self.is_afterwards)
        };
        if let Some(known) = self.known.get(path.as_os_str()).filter(is_current) {
            return Entry {
                class,
                ..known.clone()
            };
        }
        let grain = if stamp.changed % SECOND == 0 {
            2 * SECOND
        } else {
            CLOCK_GRAIN
        };
        let is_recent = stamp.changed + grain > nanoseconds(SystemTime::now());
        Entry {
            content: self.content(held, status).unwrap_or_else(Content::Skipped),
            mode,
            stamp,
            class,
            is_recent,
            is_doubtful: false,
        }
    }

    fn content(&mut self, held: &Path, status: &Metadata) -> Result<Content, Skipped> {
        let largest = self.scope.largest_file;
        let read = || match status.is_symlink() {
            true => Ok(held.read_link()?.into_os_string().into_vec()),
            false => {
                let mut bytes = Vec::with_capacity(status.len() as usize);
                open(held)?
                    .take(largest + 1)
                    .read_to_end(&mut bytes)
                    .map(|_| bytes)
            }
        };
        if status.len() > largest {
            return Err(Skipped::TooLarge);
        } else if self
            .store
            .as_ref()
            .is_some_and(|store| store.offered / 2 > self.scope.store)
        {
            // Or a worker's sparse files or hard links could keep this reading for hours.
            return Err(Skipped::NoRoom);
        }
        (self.on_read)();
        let bytes = read().map_err(|_: io::Error| Skipped::Unreadable)?;
        let name = match &mut self.store {
            _ if bytes.len() as u64 > largest => return Err(Skipped::TooLarge),
            Some(store) => store.add(&bytes).ok_or(Skipped::NoRoom)?,
            None => digest(&bytes),
        };
        Ok(if status.is_symlink() {
            Content::Link(name)
        } else {
            Content::File(name)
        })
    }
}

/// A way to the entries of `directory`, and each one's name and status, in order.
fn list(directory: &Path) -> Option<(ShortPath, Vec<(OsString, Metadata)>)> {
    let held = ShortPath::through_no_link(&directory.join("entry"))
        .ok()
        .filter(|_| directory.as_os_str().len() < MAX_PATH_BYTES)?;
    let mut entries = Vec::new();
    for entry in held.with_file_name("").read_dir().ok()? {
        let entry = entry.ok()?;
        match entry.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            status => entries.push((entry.file_name(), status.ok()?)),
        }
    }
    entries.sort_by(|(one, _), (other, _)| one.cmp(other));
    Some((held, entries))
}
