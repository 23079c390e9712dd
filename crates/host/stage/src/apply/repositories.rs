//! The repositories that a stage changes, each of which is applied whole or not at all.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use cofferdam_files::read_regular;
use cofferdam_files::tree::{self, changed_at};

use crate::change::Change;

const MAX_POINTER_BYTES: u64 = 8 << 10;

/// For each change, the git directory that it stands or falls with. A working tree goes with its
/// git directory if a branch moves, since each alone would look like the other's undoing.
pub fn of(changes: &[Change]) -> Vec<Option<Rc<Path>>> {
    let mut by_git = HashMap::new();
    for git in changes
        .iter()
        .filter(|change| change.moves_git_head())
        .filter_map(|change| change.git_directory.clone())
    {
        by_git
            .entry(git)
            .or_insert_with_key(|git| working_trees(git));
    }
    let by_tree: HashMap<&Path, &Rc<Path>> = by_git
        .iter()
        .flat_map(|(git, trees)| trees.iter().map(move |tree| (tree.as_path(), git)))
        .collect();
    let around = |change: &Change| {
        let path = (!by_tree.is_empty()).then(|| change.path())?;
        path.ancestors()
            .find_map(|tree| by_tree.get(tree))
            .map(|git| Rc::clone(git))
    };
    changes
        .iter()
        .map(|change| change.git_directory.clone().or_else(|| around(change)))
        .collect()
}

fn working_trees(git: &Path) -> Vec<PathBuf> {
    let linked = tree::entries(&git.join("worktrees"))
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let pointer = read_regular(
                &git.join("worktrees").join(entry.file_name()).join("gitdir"),
                MAX_POINTER_BYTES,
            )
            .ok()?;
            Some(
                Path::new(OsStr::from_bytes(pointer.trim_ascii_end()))
                    .parent()?
                    .to_owned(),
            )
        });
    linked
        .chain(
            git.parent()
                .filter(|_| git.ends_with(".git"))
                .map(PathBuf::from),
        )
        .collect()
}

/// Whether git has worked in `git` on the host since `time`. It saves every file by a rename, which
/// shows in that file's directory.
pub fn was_used_since(git: &Path, time: SystemTime) -> bool {
    let mut pending = vec![git.to_owned()];
    while let Some(directory) = pending.pop() {
        if tree::status(&directory).is_ok_and(|status| changed_at(&status) >= time) {
            return true;
        }
        let entries = tree::entries(&directory).into_iter().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(inner.map(|entry| directory.join(entry.file_name())));
    }
    false
}

/// The `HEAD` files of `git` and of its linked trees that name a branch which does not exist.
pub fn unborn_heads(git: &Path) -> Vec<PathBuf> {
    const MAX_PACKED_BYTES: u64 = 256 << 20;
    let packed = read_regular(&git.join("packed-refs"), MAX_PACKED_BYTES).unwrap_or_default();
    let is_unborn = |head: &PathBuf| {
        let text = read_regular(head, MAX_POINTER_BYTES).unwrap_or_default();
        let Some(name) = text.trim_ascii_end().strip_prefix(b"ref: ") else {
            return false;
        };
        let ending = [b" ", name].concat();
        !git.join(OsStr::from_bytes(name)).exists()
            && !packed
                .split(|byte| *byte == b'\n')
                .any(|line| line.ends_with(&ending))
    };
    let linked = tree::entries(&git.join("worktrees")).into_iter().flatten();
    let linked = linked.map(|entry| git.join("worktrees").join(entry.file_name()));
    linked
        .chain([git.into()])
        .map(|directory| directory.join("HEAD"))
        .filter(is_unborn)
        .collect()
}
