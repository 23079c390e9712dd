//! Deciding whether a worker may have changed a protected path while it had no mask.
//!
//! Only the host can replace a masked path, so the first save is the host's. From then until the
//! mask is back the path is exposed, and anything more that happens may be a worker's doing.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use cofferdam_files::tree;

use crate::activity::{Hold, Processes, Sample};
use crate::content::{Copy, Identity, fingerprint, least_written, tree_digest};
use crate::routine_git::is_routine_change;

/// An editor removes a file and creates it again within this time. Later, it is a separate act.
const MAX_SAVE_GAP: Duration = Duration::from_millis(25);

/// How long a call that began before the mask was back may take to finish.
const CALL_GRACE: Duration = Duration::from_millis(50);

/// One protected path.
pub struct Protected {
    identity: Option<Identity>,
    /// The last content that no worker could have touched.
    pub trusted: Option<Copy>,
    /// The same for a directory, which is too large to copy.
    trusted_tree: Option<u64>,
    removed_at: Option<Instant>,
    exposure: Option<Exposure>,
    held: Option<Held>,
    pub is_suspect: bool,
}

/// A protected path at one moment.
pub struct Observation {
    hold: Option<Hold>,
    has_other_names: bool,
    identity: Option<Identity>,
    fingerprint: u64,
    copy: Option<Copy>,
    tree: Option<u64>,
}

impl Observation {
    /// The content comes last, so that a worker cannot write and let go in between unseen.
    pub fn of(path: &Path, processes: &Processes) -> Self {
        Self {
            hold: processes.hold_on(path),
            has_other_names: has_other_names(path),
            identity: identity(path),
            copy: Copy::of(path),
            tree: tree_digest(path),
            fingerprint: fingerprint(path),
        }
    }
}

/// How a path came to be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Created,
    /// By a rename of a file that had just been written.
    Saved,
    /// By any other rename.
    Moved,
    /// Events were lost.
    Unobserved,
}

struct Exposure {
    since: Sample,
    /// When no call that began during the exposure can still be going. `None` until the mask is back.
    ends: Option<Instant>,
    /// Each save after the first, and the first if it was not plainly the host's.
    doubtful: Vec<Arrival>,
    /// Writes in place, less one for each time that the file was created.
    extra_writes: i64,
}

/// A worker has a way to the path that outlasts the mask.
struct Held {
    /// From before `fingerprint` was last found to hold.
    since: Sample,
    /// From after that.
    next_since: Sample,
    fingerprint: u64,
}

impl Protected {
    pub fn new(path: &Path) -> Self {
        Self {
            identity: identity(path),
            trusted: Copy::of(path),
            trusted_tree: tree_digest(path),
            removed_at: None,
            exposure: None,
            held: None,
            is_suspect: false,
        }
    }

