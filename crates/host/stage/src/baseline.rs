//! What a staged tree remembers of the host's files: taken when the run begins, and cut down after it.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::rc::Rc;
use std::{fs, io};

use cofferdam_files::read_through_no_link;
use cofferdam_files::tree::remove_tree;
use cofferdam_protocol::notice::Warning;

use crate::change::{Change, State};
use crate::staged_tree::StagedTree;
use crate::{find, other_groups, snapshot};

const MAX_INDEX_BYTES: u64 = 48 << 20;

impl StagedTree {
    /// Makes one at `path` for `tree`.
    pub fn create(path: &Path, tree: &Path, warn: &dyn Fn(Warning)) -> io::Result<()> {
        ["upper", "work"]
            .iter()
            .try_for_each(|layer| fs::create_dir_all(path.join(layer)))?;
        symlink(tree, path.join("lower"))?;
        let staged_tree = Self::open(path.into())?;
        let mut foreign = other_groups::Foreign::default();
        snapshot::take(tree, &staged_tree.base(), |path, status| {
            foreign.note(path, status);
            staged_tree.copy_if_index(path);
        })?;
        foreign.copy_up(&staged_tree, warn)?;
        fs::set_permissions(&staged_tree.upper, tree.metadata()?.permissions())
    }

    /// Readies it for another run. What is in conflict stays so.
    pub fn resume(self: &Rc<Self>) -> io::Result<()> {
        // An overlay that does not flush its changes refuses a `work` that it has used.
        remove_tree(&self.path.join("work"));
        fs::create_dir(self.path.join("work"))?;
        // Only a tree that was settled has it.
        _ = fs::remove_file(self.path.join("settled"));
        let earlier = self.all_changes()?;
        let conflicts: HashSet<_> = earlier
            .iter()
            .filter(|change| change.state() == State::Conflict)
            .map(|change| &*change.relative)
            .collect();
        let unfinished = self.base().with_added_extension("fresh");
        snapshot::take(&self.lower, &unfinished, |path, _| {
            if !conflicts.contains(path) {
                self.copy_if_index(path);
            }
        })?;
        let mut base = snapshot::read(&unfinished)?;
        // What the host has added to a directory that the run removed is not the run's to remove.
        let staged: HashSet<_> = earlier.iter().map(|change| &change.relative).collect();
        for change in find::changes(self, &base)?
            .iter()
            .filter(|change| !staged.contains(&change.relative))
        {
            base.remove(&change.relative);
        }
        base.retain(|path, _| !conflicts.contains(&**path));
        base.extend(
            earlier
                .iter()
                .filter(|change| conflicts.contains(&*change.relative))
                .filter_map(|change| Some((change.relative.clone(), change.old?))),
        );
        snapshot::write(&base, &self.base())?;
        fs::remove_file(unfinished)
    }

    fn copy_if_index(&self, relative: &Path) {
        if !relative.ends_with("index") {
            return;
        }
        // The staged tree may itself be a git directory, or lie in one.
        let path = self.lower.join(relative);
        if path.iter().any(|name| name == ".git") {
            // Without the copy, an index that the host has refreshed is a conflict.
            _ = read_through_no_link(&path, MAX_INDEX_BYTES)
                .and_then(|bytes| fs::write(self.index_copy(relative), bytes));
        }
    }

    /// Git rewrites its index whenever it looks at the files, as an editor has it do all the time.
    /// `is_same` says whether two indexes have the same entries, and if so the host's counts as unchanged.
    pub fn excuse_refreshed_indexes(
        self: &Rc<Self>,
        is_same: &dyn Fn(Vec<u8>, Vec<u8>) -> bool,
    ) -> io::Result<()> {
        let (mut base, mut has_changed) = (snapshot::read(&self.base())?, false);
        for (relative, old) in base
            .iter_mut()
            .filter(|(relative, _)| relative.ends_with("index"))
        {
            let path = self.lower.join(relative);
            // In this order, an index that is saved meanwhile stays a conflict.
            let Ok(now) = path.symlink_metadata().map(|status| (&status).into()) else {
                continue;
            };
            if !old.is_still(now)
                && let Ok(before) = fs::read(self.index_copy(relative))
                && let Ok(after) = read_through_no_link(&path, MAX_INDEX_BYTES)
                && is_same(before, after)
            {
                (*old, has_changed) = (now, true);
            }
        }
        if has_changed {
            snapshot::write(&base, &self.base())
        } else {
            Ok(())
        }
    }

    /// Every entry of the upper layer as a change, whether or not the host has it already.
    pub fn all_changes(self: &Rc<Self>) -> io::Result<Vec<Change>> {
        find::changes(self, &snapshot::read(&self.base())?)
    }

    /// Once the run is over, drops all that is stored about what it did not change.
    pub fn settle(self: &Rc<Self>) -> io::Result<()> {
        let settled = self.path.join("settled");
        if settled.exists() {
            return Ok(());
        }
        other_groups::remove_unchanged_copies(self)?;
        let base = snapshot::read(&self.base())?;
        let changes = find::changes(self, &base)?;
        let changed: HashSet<_> = changes.iter().map(|change| &change.relative).collect();
        let unchanged_indexes = base
            .keys()
            .filter(|relative| relative.ends_with("index") && !changed.contains(relative));
        for relative in unchanged_indexes {
            // Most files of that name are not git's, and have no copy.
            _ = fs::remove_file(self.index_copy(relative));
        }
        let needed = changes
            .into_iter()
            .filter_map(|change| Some((change.relative, change.old?)));
        // On a full disk the whole snapshot stays, and serves as well.
        _ = snapshot::write(&needed.collect(), &self.base()).and_then(|()| fs::write(settled, ""));
        Ok(())
    }
}
