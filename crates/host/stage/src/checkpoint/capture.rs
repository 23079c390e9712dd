//! Storing files as they stand, before a run or an apply changes them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cofferdam_files::is_within;
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree, is_named_as_git};
use cofferdam_policy::units::show_size;
use cofferdam_protocol::notice::Warning;
use cofferdam_state::marks::Marks;

use super::listing::{self, Class, Content, Entry, Listing, Skipped};
use super::scan::Scanner;
use super::store::{self, Store};
use super::{Checkpoint, Scope};
use crate::{Change, Kind};

/// After this long, the user is told what takes the time.
const QUIET_TIME: Duration = Duration::from_secs(2);

impl Checkpoint {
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
    pub(super) fn add_paths(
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
}
