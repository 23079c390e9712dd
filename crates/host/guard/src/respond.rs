//! What the guard does about each change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_files::outermost;
use cofferdam_files::tree::{self, changed_at};
use cofferdam_plan::Masks;
use cofferdam_policy::path_class::{EntryKind, holds_worktrees};
use cofferdam_protocol::guard::{GuardCommand, GuardedView, Mask, MaskKind};

use crate::Guard;
use crate::activity::Sample;
use crate::masks::{self, is_writable};
use crate::new_files::Recent;
use crate::protected::{Arrival, Protected};
use crate::walk::PendingDirectory;
use crate::watches::{Change, Event};

/// A file's times lag the clock by up to this much.
pub const CLOCK_GRAIN: Duration = Duration::from_millis(20);

impl Guard {
    pub(super) fn add_views(&mut self, GuardCommand { views, .. }: GuardCommand) {
        for GuardedView {
            number,
            rules,
            masks,
            marked_worktrees,
        } in views
        {
            self.marked_worktrees.extend(
                marked_worktrees
                    .iter()
                    .map(|path| (number, path.to_path_buf())),
            );
            // A worker could move a masked path's directory before the first search has reached it.
            let above: BTreeSet<&Path> = masks
                .iter()
                .flat_map(|mask| mask.path.ancestors().skip(2))
                .collect();
            for directory in above.into_iter().filter(|each| is_writable(&rules, each)) {
                self.walk.is_incomplete |= !self.watches.add_directory(directory);
            }
            self.masks.views.insert(number, rules);
            masks
                .iter()
                .for_each(|mask| _ = self.register(number, mask));
        }
        // The host may have changed something since the views were planned.
        self.search_again();
    }

    /// Notes a mask and watches its path. Returns whether it is new.
    pub(super) fn register(&mut self, view: usize, mask: &Mask) -> bool {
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

    pub(super) fn add_masks(&mut self, view: usize, mut planned: Masks) {
        self.absent_protected.extend(
            planned
                .absent_protected
                .drain(..)
                .filter(|path| is_writable(&self.masks.views[&view], path)),
        );
        for mask in masks::listed(planned) {
            let was_protected = self.protected.contains_key(&*mask.path);
            if self.register(view, &mask) {
                self.unmasked.insert(mask.path.to_path_buf());
            }
            if !was_protected && self.protected.contains_key(&*mask.path) {
                self.newly_protected.insert(mask.path.to_path_buf());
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
        self.walk
            .pending
            .extend(tops.into_iter().map(|path| PendingDirectory {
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
            // A protected directory may have an overlay, which shows a replaced file only once it is told to.
            if let Event::At { path, .. } = &event {
                let mut above = path
                    .ancestors()
                    .skip(1)
                    .take_while(|each| !holds_worktrees(each));
                self.unmasked.extend(
                    above
                        .find(|each| self.protected.contains_key(*each))
                        .map(PathBuf::from),
                );
            }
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
        self.walk.pending.push_front(PendingDirectory {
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
}
