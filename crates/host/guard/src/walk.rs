//! Walking the granted trees during a run, to watch each directory and to find what no event told of.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_files::tree::{self, MAX_WALKED_PATH_BYTES};
use cofferdam_policy::path_class::{DirKind, EntryKind, Maker, PathClass, holds_worktrees};

use crate::activity::Sample;
use crate::masks::MaskTable;
use crate::watches::Watches;

/// Named one by one, since a clone can make its own top look like a git directory.
const GIT_DATA: [&str; 4] = ["lfs", "logs", "objects", "refs"];

/// What the entries of a directory are.
#[derive(Clone, Copy)]
struct Directory {
    kind: DirKind,
    /// It, or one above it, is a secret or is protected.
    is_special: bool,
}

/// A directory that is still to be listed.
pub struct PendingDirectory {
    pub path: PathBuf,
    /// From before anything in it was written that has not been judged.
    pub since: Sample,
    /// Files that last changed before this need no judging.
    pub changed_after: SystemTime,
}

#[derive(Default)]
pub struct Walk {
    pub pending: VecDeque<PendingDirectory>,
    known: HashMap<PathBuf, Directory>,
    /// Some directory has no watch.
    pub is_incomplete: bool,
}

impl Walk {
    /// A quick test, which errs towards yes, of whether `path` could be hidden or protected.
    pub fn is_special(&self, path: &Path, kind: EntryKind, masks: &MaskTable) -> bool {
        let Some(parent) = path.parent().and_then(|parent| self.known.get(parent)) else {
            return false;
        };
        // A directory becomes git's while it is being filled, after it was first listed.
        let may_be_git = ["config", "gitdir", "hooks"]
            .iter()
            .any(|name| path.ends_with(name));
        parent.is_special
            || may_be_git
            || masks.views.values().any(|rules| {
                let is_special = match parent.kind.classify(path, kind, &rules.home) {
                    PathClass::Secret(_) => true,
                    // A mask would keep the directory from being cleaned.
                    PathClass::Protected => parent.kind.maker() != Maker::Build,
                    PathClass::Ordinary => false,
                };
                is_special || rules.hide.iter().any(|glob| glob.matches(path))
            })
    }

    /// How many directories it has listed.
    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn forget(&mut self, directory: &Path) {
        self.known.remove(directory);
    }

    /// Watches and lists one directory, and returns the special files in it.
    pub fn visit(
        &mut self,
        visit: &PendingDirectory,
        watches: &mut Watches,
        masks: &MaskTable,
    ) -> Vec<PathBuf> {
        let path = &visit.path;
        if path.as_os_str().len() > MAX_WALKED_PATH_BYTES || masks.is_hidden_from_all(path) {
            return Vec::new();
        }
        let parent = path.parent().and_then(|parent| self.known.get(parent));
        let entry = |name: &str| Some(tree::status(&path.join(name)).ok()?.file_type().into());
        let kind = DirKind::of(parent.map(|parent| parent.kind), path, entry);
        let is_special =
            self.is_special(path, EntryKind::Directory, masks) && !holds_worktrees(path);
        // These hold most of a project's directories, and the user keeps no secrets in them.
        let is_git_data = parent.is_some_and(|parent| parent.kind.is_git())
            && GIT_DATA.iter().any(|name| path.ends_with(name));
        if ((kind.is_among_packages() || is_git_data) && !is_special)
            || !tree::status(path).is_ok_and(|found| found.is_dir())
        {
            return Vec::new();
        }
        self.is_incomplete |= !(watches.has_room() && watches.add_directory(path));
        self.known
            .insert(path.clone(), Directory { kind, is_special });

        let mut special = Vec::new();
        for entry in tree::entries(path).into_iter().flatten() {
            let inner = path.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.pending.push_back(PendingDirectory {
                    path: inner,
                    ..*visit
                });
            } else if self.is_special(&inner, EntryKind::Other, masks) {
                special.push(inner);
            }
        }
        special
    }
}
