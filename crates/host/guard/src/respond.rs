//! What the guard does about each change.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_files::outermost;
use cofferdam_files::tree::{self, changed_at};
use cofferdam_plan::Masks;
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree};
use cofferdam_policy::{Access, FileRules, FileVerdict};
use cofferdam_protocol::guard::{GuardCommand, GuardReport, GuardedView, Mask, MaskKind};
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::setup::SetupError;

use crate::activity::Sample;
use crate::new_files::Recent;
use crate::protected::{Arrival, Observation, Protected};
use crate::walk::Visit;
use crate::watches::{Change, Event};
use crate::{Guard, masks};

/// A file's times lag the clock by up to this much.
const CLOCK_GRAIN: Duration = Duration::from_millis(20);

const MAX_NAMED_FILES: usize = 20;

impl Guard {
    pub(super) fn add_views(&mut self, GuardCommand { views, .. }: GuardCommand) {
        for GuardedView {
            number,
            rules,
            masks,
        } in views
        {
            self.masks.views.insert(number, rules);
            masks
                .iter()
                .for_each(|mask| _ = self.register(number, mask));
        }
        // The host may have changed something since the views were planned.
        self.search_again();
    }

    /// Notes a mask and watches its path. Returns whether it is new.
    fn register(&mut self, view: usize, mask: &Mask) -> bool {
        let path = &*mask.path;
        let is_new = self.masks.insert(view, mask);
        if is_new && let Some(parent) = path.parent() {
            self.walk.is_incomplete |= !self.watches.add_directory(parent);
        }
        if mask.kind == MaskKind::ReadOnly && !self.is_staged {
            self.protected
                .entry(path.into())
                .or_insert_with(|| Protected::new(path));
        }
        is_new
    }

    fn add_masks(&mut self, view: usize, mut planned: Masks) {
        self.absent_protected.extend(
            planned
                .absent_protected
                .drain(..)
                .filter(|path| is_writable(&self.masks.views[&view], path)),
        );
        for mask in masks::listed(planned) {
            if self.register(view, &mask) {
                self.unmasked.insert(mask.path.to_path_buf());
            }
        }
    }

    /// Looks for whatever has changed since the last search without an event.
    pub(super) fn search_again(&mut self) {
        let (searched, since) =
            std::mem::replace(&mut self.searched, (SystemTime::now(), self.baseline));
        let changed_after = searched - CLOCK_GRAIN;
        for path in self.masks.beneath(Path::new("/")) {
            if tree::status(&path).is_ok_and(|file| changed_at(&file) >= changed_after) {
                self.replaced(&path, Arrival::Unobserved, self.baseline);
            }
        }
        let grants = self
            .masks
            .views
            .values()
            .flat_map(|rules| &rules.grants)
            .filter(|grant| !grant.is_base());
        let tops = outermost(grants.map(|grant| grant.path.to_path_buf()));
        self.walk.pending.extend(tops.into_iter().map(|path| Visit {
            path,
            since,
            changed_after,
        }));
    }

    /// Returns whether there were any, and whether they were all.
    pub(super) fn read_events(&mut self) -> (bool, bool) {
        let (events, is_all) = self.watches.read();
        let had_any = !events.is_empty();
        for event in events {
            match event {
                Event::Lost => self.search_again(),
                Event::At {
                    path,
                    is_directory: true,
                    change,
                } => self.directory_changed(path, change),
                Event::At { path, change, .. } => self.file_changed(path, change),
            }
        }
        (had_any, is_all)
    }

    /// A mask moves with its directory, and must be put back at its new path.
    fn follow_move(&mut self, from: &Path, to: &Path) {
        for old in self.masks.beneath(from) {
            let Ok(rest) = old.strip_prefix(from) else {
                continue;
            };
            for view in self.masks.views_with(&old, MaskKind::Hide) {
                self.register(
                    view,
                    &Mask {
                        path: to.join(rest).into(),
                        kind: MaskKind::Hide,
                    },
                );
            }
        }
    }

