//! Staged changes: a run's writes land in overlays, for the user to read and then apply or discard.
//!
//! A stage is a directory. It holds `version`, a link `directory` to where the run was, `protected`
//! with the paths that the run protected, and a directory for each staged tree, counted from `0`.
//! It may also hold `git-settings` and `pending`, which the modules of those names describe.
//! Everything in a tree's `upper` was written by a worker, so no link there is ever followed.
//!
//! Not public API: depend on `cofferdam`.

mod apply;
mod baseline;
mod change;
pub mod checkpoint;
mod classify;
mod content;
mod find;
pub mod git_settings;
mod other_groups;
mod pending;
mod revise;
mod snapshot;
mod staged_tree;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{digest, outermost, paths_in, private_directory};
use cofferdam_protocol::confinement::Overlay;
use cofferdam_protocol::notice::Warning;

use crate::staged_tree::StagedTree;
pub use apply::Applied;
pub use change::{Change, Kind, State};
pub use pending::Pending;

const FORMAT: &str = "cofferdam stage 1\n";

/// Beyond this many flagged paths, a flagged directory stands for all that is in it.
const MAX_FLAGGED_APART: usize = 20;

/// Exists while the host's files are being changed.
const APPLYING: &str = "applying";

/// One run's staged changes.
pub struct Stage {
    /// What `cofferdam changes` calls it.
    pub id: String,
    /// Where it is kept.
    pub path: PathBuf,
    /// The run's working directory.
    pub directory: PathBuf,
    /// When the run began.
    pub began: SystemTime,
    /// Why it can only be discarded, if that is so.
    pub fault: Option<&'static str>,
    lock: Option<File>,
}

impl Stage {
    /// A new stage for `trees`, which is locked until it is dropped. `protected` are the paths that
    /// the host takes commands from, whether or not they exist.
    pub fn create(
        state: &Path,
        directory: &Path,
        trees: &[&Path],
        protected: &[&Path],
        warn: &dyn Fn(Warning),
    ) -> io::Result<Self> {
        let unique = format!("{:?} {}", SystemTime::now(), cofferdam_files::unique_name());
        let stages = private_directory(&state.join("stages"))?;
        sweep(&stages);
        let building = File::open(&stages)?;
        building.lock_shared()?;
        // It gets its name last, so that a kill leaves no half of it to be read.
        let whole = stages.join(&digest(unique.as_bytes())[..8]);
        let path = whole.with_extension("new");
        fs::create_dir(&path)?;
        let fill = || {
            fs::write(path.join("version"), FORMAT)?;
            symlink(directory, path.join("directory"))?;
            Self::at(path.clone()).add_protected(protected)?;
            for (number, tree) in trees.iter().enumerate() {
                StagedTree::create(&path.join(number.to_string()), tree, warn)?;
            }
            let lock = File::open(&path)?;
            lock.lock()?;
            fs::rename(&path, &whole)?;
            Ok(Self {
                lock: Some(lock),
                ..Self::at(whole)
            })
        };
        fill().inspect_err(|_| remove_tree(&path))
    }

    fn protected(&self) -> HashSet<PathBuf> {
        // A stage of the first release has none.
        let stored = fs::read(self.path.join("protected")).unwrap_or_default();
        stored
            .split(|byte| *byte == 0)
            .map(|path| OsStr::from_bytes(path).into())
            .collect()
    }

    fn add_protected(&self, more: &[&Path]) -> io::Result<()> {
        let mut all = self.protected();
        all.extend(more.iter().map(PathBuf::from));
        let all: Vec<&[u8]> = all.iter().map(|path| path.as_os_str().as_bytes()).collect();
        fs::write(self.path.join("protected"), all.join(&0))
    }

    fn at(path: PathBuf) -> Self {
        let (version, directory) = (
            fs::read_to_string(path.join("version")).unwrap_or_default(),
            path.join("directory").read_link(),
        );
        let is_later = version
            .strip_prefix("cofferdam stage ")
            .and_then(|number| number.trim().parse().ok())
            .is_some_and(|number: u32| number > 1);
        let is_whole = version == FORMAT && directory.is_ok();
        let began = path
            .join("version")
            .metadata()
            .or_else(|_| path.metadata())
            .and_then(|file| file.modified());
        Self {
            id: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            directory: directory.unwrap_or_default(),
            began: began.unwrap_or(UNIX_EPOCH),
            fault: (!is_whole).then_some(if is_later {
                "it is from a later Cofferdam"
            } else {
                "it is damaged, as a power cut can leave one"
            }),
            lock: None,
            path,
        }
    }

    /// Every stage, the newest first.
    pub fn all(state: &Path) -> Vec<Self> {
        let stages = cofferdam_files::resolve_existing_part(&state.join("stages"));
        sweep(&stages);
        let paths = fs::read_dir(stages)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut stages: Vec<Self> = paths
            .filter(|path| path.extension().is_none() && path.is_dir())
            .map(Self::at)
            .collect();
        stages.sort_by_key(|stage| std::cmp::Reverse(stage.began));
        stages
    }

