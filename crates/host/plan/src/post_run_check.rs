//! Noticing, after a run, what the kernel could not prevent: a new or changed file that the host would run.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_files::tree::{self, changed_at};
use cofferdam_files::{is_within, paths_in};
use cofferdam_policy::path_class::holds_worktrees;
use cofferdam_policy::{Access, FileRules, OsPath};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::provenance::Provenance;

use crate::scan::Scanner;
use crate::scan::masks::Masks;
use crate::scan::repository::named_by_config;
use crate::scan::walk::{Directory, Scan, scan_again};

/// Some filesystems keep times only to the second or two.
const CLOCK_GRAIN: Duration = Duration::from_secs(3);

/// What the host would run from the writable grants, as it was when the run began.
#[derive(Debug)]
pub struct PostRunCheck {
    began: SystemTime,
    writable: FileRules,
    directories: HashSet<Directory>,
    known: BTreeSet<PathBuf>,
    /// What could not be listed, and so may hold anything.
    unseen: HashSet<PathBuf>,
    absent_protected: BTreeSet<PathBuf>,
    /// What the host would run, but had no mask because it is not the user's.
    unmasked: BTreeSet<PathBuf>,
    provenance: Provenance,
    user_hooks: Vec<OsPath>,
    layers: Layers,
}

/// What the check has found.
#[derive(Debug, Default)]
pub struct Found {
    /// Paths that the host takes commands from, and that are new or had no mask.
    pub appeared: BTreeSet<PathBuf>,
    /// Those that had a mask, and have changed all the same.
    pub changed: BTreeSet<PathBuf>,
    /// All such paths, whether or not anything has happened to them.
    pub run_by_host: BTreeSet<PathBuf>,
    /// New files with a hidden or protected name, in a directory with a name such as `build`.
    pub in_doubt: Vec<PathBuf>,
    /// New directories that cannot be listed.
    pub unlisted: Vec<PathBuf>,
}

impl PostRunCheck {
    pub(crate) fn new(scanner: &Scanner) -> Self {
        Self {
            began: SystemTime::now(),
            writable: FileRules::default(),
            directories: HashSet::new(),
            known: BTreeSet::new(),
            unseen: HashSet::new(),
            absent_protected: BTreeSet::new(),
            unmasked: BTreeSet::new(),
            provenance: scanner.provenance.clone(),
            user_hooks: scanner.user_git.hooks.clone(),
            layers: scanner.layers,
        }
    }

    pub(crate) fn add(&mut self, rules: &FileRules, scan: &Scan, masks: &Masks) {
        let writable = rules
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Write);
        self.writable.grants.extend(writable.cloned());
        (self.writable.home, self.writable.sealed) = (rules.home.clone(), rules.sealed.clone());
        let is_writable =
            |path: &Path| is_within(path, self.writable.grants.iter().map(|grant| &grant.path));
        self.directories.extend(
            scan.directories
                .iter()
                .filter(|directory| is_writable(&directory.path))
                .cloned(),
        );
        self.known.extend(
            scan.run_by_host
                .iter()
                .filter(|path| is_writable(path))
                .cloned(),
        );
        self.known
            .extend(masks.read_only.iter().map(|path| path.to_path_buf()));
        self.unseen
            .extend(scan.unlisted.iter().chain(&masks.hidden).cloned());
        self.unmasked.extend(
            scan.unmasked
                .iter()
                .chain(&masks.unmasked)
                .filter(|path| is_writable(path))
                .cloned(),
        );
        self.absent_protected
            .extend(masks.absent_protected.iter().cloned());
    }

    /// The paths that are protected, and those that would be if they existed.
    pub fn protected(&self) -> impl Iterator<Item = &PathBuf> {
        self.known.iter().chain(&self.absent_protected)
    }

    /// Each such file that has appeared or changed.
    pub fn find(&self) -> Result<Found, SetupError> {
        // No entry can be added to a directory without its change time moving on, which nobody can undo.
        let may_differ = |directory: &&Directory| {
            let status = tree::status(&directory.path);
            status.is_ok_and(|status| {
                status.ino() != directory.inode || changed_at(&status) + CLOCK_GRAIN >= self.began
            })
        };
        let changed = self
            .directories
            .iter()
            .filter(may_differ)
            .cloned()
            .collect();
        let now = scan_again(&self.writable, &self.provenance, changed, &self.directories)?;

        let mut found = Found::default();
        let exists = |path: &&PathBuf| path.exists();
        let lists = [
            &now.run_by_host,
            &now.unmasked,
            &self.hooks_of_new_worktrees(&now)?,
        ];
        let all = lists.into_iter().flatten().chain(&self.known).chain(
            self.absent_protected
                .iter()
                .chain(&self.unmasked)
                .filter(exists),
        );
        found.run_by_host = all.cloned().collect();
        for path in &found.run_by_host {
            if self.is_new(path) || (self.unmasked.contains(path) && self.has_changed(path)) {
                found.appeared.insert(path.clone());
            } else if self.has_changed(path) {
                found.changed.insert(path.clone());
            }
        }
        found.in_doubt = now
            .in_doubt
            .into_iter()
            .filter(|path| self.has_changed(path))
            .collect();
        found.unlisted = now
            .unlisted
            .into_iter()
            .filter(|path| self.is_new(path))
            .collect();
        Ok(found)
    }

    /// A relative `core.hooksPath` names another directory in each worktree.
    fn hooks_of_new_worktrees(&self, now: &Scan) -> Result<Vec<PathBuf>, SetupError> {
        let new = now
            .run_by_host
            .iter()
            .filter(|path| path.ends_with("gitdir") && self.is_new(path));
        let configs: BTreeSet<PathBuf> = new
            .filter_map(|pointer| Some(pointer.ancestors().nth(3)?.join("config")))
            .collect();
        let mut named = Vec::new();
        for config in configs {
            named.extend(named_by_config(
                &config,
                &self.user_hooks,
                &self.writable.home,
                self.layers,
            )?);
        }
        named.retain(|path| path.exists() && self.writable.grant_over(path).is_some());
        Ok(named)
    }

    fn is_new(&self, path: &Path) -> bool {
        let was_there = |path: &Path| {
            self.known.contains(path) || self.unseen.contains(path) || self.unmasked.contains(path)
        };
        !was_there(path) && (self.has_changed(path) || !path.ancestors().any(was_there))
    }

    /// Whether the file, or any file beneath the directory, has changed since the run began.
    pub fn has_changed(&self, path: &Path) -> bool {
        let Ok(status) = tree::status(path) else {
            return false;
        };

        match status.is_dir() {
            true => {
                paths_in(path).any(|inner| !holds_worktrees(&inner) && self.has_changed(&inner))
            }
            false => changed_at(&status) >= self.began,
        }
    }
}
