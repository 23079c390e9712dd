//! Checkpoints: how files stood before and after a run, so that it can be shown and undone.
//!
//! The state directory's `checkpoints-1` holds `objects`, an index of each tree as it was last seen,
//! and in `runs` a directory for each checkpoint, which is locked while its run goes on. That has its
//! `scope`, the marks of that time, a file `alive` whose time the run keeps fresh, and listings.
//! At first those are of whole trees. When it is finished, `old` and `new` have only what differs.

mod listing;
mod scan;
mod scope;
mod store;
mod undo;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{is_within, private_directory, short_name};
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree, is_named_as_git};
use cofferdam_policy::units::show_size;
use cofferdam_protocol::notice::Warning;
use cofferdam_state::marks::Marks;

pub use self::listing::Skipped;
use self::listing::{Class, Content, Entry, Listing};
use self::scan::Scanner;
pub use self::scope::Scope;
use self::store::Store;
pub use self::undo::{Left, UndoPlan};
use crate::{Change, Kind};

/// After this long, the user is told what takes the time.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// One run's checkpoint.
pub struct Checkpoint {
    id: String,
    state: PathBuf,
    root: PathBuf,
    path: PathBuf,
    scope: Scope,
    _lock: File,
}

/// One path that differs between the start of a run and its end.
#[derive(Clone, Debug)]
pub struct Difference {
    /// Where it is.
    pub path: PathBuf,
    old: Entry,
    new: Entry,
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
            id: id.into(),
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
            id: id.into(),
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
        let entries = ["runs", "indexes"].into_iter().flat_map(|name| {
            store::root(state)
                .join(name)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
        });
        entries.map(|entry| entry.path()).collect()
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

    /// Stores those of `trees` that it does not cover yet. `is_slow` is called once if that takes long.
    pub fn add_trees(
        &mut self,
        scope: Scope,
        trees: &[PathBuf],
        is_slow: &dyn Fn(),
    ) -> io::Result<Vec<Warning>> {
        self.scope.extend(scope);
        let (began, has_told, mut skipped) = (
            Instant::now(),
            Cell::new(false),
            BTreeMap::<Skipped, Vec<String>>::new(),
        );
        let on_read = || {
            if began.elapsed() > QUIET_TIME && !has_told.replace(true) {
                is_slow();
            }
        };
        for tree in trees {
            if is_within(tree, &self.scope.trees) {
                continue;
            }
            let (earlier, now) = self.store_tree(tree, &on_read)?;
            // A large file is named when it is first met, and not in every run.
            let is_news = |path: &OsString, why| {
                why == Skipped::NoRoom
                    || (why == Skipped::TooLarge
                        && earlier.get(path).and_then(Entry::skipped) != Some(why))
            };
            for (path, why) in now.iter().filter_map(|(path, entry)| {
                Some((path, entry.skipped().filter(|why| is_news(path, *why))?))
            }) {
                skipped
                    .entry(why)
                    .or_default()
                    .push(path.to_string_lossy().into());
            }
            self.scope.trees.push(tree.clone());
        }
        self.seal()?;
        let warning = |(why, mut files): (Skipped, Vec<String>)| {
            files.sort();
            let why = match why {
                Skipped::TooLarge => format!(
                    "they are larger than checkpoint.largest_file, which is {}",
                    show_size(self.scope.largest_file)
                ),
                _ => format!(
                    "the disk is full, or checkpoint.store, which is {}",
                    show_size(self.scope.store)
                ),
            };
            Warning::NotStored { files, why }
        };
        Ok(skipped.into_iter().map(warning).collect())
    }

    /// Returns the tree as it was last seen, and as it is.
    fn store_tree(&self, tree: &Path, on_read: &dyn Fn()) -> io::Result<(Listing, Listing)> {
        let (index, own) = (self.index(tree), self.listing(self.scope.trees.len()));
        let scan = || {
            let mut store = Store::open(&self.root, self.scope.store)?;
            // Without an index, or the objects that it names, every file is read.
            let known = listing::read(&index)
                .ok()
                .filter(|_| self.root.join("objects").exists())
                .unwrap_or_default();
            let now = Scanner {
                scope: &self.scope,
                store: Some(&mut store),
                known: &known,
                is_afterwards: false,
                on_read,
            }
            .tree(tree)?;
            listing::write(&now, &own)?;
            if now != known {
                listing::write(&now, &index)?;
            }
            io::Result::Ok((known, now, store.refused))
        };
        let (earlier, now, refused) = scan()?;
        if refused == 0 {
            return Ok((earlier, now));
        }
        // A quarter is left free, so that the next run need not sweep again.
        store::sweep(
            &self.root,
            (self.scope.store / 4 * 3).saturating_sub(refused),
            std::slice::from_ref(&index),
        )?;
        Ok((earlier, scan()?.1))
    }

