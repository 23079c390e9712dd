//! What differs between the start of a run and its end.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use super::Checkpoint;
use super::listing::{self, Entry, Listing, Skipped};
use super::store::{self};
use crate::Kind;

/// One path that differs between the start of a run and its end.
#[derive(Clone, Debug)]
pub struct Difference {
    /// Where it is.
    pub path: PathBuf,
    pub(super) old: Entry,
    pub(super) new: Entry,
}

impl Difference {
    /// `added`, `changed` or `removed`.
    pub fn verb(&self) -> &'static str {
        match (self.old.exists(), self.new.exists()) {
            (false, _) => "added",
            (_, true) => "changed",
            _ => "removed",
        }
    }

    fn latest(&self) -> &Entry {
        if self.new.exists() {
            &self.new
        } else {
            &self.old
        }
    }

    /// What is there afterwards, or else what was removed.
    pub fn kind(&self) -> Kind {
        Kind::of_mode(self.latest().mode)
    }

    /// The type and the permissions, before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        [&self.old, &self.new].map(|entry| entry.exists().then_some(entry.mode))
    }

    /// Whether the host takes commands from it.
    pub fn is_protected(&self) -> bool {
        self.latest().class.is_protected
    }

    /// The git directory that it is, or lies in.
    pub fn git_directory(&self) -> Option<PathBuf> {
        self.latest().class.git_directory(&self.path)
    }

    /// Why one side of it was not stored.
    pub fn skipped(&self) -> Option<Skipped> {
        self.old.skipped().or(self.new.skipped())
    }
}

impl Checkpoint {
    /// In the order of their paths.
    pub fn differences(&self) -> io::Result<Vec<Difference>> {
        let (mut old, new) = (
            listing::read(&self.listing("old"))?,
            listing::read(&self.listing("new"))?,
        );
        let mut all: Vec<_> = new
            .into_iter()
            .filter_map(|(path, new)| {
                Some(Difference {
                    old: old.remove(&path)?,
                    new,
                    path: path.into(),
                })
            })
            .collect();
        all.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(all)
    }

    /// The content before and after, unless one is longer than `most`. A link's content is its target.
    pub fn contents(&self, difference: &Difference, most: u64) -> io::Result<Option<[Vec<u8>; 2]>> {
        let sides = [&difference.old, &difference.new];
        if sides.iter().any(|entry| entry.stamp.size > most) {
            return Ok(None);
        }
        let [old, new] = sides.map(|entry| {
            entry
                .object()
                .map_or(Ok(Vec::new()), |name| store::read(&self.root, name))
        });
        Ok(Some([old?, new?]))
    }
}

pub(super) fn differing<'a>(
    before: &'a Listing,
    after: &'a Listing,
) -> impl Iterator<Item = Difference> + 'a {
    let paths = before
        .keys()
        .chain(after.keys().filter(|path| !before.contains_key(*path)));
    paths.filter_map(|path| {
        let absent = Entry::default();
        let (old, new) = (
            before.get(path).unwrap_or(&absent),
            after.get(path).unwrap_or(&absent),
        );
        (!old.is_like(new)).then(|| Difference {
            path: path.into(),
            old: old.clone(),
            new: new.clone(),
        })
    })
}

/// A file keeps its time when its directory is moved, so a new directory's time counts for all in it.
pub(super) fn doubt_later_changes(
    differences: &mut BTreeMap<PathBuf, Difference>,
    last_seen: i128,
) {
    let mut later_directories = BTreeSet::new();
    for (path, Difference { old, new, .. }) in differences {
        new.is_doubtful = new.exists()
            && (new.stamp.changed > last_seen
                || path
                    .parent()
                    .is_some_and(|parent| later_directories.contains(parent)));
        later_directories.extend((new.is_doubtful && !old.exists()).then_some(&**path));
    }
}
