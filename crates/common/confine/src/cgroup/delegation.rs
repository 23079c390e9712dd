//! Which part of a version 2 tree is ours to manage, by systemd's rules for delegation.
//!
//! It is never above the unit that this process is in, so workers stay under all of that unit's
//! limits. A cgroup that holds processes can have no limited children, so this one moves to a leaf.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::geteuid;

use super::{is_writable, read};

const LEAF: &str = "cofferdam.supervisor";
const CONTROLLERS: [&str; 2] = ["memory", "pids"];

/// The directory in which workers' cgroups may be made, given this process's `own`.
pub fn delegated_tree(own: &Path) -> Option<PathBuf> {
    let is_alone = || read(own, "cgroup.procs") == Some(format!("{}\n", std::process::id()));
    let tree = if lists_controllers(own, "cgroup.subtree_control") || is_alone() && is_ours(own) {
        own
    } else {
        own.parent().filter(|parent| is_leaf_of(own, parent))?
    };
    let is_usable = lists_controllers(tree, "cgroup.controllers")
        && is_writable(tree)
        && is_writable(&tree.join("cgroup.procs"));
    is_usable.then(|| tree.into())
}

/// Any other user can write only to what was handed over, but root can write to systemd's own.
fn is_ours(cgroup: &Path) -> bool {
    !geteuid().is_root()
        || is_marked_delegated(cgroup)
        || !Path::new("/run/systemd/system").exists()
}

fn is_marked_delegated(cgroup: &Path) -> bool {
    ["user.delegate", "trusted.delegate"]
        .into_iter()
        .any(|name| rustix::fs::getxattr(cgroup, name, &mut [0u8; 8]).is_ok())
}

/// Whether `own` only keeps the processes of a delegated unit out of its top, as `DelegateSubgroup=` does.
fn is_leaf_of(own: &Path, parent: &Path) -> bool {
    let is_unit = own
        .extension()
        .is_some_and(|kind| kind == "scope" || kind == "service" || kind == "slice");
    let has_limit = ["memory.max", "memory.high", "pids.max", "cpu.max"]
        .into_iter()
        .filter_map(|file| read(own, file))
        .any(|limit| !limit.starts_with("max"));
    let is_empty = || read(parent, "cgroup.procs").is_some_and(|list| list.is_empty());
    (own.ends_with(LEAF) || is_marked_delegated(parent)) && !is_unit && !has_limit && is_empty()
}

fn lists_controllers(cgroup: &Path, file: &str) -> bool {
    let listed = read(cgroup, file).unwrap_or_default();
    CONTROLLERS
        .iter()
        .all(|wanted| listed.split_whitespace().any(|name| name == *wanted))
}

fn set_controllers(tree: &Path, sign: char) -> io::Result<()> {
    let changes = CONTROLLERS.map(|name| format!("{sign}{name}"));
    fs::write(tree.join("cgroup.subtree_control"), changes.join(" "))
}

/// This process's place beneath `tree`. Dropping it puts the tree back as it was.
pub struct Leaf {
    tree: PathBuf,
}

impl Leaf {
    /// Gives the children of `tree` their controllers, and first leaves it if this process is there.
    pub fn enter_if_needed(tree: &Path) -> io::Result<Option<Self>> {
        if lists_controllers(tree, "cgroup.subtree_control") {
            return Ok(None);
        }
        let mut leaf = None;
        if read(tree, "cgroup.procs").is_some_and(|list| !list.is_empty()) {
            fs::create_dir_all(tree.join(LEAF))?;
            leaf = Some(Self { tree: tree.into() });
            fs::write(tree.join(LEAF).join("cgroup.procs"), "0")?;
        }
        set_controllers(tree, '+').map(|()| leaf)
    }

    fn leave(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.tree)?.flatten();
        // Any other child belongs to a second run of this process, which needs the controllers.
        if entries.filter(|entry| entry.path().is_dir()).count() == 1 {
            set_controllers(&self.tree, '-')?;
            fs::write(self.tree.join("cgroup.procs"), "0")?;
            fs::remove_dir(self.tree.join(LEAF))?;
        }
        Ok(())
    }
}

impl Drop for Leaf {
    fn drop(&mut self) {
        // What is left goes with the unit.
        _ = self.leave();
    }
}
