//! Masking the secrets and protected files that the host creates during a run.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cofferdam_files::follow_git_pointer;
use cofferdam_files::tree::{self, changed_at};
use cofferdam_plan::Masks;
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree, holds_worktrees};
use cofferdam_policy::{Access, FileRules, FileVerdict};
use cofferdam_protocol::guard::{GuardReport, MaskKind};
use cofferdam_protocol::notice::{Note, Warning};

use crate::Guard;
use crate::activity::Sample;
use crate::content;
use crate::masks::{is_writable, plan_masks};
use crate::respond::CLOCK_GRAIN;

impl Guard {
    pub(super) fn visit_next(&mut self) {
        let Some(visit) = self.walk.pending.pop_front() else {
            return;
        };
        for path in self.walk.visit(&visit, &mut self.watches, &self.masks) {
            let is_new = tree::status(&path).is_ok_and(|file| {
                changed_at(&file) >= visit.changed_after && !self.new_files.is_own(&file)
            });
            match self.new_files.recent.get_mut(&path) {
                _ if !is_new => {}
                // Its events may have come before its directory was known, and so before its name meant anything.
                Some(recent) => recent.is_special = true,
                None => self.judge_new_file(&path, visit.since),
            }
        }
    }

    /// A hard link is never written, and an editor keeps its swap file open.
    pub(super) fn judge_unclosed(&mut self) {
        let unclosed = self
            .new_files
            .recent
            .iter()
            .filter(|(_, file)| file.is_special);
        for (path, since) in unclosed
            .map(|(path, file)| (path.clone(), file.since))
            .collect::<Vec<_>>()
        {
            if tree::status(&path).is_ok_and(|file| file.is_file() && file.len() == 0) {
                continue;
            }
            self.new_files
                .recent
                .entry(path.clone())
                .and_modify(|file| file.is_special = false);
            self.judge_new_file(&path, since);
        }
    }

    /// Masks a file with a special name, if the host wrote it.
    pub(super) fn judge_new_file(&mut self, path: &Path, since: Sample) {
        let status = || tree::status(path).ok().filter(|file| file.is_file());
        // It may still be open, and no other event would tell when it is filled.
        if status().is_some_and(|file| file.len() == 0) {
            self.watches.add_file(path);
        }
        let Some(file) = status() else {
            return;
        };
        if path.ends_with("gitdir") {
            let dot_git = follow_git_pointer(path, b"").unwrap_or_default();
            let views = self.masks.views.keys().copied();
            for view in Vec::from_iter(
                views.filter(|view| !self.marked_worktrees.contains(&(*view, dot_git.clone()))),
            ) {
                self.add_masks(
                    view,
                    Masks::for_unseen_worktree(&self.masks.views[&view], path),
                );
            }
        }
        let lacks = |(view, rules): (&usize, &FileRules)| {
            let kind = mask_for(rules, path)?;
            let is_masked = path
                .ancestors()
                .take_while(|each| kind == MaskKind::Hide || !holds_worktrees(each))
                .any(|each| self.masks.views_with(each, kind).contains(view));
            (!is_masked).then_some((*view, kind))
        };
        let wanted: Vec<_> = self.masks.views.iter().filter_map(lacks).collect();
        let is_secret = wanted.iter().any(|(_, kind)| *kind == MaskKind::Hide);
        if wanted.is_empty() || (self.is_staged && !is_secret) {
            return;
        }
        let is_writable = !self.is_staged
            && self
                .masks
                .views
                .values()
                .any(|rules| is_writable(rules, path));
        if is_writable {
            let now = self.processes().sample();
            // In doubt, a secret is better taken for the host's, and a protected file for a worker's.
            let size = if is_secret {
                file.len()
            } else {
                content::least_written(path)
            };
            if file.len() == 0 || !self.new_files.is_hosts(path, &file, size, since, now) {
                if is_secret {
                    self.watches.add_file(path);
                    if file.len() > 0
                        && self.new_files.visible.len() < MAX_NAMED_FILES
                        && self.new_files.visible.insert(path.into())
                    {
                        self.reports
                            .push_back(GuardReport::Warning(Warning::SecretNotHidden(path.into())));
                    }
                }
                return;
            }
        }
        for (view, kind) in wanted {
            self.add_masks(view, plan_masks(&self.masks.views[&view], path, kind));
        }
        if is_secret {
            self.new_files.visible.remove(path);
            self.reports
                .push_back(GuardReport::Note(Note::SecretHidden(path.into())));
        } else if is_born_since(&file, since) {
            self.reports.push_back(GuardReport::MadeByHost(path.into()));
        }
    }
}

const MAX_NAMED_FILES: usize = 20;

/// A worker can give an older file a new name without writing anything.
fn is_born_since(file: &Metadata, since: Sample) -> bool {
    let age = file
        .created()
        .ok()
        .map(|time| time.elapsed().unwrap_or_default());
    age.is_some_and(|age| age <= since.taken.elapsed() + CLOCK_GRAIN) && file.nlink() == 1
}

/// The mask that the file at `path` would have had, if it had been there when the run began.
pub fn mask_for(rules: &FileRules, path: &Path) -> Option<MaskKind> {
    let grant = rules.grant_over(path)?;
    if let FileVerdict::Hidden(_) | FileVerdict::Secret(_) = rules.decide(path, Access::Read, false)
    {
        return Some(MaskKind::Hide);
    }
    let entry = |path: &Path| Some(tree::status(path).ok()?.file_type().into());
    let (class, _) = Tree {
        root: &grant.path,
        home: &rules.home,
        entry: &entry,
    }
    .classify(path, EntryKind::Other);
    (class == PathClass::Protected && grant.access == Access::Write).then_some(MaskKind::ReadOnly)
}
