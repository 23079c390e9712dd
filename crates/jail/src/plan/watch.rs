//! Noticing, after a run, what the kernel could not prevent: a new file that the host would run.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_policy::{Access, FileRules};

use super::covers::Covers;
use super::resolve::is_within;
use super::survey::{Survey, survey};

/// What the host would run from the writable grants, as it was when the run began.
#[derive(Debug)]
pub struct Watch {
    began: SystemTime,
    writable: FileRules,
    known: BTreeSet<PathBuf>,
    awaited: BTreeSet<PathBuf>,
    /// Nothing made the protected directories read-only, so their contents may have changed too.
    looks_inside: bool,
}

impl Watch {
    pub(super) fn new(looks_inside: bool) -> Self {
        let (known, awaited) = Default::default();
        Self { began: SystemTime::now(), writable: FileRules::default(), known, awaited, looks_inside }
    }

    pub(super) fn add(&mut self, rules: &FileRules, survey: &Survey, covers: &Covers) {
        let writable = rules.grants.iter().filter(|grant| grant.access == Access::Write);
        self.writable.grants.extend(writable.cloned());
        (self.writable.home, self.writable.sealed) = (rules.home.clone(), rules.sealed.clone());
        self.known.extend(survey.run_by_host.iter().chain(&survey.unlisted).cloned());
        self.known.extend(covers.shut.iter().filter(|path| path.extension().is_none()).cloned());
        self.awaited.extend(covers.awaited.iter().cloned());
    }

    /// A warning for each such file that has appeared or changed.
    pub fn warnings(&self) -> Vec<String> {
        let now = match survey(&self.writable) {
            Ok(now) => now,
            Err(error) => return vec![format!("files that the host would run were not checked: {error}")],
        };
        let is_new = |path: &PathBuf| {
            !self.known.contains(path) && (self.has_changed(path) || !is_within(path, &self.known))
        };
        let mut warnings = Vec::new();
        for path in now
            .run_by_host
            .iter()
            .chain(self.awaited.iter().filter(|path| path.exists()))
            .collect::<BTreeSet<_>>()
        {
            let happened = match () {
                () if is_new(path) => "appeared",
                () if self.has_changed(path) => "changed",
                () => continue,
            };
            warnings.push(format!(
                "{} {happened} during the run, and the host may take commands from it; read it first",
                path.display()
            ));
        }
        let unlisted = now.unlisted.iter().filter(|path| is_new(path));
        warnings.extend(
            unlisted.map(|path| format!("{} can no longer be listed, so it was not checked", path.display())),
        );
        warnings
    }

    fn has_changed(&self, path: &Path) -> bool {
        let Ok(status) = path.symlink_metadata() else { return false };
        let changed = UNIX_EPOCH + Duration::new(status.ctime() as u64, status.ctime_nsec() as u32);
        let inside = || path.read_dir().into_iter().flatten().flatten();
        match status.is_dir() {
            true => self.looks_inside && inside().any(|entry| self.has_changed(&entry.path())),
            false => changed >= self.began,
        }
    }
}