    /// Stores what `changes`, and edits to git's `configs`, are about to replace. Returns the files that could not be.
    pub fn add_changes(
        &mut self,
        scope: Scope,
        changes: &[Change],
        configs: &[&Path],
    ) -> io::Result<Vec<(PathBuf, Skipped)>> {
        self.scope.extend(scope);
        let depth = |git: &Path| git.components().count();
        let mut paths = BTreeMap::new();
        for change in changes {
            let (path, git_depth) = (
                change.path(),
                change
                    .git_directory()
                    .filter(|git| is_named_as_git(git))
                    .map_or(0, depth),
            );
            let tree = Tree {
                root: &change.staged_tree.lower,
                home: &self.scope.home,
                entry: &|_| None,
            };
            let kind = if change.kind() == Kind::Directory {
                EntryKind::Directory
            } else {
                EntryKind::Other
            };
            if let Some(top) = &change.generated_tree {
                paths.insert(top.to_path_buf(), (Class::default(), true));
            } else if !matches!(tree.classify(&path, kind).0, PathClass::Secret(_)) {
                paths.insert(
                    path,
                    (
                        Class {
                            is_protected: change.is_protected,
                            git_depth,
                        },
                        false,
                    ),
                );
            }
        }
        paths.extend(configs.iter().map(|config| {
            (
                config.to_path_buf(),
                (
                    Class {
                        is_protected: true,
                        git_depth: depth(config) - 1,
                    },
                    false,
                ),
            )
        }));
        let stored = self.add_paths(
            paths
                .iter()
                .map(|(path, (class, is_generated))| (path.clone(), *class, *is_generated)),
        )?;
        let skipped = stored.into_iter().filter_map(|(path, entry)| {
            Some((
                path.into(),
                entry.skipped().filter(|why| *why != Skipped::Generated)?,
            ))
        });
        Ok(skipped.collect())
    }

    /// Covers these paths alone, each with its class and whether it is the top of a generated tree.
    fn add_paths(
        &self,
        paths: impl Iterator<Item = (PathBuf, Class, bool)> + Clone,
    ) -> io::Result<Listing> {
        let scan = || {
            let mut store = Store::open(&self.root, self.scope.store)?;
            let mut scanner = Scanner {
                scope: &self.scope,
                store: Some(&mut store),
                known: &Listing::new(),
                is_afterwards: false,
                on_read: &|| {},
            };
            let mut read = |(path, class, is_generated): (PathBuf, Class, bool)| match scanner
                .path(&path, class)
            {
                entry if is_generated && entry.is_directory() => (
                    path.into(),
                    Entry {
                        content: Content::Skipped(Skipped::Generated),
                        ..entry
                    },
                ),
                entry => (path.into(), entry),
            };
            let now: Listing = paths.clone().map(&mut read).collect();
            listing::write(&now, &self.listing("paths"))?;
            io::Result::Ok((now, store.refused))
        };
        let (mut now, refused) = scan()?;
        if refused > 0 {
            store::sweep(
                &self.root,
                (self.scope.store / 4 * 3).saturating_sub(refused),
                &[],
            )?;
            now = scan()?.0;
        }
        self.seal().map(|()| now)
    }

    /// From here on it counts as a checkpoint.
    fn seal(&self) -> io::Result<()> {
        let touches = |marked: &Path| {
            self.scope.trees.is_empty()
                || self
                    .scope
                    .trees
                    .iter()
                    .any(|tree| tree.starts_with(marked) || marked.starts_with(tree))
        };
        let marks = Marks::within(&self.state).all()?;
        marks
            .iter()
            .filter(|mark| touches(&mark.path))
            .try_for_each(|mark| Marks::within(&self.path).add(mark))?;
        self.note_still_running();
        self.scope.write(&self.path.join("scope"))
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

    /// Removes it.
    pub fn discard(self) {
        // Without this file it is no checkpoint, however much else stays.
        _ = fs::remove_file(self.path.join("scope"));
        remove_tree(&self.path);
    }
}

fn differing<'a>(before: &'a Listing, after: &'a Listing) -> impl Iterator<Item = Difference> + 'a {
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
fn doubt_later_changes(differences: &mut BTreeMap<PathBuf, Difference>, last_seen: i128) {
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
