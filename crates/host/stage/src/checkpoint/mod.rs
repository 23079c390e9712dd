//! Checkpoints: how files stood before and after a run, so that it can be shown and undone.
//!
//! The state directory's `checkpoints-1` holds `objects`, an index of each tree as it was last seen,
//! and in `runs` a directory for each checkpoint, which is locked while its run goes on. That has its
//! `scope`, the marks of that time, a file `alive` whose time the run keeps fresh, and listings.
//! At first those are of whole trees. When it is finished, `old` and `new` have only what differs.

mod capture;
mod difference;
mod listing;
mod scan;
mod scope;
mod store;
mod undo;
mod unlock;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{is_within, private_directory, short_name};

pub use self::difference::Difference;
use self::difference::{differing, doubt_later_changes};
use self::listing::Entry;
pub use self::listing::Skipped;
use self::scan::Scanner;
pub use self::scope::Scope;
use self::store::Store;
pub use self::undo::{Left, UndoPlan};
use crate::Kind;

/// One run's checkpoint.
pub struct Checkpoint {
    state: PathBuf,
    root: PathBuf,
    path: PathBuf,
    scope: Scope,
    _lock: File,
}

impl Skipped {
    /// In words, after "since".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Generated => "dependency trees, build directories and caches are not stored",
            Self::TooLarge => "very large files are not stored",
            Self::NoRoom => "the store of checkpoints, or its disk, was full",
            Self::Unreadable => "it could not be read",
        }
    }
}

impl Checkpoint {
    /// A new one, which covers nothing yet.
    pub fn create(state: &Path, id: &str) -> io::Result<Self> {
        let root = private_directory(&store::root(state))?;
        // A sweep must not take it for abandoned before it is locked.
        let _no_sweep = Store::open(&root, 0)?;
        let path = private_directory(&root.join("runs").join(id))?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self {
            state: state.into(),
            root,
            path,
            scope: Scope::default(),
            _lock: lock,
        })
    }

    /// That of the run `id`, if it has one. A killed run's is finished first.
    pub fn open(state: &Path, id: &str) -> io::Result<Option<Self>> {
        let Ok(root) = store::root(state).canonicalize() else {
            return Ok(None);
        };
        let path = root.join("runs").join(id);
        if !path.join("scope").exists() {
            return Ok(None);
        }
        let lock = File::open(&path)?;
        lock.try_lock()
            .map_err(|_| io::Error::other("its run is still going, or it is being undone"))?;
        let mut checkpoint = Self {
            state: state.into(),
            scope: Scope::read(&path.join("scope"))?,
            root,
            path,
            _lock: lock,
        };
        if !checkpoint.listing("new").exists() {
            let last_seen = checkpoint
                .path
                .join("alive")
                .metadata()
                .and_then(|file| file.modified());
            checkpoint.finish_at(
                last_seen.unwrap_or(SystemTime::UNIX_EPOCH).into(),
                &BTreeSet::new(),
            )?;
        }
        Ok(Some(checkpoint))
    }

    /// Whether the run `id` has one.
    pub fn exists(state: &Path, id: &str) -> bool {
        store::root(state)
            .join("runs")
            .join(id)
            .join("scope")
            .exists()
    }

    /// The directory of each checkpoint, and the file of each index.
    pub fn all_paths(state: &Path) -> Vec<PathBuf> {
        let places = ["runs", "indexes"].map(|name| store::root(state).join(name));
        places
            .into_iter()
            .flat_map(cofferdam_files::paths_in)
            .collect()
    }

    /// Frees the content that only removed checkpoints had.
    pub fn sweep(state: &Path) -> io::Result<()> {
        let root = store::root(state);
        if root.exists() {
            store::sweep(&root, u64::MAX, &[])
        } else {
            Ok(())
        }
    }

    fn listing(&self, name: impl std::fmt::Display) -> PathBuf {
        self.path.join(format!("{name}.listing"))
    }

    fn index(&self, tree: &Path) -> PathBuf {
        self.root
            .join("indexes")
            .join(short_name(tree) + ".listing")
    }

    /// If the run is killed, only what changed before the last call counts as surely its own.
    pub fn note_still_running(&self) {
        // If this fails, more counts as doubtful.
        _ = File::create(self.path.join("alive"))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Notes what has changed, but for the paths in `not_its_own`, and returns how many files that is outside git's own.
    pub fn finish(&mut self, not_its_own: &BTreeSet<PathBuf>) -> io::Result<usize> {
        self.finish_at(None, not_its_own)
    }

    fn finish_at(
        &mut self,
        last_seen: Option<SystemTime>,
        not_its_own: &BTreeSet<PathBuf>,
    ) -> io::Result<usize> {
        let mut store = Store::open(&self.root, self.scope.store)?;
        let mut differences = BTreeMap::new();
        for (number, tree) in self.scope.trees.iter().enumerate() {
            let before = listing::read(&self.listing(number))?;
            let after = Scanner {
                scope: &self.scope,
                store: Some(&mut store),
                known: &before,
                is_afterwards: true,
                on_read: &|| {},
            }
            .tree(tree)?;
            let found = differing(&before, &after)
                .filter(|difference| !is_within(&difference.path, &self.scope.trees[..number]));
            differences.extend(found.map(|difference| (difference.path.clone(), difference)));
            if after != before {
                // Without it, the next run reads these files again.
                _ = listing::write(&after, &self.index(tree));
            }
        }
        if self.listing("paths").exists() {
            let before = listing::read(&self.listing("paths"))?;
            let mut scanner = Scanner {
                scope: &self.scope,
                store: Some(&mut store),
                known: &before,
                is_afterwards: true,
                on_read: &|| {},
            };
            let after = before
                .iter()
                .map(|(path, old)| (path.clone(), scanner.path(path.as_ref(), old.class)))
                .collect();
            differences.extend(
                differing(&before, &after).map(|difference| (difference.path.clone(), difference)),
            );
        }
        differences.retain(|path, _| !path.ancestors().any(|each| not_its_own.contains(each)));
        if let Some(last_seen) = last_seen {
            doubt_later_changes(&mut differences, scan::nanoseconds(last_seen));
        }
        let side = |pick: fn(&Difference) -> &Entry| {
            differences
                .values()
                .map(|each| (each.path.clone().into(), pick(each).clone()))
                .collect()
        };
        listing::write(&side(|each| &each.old), &self.listing("old"))?;
        listing::write(&side(|each| &each.new), &self.listing("new"))?;
        (0..self.scope.trees.len())
            .map(|number| self.listing(number))
            .chain([self.listing("paths")])
            .for_each(|whole| remove_tree(&whole));
        Ok(differences
            .values()
            .filter(|each| each.kind() != Kind::Directory && each.git_directory().is_none())
            .count())
    }

    /// Removes it.
    pub fn discard(self) {
        // Without this file it is no checkpoint, however much else stays.
        _ = fs::remove_file(self.path.join("scope"));
        remove_tree(&self.path);
    }
}