    fn directory_changed(&mut self, path: PathBuf, change: Change) {
        if let Change::MovedHere(Some(from)) = &change {
            self.follow_move(from, &path);
        }
        let changed_after = match change {
            Change::Removed => {
                self.protected
                    .get_mut(&path)
                    .into_iter()
                    .for_each(Protected::removed);
                return self.walk.forget(&path);
            }
            // Nothing new is in it, unless that came in the moment before the move.
            Change::MovedHere(Some(_)) => {
                SystemTime::now() - self.baseline.taken.elapsed() - CLOCK_GRAIN
            }
            _ => UNIX_EPOCH,
        };
        for masked in self.masks.beneath(&path) {
            if let Some(parent) = masked.parent() {
                self.walk.is_incomplete |= !self.watches.add_directory(parent);
            }
            if tree::status(&masked).is_ok() {
                self.replaced(&masked, Arrival::Created, self.baseline);
            }
        }
        self.walk.pending.push_front(Visit {
            path,
            since: self.baseline,
            changed_after,
        });
    }

    fn file_changed(&mut self, path: PathBuf, change: Change) {
        let is_special = self.walk.is_special(&path, EntryKind::Other, &self.masks);
        let new = Recent {
            since: self.baseline,
            is_closed: false,
            is_special,
        };
        match change {
            Change::Created => {
                self.replaced(&path, Arrival::Created, self.baseline);
                self.new_files.recent.insert(path, new);
            }
            Change::Modified if self.protected.get(&path).is_some_and(Protected::is_held) => {
                self.check_held()
            }
            Change::Modified => _ = self.new_files.recent.entry(path).or_insert(new),
            Change::Removed => self
                .protected
                .get_mut(&path)
                .into_iter()
                .for_each(Protected::removed),
            Change::Written => {
                if let Some(file) = self.protected.get_mut(&path) {
                    file.written(&path);
                    self.edited.insert(path.clone());
                }
                let Some(recent) = self.new_files.recent.get_mut(&path) else {
                    return;
                };
                recent.is_closed = true;
                let since = recent.since;
                if is_special {
                    self.new_files.recent.remove(&path);
                    self.judge_new_file(&path, since);
                }
            }
            Change::MovedHere(from) => {
                let recent = from
                    .as_ref()
                    .and_then(|from| self.new_files.recent.remove(from));
                let is_saved = recent.is_some_and(|recent| recent.is_closed);
                let since = recent.map_or(self.baseline, |recent| recent.since);
                self.replaced(
                    &path,
                    if is_saved {
                        Arrival::Saved
                    } else {
                        Arrival::Moved
                    },
                    since,
                );
                match (recent, from) {
                    (Some(recent), _) if !is_special || !is_saved => {
                        _ = self.new_files.recent.insert(
                            path,
                            Recent {
                                is_special,
                                ..recent
                            },
                        )
                    }
                    _ if !is_special => {}
                    (Some(recent), _) => self.judge_new_file(&path, recent.since),
                    // The workers could read it under its old name, so only its next change matters.
                    (None, Some(_)) => _ = self.watches.add_file(&path),
                    (None, None) => self.judge_new_file(&path, self.baseline),
                }
            }
        }
    }

    /// Something new is at `path`, so any mask that it had has gone.
    fn replaced(&mut self, path: &Path, arrival: Arrival, since: Sample) {
        if let Some(file) = self.protected.get_mut(path) {
            file.arrived(path, arrival, since);
        }
        if self.masks.has(path) {
            self.unmasked.insert(path.into());
        }
    }