    pub fn is_exposed(&self) -> bool {
        self.exposure.is_some()
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn removed(&mut self) {
        self.removed_at = Some(Instant::now());
    }

    /// `since` is a sample from before it arrived.
    pub fn arrived(&mut self, path: &Path, arrival: Arrival, since: Sample) {
        let is_late = self
            .removed_at
            .take()
            .is_some_and(|time| time.elapsed() > MAX_SAVE_GAP);
        if self.exposure.is_none() && identity(path) == self.identity {
            // It was renamed away and back, with its mask.
            return;
        }
        let is_unmasked = self
            .exposure
            .as_ref()
            .is_some_and(|exposure| exposure.ends.is_none());
        let exposure = self.exposure.get_or_insert(Exposure {
            since,
            ends: None,
            doubtful: Vec::new(),
            extra_writes: 0,
        });
        exposure.ends = None;
        exposure.extra_writes -= i64::from(arrival == Arrival::Created);
        if is_unmasked || arrival == Arrival::Unobserved {
            exposure.doubtful.push(arrival);
        } else if is_late {
            // Making a link writes nothing, so the counts cannot clear a worker of it.
            let is_link = path.is_symlink() || has_other_names(path);
            exposure
                .doubtful
                .push(if is_link { Arrival::Moved } else { arrival });
        }
    }

    pub fn written(&mut self, path: &Path) {
        match (&mut self.exposure, &self.held) {
            (Some(exposure), _) => exposure.extra_writes += 1,
            (None, None) if !self.is_suspect => {
                let copy = Copy::of(path);
                // If the file has been replaced since the event, this is of one that has no mask.
                if identity(path) == self.identity {
                    self.trusted = copy;
                }
            }
            (None, _) => {}
        }
    }

    /// The mask is back, and the events up to that moment have been read.
    pub fn masked(&mut self, is_any_worker_running: bool) {
        if let Some(exposure) = self
            .exposure
            .as_mut()
            .filter(|exposure| exposure.ends.is_none())
        {
            let grace = if is_any_worker_running {
                CALL_GRACE
            } else {
                Duration::ZERO
            };
            exposure.ends = Some(Instant::now() + grace);
        }
    }

    /// Clears the workers of the saves so far, if by `now` they have written too little to have made
    /// one. Waiting for the judgement would count what they wrote after the mask was back.
    pub fn clear_saves(&mut self, path: &Path, now: Sample) {
        let (Some(exposure), Some(directory)) = (&mut self.exposure, path.parent()) else {
            return;
        };
        if !now.could_have_filled(exposure.since, directory, 1) {
            exposure
                .doubtful
                .retain(|arrival| *arrival != Arrival::Saved);
        }
    }

    /// Whether the exposure is over, so that once the waiting events are read it can be judged.
    pub fn is_ready_to_judge(&self) -> bool {
        self.exposure
            .as_ref()
            .and_then(|exposure| exposure.ends)
            .is_some_and(|end| end <= Instant::now())
    }

    /// Ends the exposure, and decides whether a worker may have changed the path during it. The
    /// events up to `seen` have been read, and `now` is from after that.
    pub fn judge(&mut self, path: &Path, seen: Observation, now: Sample) {
        let Some(exposure) = self.exposure.take() else {
            return;
        };
        let is_unchanged = (seen.copy.is_some() && seen.copy == self.trusted)
            || (seen.tree.is_some() && seen.tree == self.trusted_tree);
        let is_routine = || {
            let both = self.trusted.as_ref().zip(seen.copy.as_ref());
            path.ends_with("config")
                && both
                    .is_some_and(|(before, after)| is_routine_change(before.bytes(), after.bytes()))
        };
        // A write by another name raises no event for this one.
        let had_other_way = seen.hold == Some(Hold::Writable)
            || (seen.has_other_names && now.has_written_since(exposure.since));
        self.is_suspect |=
            !is_unchanged && (had_other_way || exposure.is_suspect(path, now, is_routine));
        self.accept(seen, exposure.since, now);
    }

    /// Decides whether a worker that has a way round the mask may have used it.
    pub fn check_held(&mut self, seen: Observation, now: Sample) {
        let Some(held) = self.held.as_ref().filter(|_| self.exposure.is_none()) else {
            return;
        };
        let may_have_written =
            seen.hold == Some(Hold::Writable) || now.has_written_since(held.since);
        // The two are read one after the other, and a worker could write in between.
        let has_changed = seen.fingerprint != held.fingerprint || self.has_other_bytes(&seen);
        self.is_suspect |= has_changed && may_have_written;
        // A file that has just replaced it has no mask, and its event is still to come.
        if seen.identity.is_none() || seen.identity == self.identity {
            self.accept(seen, held.next_since, now);
        }
    }

    /// It has just had its first mask, and a worker may have opened it before that.
    pub fn check_first_mask(&mut self, seen: Observation, now: Sample) {
        if seen.hold.is_some() && !self.is_exposed() && seen.identity == self.identity {
            self.is_suspect |= seen.hold == Some(Hold::Writable) && self.has_other_bytes(&seen);
            self.accept(seen, now, now);
        }
    }

    fn has_other_bytes(&self, seen: &Observation) -> bool {
        seen.copy.as_ref().map(Copy::bytes) != self.trusted.as_ref().map(Copy::bytes)
    }

    fn accept(&mut self, seen: Observation, since: Sample, now: Sample) {
        if !self.is_suspect {
            let is_held = seen.hold.is_some() || seen.has_other_names;
            self.held = is_held.then_some(Held {
                since,
                next_since: now,
                fingerprint: seen.fingerprint,
            });
            (self.identity, self.trusted) = (seen.identity, seen.copy);
            self.trusted_tree = seen.tree.or(self.trusted_tree);
        }
    }
}

impl Exposure {
    fn is_suspect(&self, path: &Path, now: Sample, is_routine: impl Fn() -> bool) -> bool {
        let Ok(file) = tree::status(path) else {
            return false;
        };
        let has_written = now.has_written_since(self.since);
        let size = if file.is_file() {
            least_written(path)
        } else {
            1
        };
        let could_have_filled =
            now.could_have_filled(self.since, path.parent().unwrap_or(path), size);
        if (self.extra_writes > 0 && has_written) || self.doubtful.contains(&Arrival::Moved) {
            return true;
        }
        // What happens inside a directory is not followed, so all of it is in doubt.
        let is_in_doubt = !self.doubtful.is_empty() || file.is_dir();
        let is_unobserved = self.doubtful.contains(&Arrival::Unobserved);
        (is_unobserved && has_written) || (is_in_doubt && could_have_filled && !is_routine())
    }
}

fn identity(path: &Path) -> Option<Identity> {
    tree::status(path).ok().as_ref().map(Identity::from)
}

pub fn has_other_names(path: &Path) -> bool {
    tree::status(path).is_ok_and(|file| file.is_file() && file.nlink() > 1)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::*;

    fn observe(path: &Path) -> Observation {
        Observation::of(path, &Processes(None))
    }

    /// A file that has gained a second name while it was exposed.
    fn held(directory: &Path) -> (PathBuf, Protected) {
        let path = directory.join(".envrc");
        fs::write(&path, "mine").unwrap();
        fs::hard_link(&path, directory.join("other")).unwrap();
        let mut file = Protected::new(&path);
        file.accept(observe(&path), Sample::at_start(), Sample::at_start());
        assert!(file.is_held());
        (path, file)
    }

    #[test]
    fn a_write_that_only_the_copy_caught_is_suspect() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut file) = held(directory.path());
        let (before, may_have_written) = (observe(&path), Processes(None).sample());
        file.check_held(observe(&path), may_have_written);
        assert!(!file.is_suspect);
        fs::write(&path, "planted").unwrap();
        let copy = Copy::of(&path);
        file.check_held(Observation { copy, ..before }, may_have_written);
        assert!(file.is_suspect);
    }

    #[test]
    fn a_held_file_that_is_replaced_is_exposed_even_if_it_was_checked_first() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut file) = held(directory.path());
        fs::write(directory.path().join("saved"), "new").unwrap();
        fs::rename(directory.path().join("saved"), &path).unwrap();
        file.check_held(observe(&path), Sample::at_start());
        file.arrived(&path, Arrival::Saved, Sample::at_start());
        assert!(file.is_exposed() && !file.is_suspect);
    }
}