    /// Makes sure that no run is writing it, and that nobody else applies it.
    pub fn lock(&mut self) -> io::Result<()> {
        self.lock = None;
        let lock = File::open(&self.path)?;
        lock.try_lock()
            .map_err(|_| io::Error::other("its run is still going, or it is being applied"))?;
        self.lock = Some(lock);
        Ok(())
    }

    fn tree_paths(&self) -> impl Iterator<Item = PathBuf> {
        (0..)
            .map(|number: u32| self.path.join(number.to_string()))
            .take_while(|path| path.exists())
    }

    /// The staged trees that can be read.
    fn staged_trees(&self) -> impl Iterator<Item = Rc<StagedTree>> {
        self.tree_paths()
            .filter_map(|path| StagedTree::open(path).ok())
            .map(Rc::new)
    }

    /// The overlays to mount.
    pub fn overlays(&self) -> Vec<Overlay> {
        self.staged_trees()
            .map(|staged_tree| staged_tree.overlay())
            .collect()
    }

    /// Where the run's own version of the host's `path` is, if it has one.
    pub fn staged_version(&self, path: &Path) -> Option<PathBuf> {
        let mut versions = self
            .staged_trees()
            .filter_map(|tree| Some(tree.upper.join(path.strip_prefix(&tree.lower).ok()?)));
        versions.find(|version| version.symlink_metadata().is_ok())
    }

    /// Whether `path` lies in one of the staged trees.
    pub fn covers(&self, path: &Path) -> bool {
        self.staged_trees()
            .any(|staged_tree| path.starts_with(&staged_tree.lower))
    }

    /// Whether any staged tree has files of a group other than the user's main one.
    pub fn has_other_groups(&self) -> bool {
        self.staged_trees()
            .any(|staged_tree| staged_tree.copies().exists())
    }

    /// What has not been applied yet. The run must be over. `is_same_index` says whether two of git's
    /// indexes have the same entries.
    pub fn changes(
        &self,
        is_same_index: &dyn Fn(Vec<u8>, Vec<u8>) -> bool,
    ) -> io::Result<Vec<Change>> {
        for path in self.tree_paths() {
            let staged_tree = Rc::new(StagedTree::open(path)?);
            staged_tree.settle()?;
            // On a full disk, they show as conflicts instead.
            _ = staged_tree.excuse_refreshed_indexes(is_same_index);
        }
        self.changes_so_far()
    }

    /// The same, only to be looked at, while the run may still be going.
    pub fn changes_so_far(&self) -> io::Result<Vec<Change>> {
        let protected = self.protected();
        let mut changes = Vec::new();
        for path in self.tree_paths() {
            let staged_tree = Rc::new(StagedTree::open(path)?);
            let mut found = staged_tree.all_changes()?;
            classify::classify(&staged_tree, &protected, &mut found);
            changes.extend(
                found
                    .into_iter()
                    .filter(|change| !change.is_git_lock() && change.state() != State::Done),
            );
        }
        // A directory that the host has removed matters only if something is to go in it.
        let mut needed = HashSet::new();
        changes.reverse();
        changes.retain(|change| {
            let path = change.path();
            let is_kept = !change.is_only_a_parent() || needed.contains(&path);
            needed.extend(
                path.parent()
                    .filter(|_| is_kept && change.new.is_some())
                    .map(PathBuf::from),
            );
            is_kept
        });
        changes.reverse();
        Ok(changes)
    }

    /// Whether an `apply` was killed after it had begun to change the host's files.
    pub fn is_partly_applied(&self) -> bool {
        self.path.join(APPLYING).exists()
    }

    /// Removes the stage. One rename makes it gone, so a kill leaves no half of it to be applied.
    pub fn discard(&self) -> io::Result<()> {
        fs::rename(&self.path, self.path.with_extension("gone"))?;
        remove_tree(&self.path.with_extension("gone"));
        Ok(())
    }
}

/// The paths among `changes` that the user should read first, and why.
pub fn flagged(changes: &[Change]) -> Vec<(PathBuf, &'static str)> {
    let mut flagged: Vec<_> = changes
        .iter()
        .filter_map(|change| Some((change.path(), change.flag()?)))
        .collect();
    if flagged.len() > MAX_FLAGGED_APART {
        let tops: HashSet<_> = outermost(flagged.iter().map(|(path, _)| path.clone()))
            .into_iter()
            .collect();
        flagged.retain(|(path, _)| tops.contains(path));
    }
    flagged
}

/// Removes the stages that a killed process was creating or discarding, unless one is being created now.
fn sweep(stages: &Path) {
    let Some(_alone) = File::open(stages)
        .ok()
        .filter(|lock| lock.try_lock().is_ok())
    else {
        return;
    };
    paths_in(stages)
        .filter(|path| {
            path.extension()
                .is_some_and(|ending| ending == "new" || ending == "gone")
        })
        .for_each(|path| remove_tree(&path));
}