    pub(super) fn visit_next(&mut self) {
        let Some(visit) = self.walk.pending.pop_front() else {
            return;
        };
        for path in self.walk.visit(&visit, &mut self.watches, &self.masks) {
            let is_new = tree::status(&path).is_ok_and(|file| {
                changed_at(&file) >= visit.changed_after && !self.new_files.is_own(&file)
            });
            if is_new && !self.new_files.recent.contains_key(&path) {
                self.judge_new_file(&path, visit.since);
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
    fn judge_new_file(&mut self, path: &Path, since: Sample) {
        let Some(file) = tree::status(path).ok().filter(|file| file.is_file()) else {
            return;
        };
        let lacks = |(view, rules): (&usize, &FileRules)| {
            let kind = mask_for(rules, path)?;
            let is_masked = path
                .ancestors()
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
            if file.len() == 0 || !self.new_files.is_hosts(path, &file, since, now) {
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
        }
    }

    /// Has the zygote put back every mask that has gone, until no more have.
    pub(super) fn restore_masks(&mut self) -> Result<(), SetupError> {
        while !self.unmasked.is_empty() {
            let paths = Vec::from_iter(std::mem::take(&mut self.unmasked));
            // What is now a link calls for a mask on its target, and a pin on itself.
            for path in paths.iter().filter(|path| path.is_symlink()) {
                for kind in [MaskKind::Hide, MaskKind::ReadOnly] {
                    for view in self.masks.views_with(path, kind) {
                        self.add_masks(view, plan_masks(&self.masks.views[&view], path, kind));
                    }
                }
            }
            // Under a stage, a view may not show the host's new file until it forgets having looked for it.
            let missing = self.masks.apply(&paths)?;
            self.to_retry.extend(
                missing
                    .into_iter()
                    .filter(|path| tree::status(path).is_ok()),
            );
            self.read_events();
            for path in &paths {
                if self.protected.get(path).is_some_and(Protected::is_exposed)
                    && !self.unmasked.contains(path)
                {
                    let is_running = self.processes().is_any_running();
                    self.protected
                        .get_mut(path)
                        .into_iter()
                        .for_each(|file| file.masked(is_running));
                }
            }
        }
        Ok(())
    }

    pub(super) fn judge_exposures(&mut self) -> Result<(), SetupError> {
        for path in self.protected_where(Protected::is_ready_to_judge) {
            // In this order, a worker that lets go of the file has left an event by then.
            let seen = Observation::of(&path, self.processes());
            self.read_events();
            let now = self.processes().sample();
            let Some(file) = self
                .protected
                .get_mut(&path)
                .filter(|file| file.is_ready_to_judge())
            else {
                continue;
            };
            file.judge(&path, seen, now, self.layers);
            if file.is_suspect {
                return Ok(());
            }
            if file.is_held() {
                self.watches.add_file(&path);
            }
            self.edited.insert(path);
        }
        // A changed git config may name new hooks.
        for path in std::mem::take(&mut self.edited) {
            if self.protected.get(&path).is_some_and(Protected::is_exposed) {
                continue;
            }
            for view in self.masks.views_with(&path, MaskKind::ReadOnly) {
                self.add_masks(
                    view,
                    Masks::for_git_config(&self.masks.views[&view], &path, self.layers)?,
                );
            }
        }
        self.restore_masks()
    }

    pub(super) fn check_held(&mut self) {
        for path in self.protected_where(Protected::is_held) {
            let (seen, now) = (
                Observation::of(&path, self.processes()),
                self.processes().sample(),
            );
            if let Some(file) = self.protected.get_mut(&path) {
                file.check_held(seen, now);
            }
        }
    }

    fn protected_where(&self, is_wanted: fn(&Protected) -> bool) -> Vec<PathBuf> {
        self.protected
            .iter()
            .filter(|(_, file)| is_wanted(file))
            .map(|(path, _)| path.clone())
            .collect()
    }
}

fn is_writable(rules: &FileRules, path: &Path) -> bool {
    rules
        .grant_over(path)
        .is_some_and(|grant| grant.access == Access::Write)
}

/// The mask that the file at `path` would have had, if it had been there when the run began.
fn mask_for(rules: &FileRules, path: &Path) -> Option<MaskKind> {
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

fn plan_masks(rules: &FileRules, path: &Path, kind: MaskKind) -> Masks {
    if kind == MaskKind::Hide {
        Masks::for_secret(rules, path)
    } else {
        Masks::for_protected(rules, path)
    }
}
