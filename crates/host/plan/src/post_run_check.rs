//! Noticing, after a run, what the kernel could not prevent: a new or changed file that the host would run.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_files::is_within;
use cofferdam_files::tree::{self, changed_at};
use cofferdam_policy::{Access, FileRules};
use cofferdam_protocol::notice::Warning;

use crate::scan::masks::Masks;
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
}

impl PostRunCheck {
    pub(crate) fn new() -> Self {
        let (directories, known, unseen, absent_protected) = Default::default();
        Self {
            began: SystemTime::now(),
            writable: FileRules::default(),
            directories,
            known,
            unseen,
            absent_protected,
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
        self.absent_protected
            .extend(masks.absent_protected.iter().cloned());
    }

    /// The paths that are protected, and those that would be if they existed.
    pub fn protected(&self) -> impl Iterator<Item = &PathBuf> {
        self.known.iter().chain(&self.absent_protected)
    }

    /// A warning for each such file that has appeared or changed.
    pub fn warnings(&self) -> Vec<Warning> {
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
        let now = match scan_again(&self.writable, changed, &self.directories) {
            Ok(now) => now,
            Err(error) => return vec![Warning::NotChecked(error)],
        };
        let is_new = |path: &PathBuf| {
            let is_masked = |path: &Path| self.known.contains(path) || self.unseen.contains(path);
            !is_masked(path) && (self.has_changed(path) || !path.ancestors().any(is_masked))
        };
        let mut warnings = Vec::new();
        for path in now
            .run_by_host
            .iter()
            .chain(&self.known)
            .chain(self.absent_protected.iter().filter(|path| path.exists()))
            .collect::<BTreeSet<_>>()
        {
            if is_new(path) {
                warnings.push(Warning::ProtectedAppeared(path.into()));
            } else if self.has_changed(path) {
                warnings.push(Warning::ProtectedChanged(path.into()));
            }
        }
        let unlisted = now.unlisted.iter().filter(|path| is_new(path));
        warnings.extend(unlisted.map(|path| Warning::DirectoryNotChecked(path.into())));
        warnings
    }

    fn has_changed(&self, path: &Path) -> bool {
        let Ok(status) = tree::status(path) else {
            return false;
        };
        let inside = || path.read_dir().into_iter().flatten().flatten();
        match status.is_dir() {
            true => inside().any(|entry| self.has_changed(&entry.path())),
            false => changed_at(&status) >= self.began,
        }
    }
}
