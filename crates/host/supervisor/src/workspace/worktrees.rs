//! `.claude/worktrees`, which must be on the host before the run begins. If it were made inside,
//! it would lie in the overlay on `.claude`, and the work done in it would wait in a stage.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::ShortPath;
use cofferdam_policy::path_class::holds_worktrees;
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};

/// Dropping it removes the directory, if this run made it and no other uses it.
pub struct WorktreeDirectory {
    pub path: PathBuf,
    lock: File,
    is_ours: bool,
}

impl WorktreeDirectory {
    /// The one in `settings`, if that is a repository's `.claude`.
    pub fn hold(settings: &Path) -> Option<Self> {
        let path = settings.join("worktrees");
        if !holds_worktrees(&path) || !settings.with_file_name(".git").exists() {
            return None;
        }
        let place = ShortPath::through_no_link(&path).ok()?;
        let is_ours = fs::create_dir(&place).is_ok();
        let lock = File::options()
            .read(true)
            .custom_flags(O_DIRECTORY | O_NOFOLLOW)
            .open(&place)
            .ok()?;
        // A worker can lock it too, so this must not wait. Without the lock, another run may remove it while it is empty.
        _ = lock.try_lock_shared();
        Some(Self {
            path,
            lock,
            is_ours,
        })
    }
}

impl Drop for WorktreeDirectory {
    fn drop(&mut self) {
        if self.is_ours && self.lock.try_lock().is_ok() {
            // It stays if there is a worktree in it.
            _ = ShortPath::through_no_link(&self.path).and_then(fs::remove_dir);
        }
    }
}
