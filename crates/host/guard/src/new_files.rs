//! Telling the host's new files from the workers' own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_files::{read_through_no_link, tree};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, statfs};

use crate::activity::Sample;
use crate::content::Identity;

/// A temporary file is renamed well within this time.
const MEMORY: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 100_000;
const MAX_COMPARED_BYTES: u64 = 1 << 20;

/// A file that is being written, or lately was.
#[derive(Clone, Copy)]
pub struct Recent {
    /// From before its first byte.
    pub since: Sample,
    pub is_closed: bool,
    /// It has a secret's name or a protected one, so it is remembered until it is judged.
    pub is_special: bool,
}

#[derive(Default)]
pub struct NewFiles {
    pub recent: HashMap<PathBuf, Recent>,
    /// The files that were taken for the workers' own.
    own: HashSet<Identity>,
    /// Those of them that have a secret's name, and that the user has been told of.
    pub visible: BTreeSet<PathBuf>,
}

impl NewFiles {
    pub fn forget_old(&mut self) {
        let is_full = self.recent.len() > MAX_REMEMBERED;
        self.recent
            .retain(|_, file| file.is_special || (!is_full && file.since.taken.elapsed() < MEMORY));
    }

    pub fn is_own(&self, file: &Metadata) -> bool {
        self.own.contains(&file.into())
    }

    /// Whether the workers cannot have written what `file` has gained between the two samples.
    /// Filling it took `size` bytes.
    pub fn is_hosts(
        &mut self,
        path: &Path,
        file: &Metadata,
        size: u64,
        since: Sample,
        now: Sample,
    ) -> bool {
        let directory = path.parent().unwrap_or(path);
        // A small change to a file that was just written dirties no further page.
        let is_own = if self.is_own(file) {
            now.has_written_since(since)
        } else {
            now.could_have_filled(since, directory, size) || may_be_clone(path, directory, file)
        };
        if is_own {
            self.own.insert(file.into());
        }
        !is_own
    }
}

/// Where files can share their blocks, `cp .env.example .env` writes nothing.
fn may_be_clone(path: &Path, directory: &Path, file: &Metadata) -> bool {
    let never_share = [EXT4_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC];
    if statfs(directory).is_ok_and(|status| never_share.contains(&status.filesystem_type())) {
        return false;
    }
    let read = |path: &Path| read_through_no_link(path, MAX_COMPARED_BYTES).ok();
    let is_template = |name: &str| {
        [".dist", ".example", ".sample", ".template"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    tree::entries(directory).into_iter().flatten().any(|other| {
        other.file_name().to_str().is_some_and(is_template)
            && other
                .metadata()
                .is_ok_and(|other| other.len() == file.len())
            && read(&directory.join(other.file_name())) == read(path)
    })
}
