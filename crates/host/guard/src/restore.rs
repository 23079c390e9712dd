//! Putting masks back, and judging what may have happened while they were gone.

use std::path::{Path, PathBuf};

use cofferdam_files::tree;
use cofferdam_plan::Masks;
use cofferdam_protocol::guard::MaskKind;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::provenance::Owner;

use crate::Guard;
use crate::masks::plan_masks;
use crate::protected::{Observation, Protected};

/// A worker that renames a directory again and again must not keep the guard from its other work.
const MAX_PASSES: usize = 4;

impl Guard {
    /// Has the zygote put back every mask that has gone. Those that go meanwhile may be left for the next call.
    pub(super) fn restore_masks(&mut self) -> Result<(), SetupError> {
        for _ in 0..MAX_PASSES {
            if self.unmasked.is_empty() {
                break;
            }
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
            for path in paths
                .iter()
                .filter(|path| !self.masks.views_with(path, MaskKind::Hide).is_empty())
            {
                self.provenance
                    .add(Owner::User, path)
                    .step("record which files are yours")?;
            }
            self.to_retry.extend(
                missing
                    .into_iter()
                    .filter(|path| tree::status(path).is_ok()),
            );
            self.read_events();
            for path in &paths {
                if self.newly_protected.remove(path) {
                    self.check_first_mask(path);
                }
                if self.protected.get(path).is_some_and(Protected::is_exposed)
                    && !self.unmasked.contains(path)
                {
                    let is_running = self.processes().is_any_running();
                    let now = self.processes().sample();
                    if let Some(file) = self.protected.get_mut(path) {
                        file.masked(is_running);
                        file.clear_saves(path, now);
                    }
                }
            }
        }
        Ok(())
    }

    fn check_first_mask(&mut self, path: &Path) {
        let processes = self.processes();
        let (now, seen) = (processes.sample(), Observation::of(path, processes));
        if let Some(file) = self.protected.get_mut(path) {
            file.check_first_mask(seen, now);
        }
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
            file.judge(&path, seen, now);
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

    pub(super) fn protected_where(&self, is_wanted: fn(&Protected) -> bool) -> Vec<PathBuf> {
        self.protected
            .iter()
            .filter(|(_, file)| is_wanted(file))
            .map(|(path, _)| path.clone())
            .collect()
    }
}
