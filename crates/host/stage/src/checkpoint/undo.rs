//! Putting back what a run changed. It is applied as a stage is, after a checkpoint of its own.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use cofferdam_files::tree::{self, ShortPath, remove_tree};
use cofferdam_files::{
    digest, follow_git_pointer, is_within, private_directory, read_through_no_link,
};
use cofferdam_policy::path_class::{DirKind, EntryKind, PathClass};
use cofferdam_protocol::setup::describe;
use cofferdam_state::marks::Marks;

use super::listing::{Content, Entry, Listing, Skipped};
use super::scan::Scanner;
use super::{Checkpoint, Difference, store};
use crate::apply::remove_spares;
use crate::snapshot::Status;
use crate::staged_tree::StagedTree;
use crate::{Change, Kind, Stage};

/// Git only adds to these. What a run added stays, so that nothing made since can lack it, and the
/// reflog still leads to the commits that were undone.
const GITS_HISTORY: [&str; 7] = [
    "objects",
    "logs",
    "lfs",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "COMMIT_EDITMSG",
    "rr-cache",
];

/// Why a path is left as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    /// It has changed since the run ended, or may have if the run was killed.
    EditedSince,
    /// It is a directory that the run made, and holds something that is not named otherwise.
    InUse,
    /// Something else in its git directory is left.
    Repository,
    /// It ties a worktree to its repository, and that worktree lies outside what is being undone.
    Worktree,
    /// The host takes commands from it, and it was not named.
    Protected,
    /// It could not be put back, or what is there could not be stored first.
    NotStored(Skipped),
    /// What the run left there cannot be stored, so putting it back could not be undone.
    Irreversible(Skipped),
    /// Putting it back failed.
    Failed(String),
}

/// What an undo would do.
pub struct UndoPlan<'a> {
    checkpoint: &'a Checkpoint,
    /// Each from how it is now to how it was, with the status that it must still have.
    steps: Vec<(Difference, Option<Status>)>,
    /// The directories that the run made.
    added: HashSet<PathBuf>,
    /// Every directory in which an undo of this run may use a spare name.
    parents: HashSet<PathBuf>,
    /// What those names are made from. The run cannot have taken one, since it is a digest of all that the run left.
    spare_id: String,
    /// What it would not touch.
    pub left: BTreeMap<PathBuf, Left>,
}

impl Checkpoint {
    /// For the `named` paths, or all. With `overwrite`, later edits are replaced too. `is_same_index`
    /// says whether two of git's indexes have the same entries.
    pub fn plan_undo(
        &self,
        named: &[PathBuf],
        overwrite: bool,
        is_same_index: &dyn Fn(Vec<u8>, Vec<u8>) -> bool,
    ) -> io::Result<UndoPlan<'_>> {
        let differences = self.differences()?;
        let added = differences
            .iter()
            .filter(|each| each.new.is_directory() && !each.old.is_directory())
            .map(|each| each.path.clone())
            .collect();
        let parents = differences
            .iter()
            .flat_map(|each| each.path.ancestors().skip(1))
            .map(PathBuf::from)
            .collect();
        let mut plan = UndoPlan {
            checkpoint: self,
            steps: Vec::new(),
            added,
            parents,
            spare_id: digest(&fs::read(self.listing("new"))?)[..16].into(),
            left: BTreeMap::new(),
        };
        remove_spares(&plan.spare_id, &plan.parents);
        let known: Listing = differences
            .iter()
            .map(|each| (each.path.clone().into(), each.new.clone()))
            .collect();
        let mut scanner = Scanner {
            scope: &self.scope,
            store: None,
            known: &known,
            is_afterwards: true,
            on_read: &|| {},
        };

        for Difference { path, old, new } in differences {
            let is_on_the_way = old.is_directory()
                && !new.is_directory()
                && named.iter().any(|each| each.starts_with(&path));
            if !(named.is_empty() || is_within(&path, named) || is_on_the_way) {
                continue;
            }
            let class = if old.exists() { old.class } else { new.class };
            let status = ShortPath::through_no_link(&path)
                .and_then(|held| held.symlink_metadata())
                .ok()
                .as_ref()
                .map(Status::from);
            let step = Difference {
                old: scanner.path(&path, class),
                new: old,
                path,
            };
            let (now, wanted) = (&step.old, &step.new);
            if now.is_like(wanted) || plan.is_history(&step) {
                continue;
            }
            // Git rewrites its index whenever it looks at the files.
            let is_only_refreshed = || {
                let by_run = new
                    .object()
                    .filter(|_| class.git_depth > 0 && step.path.ends_with("index"))
                    .and_then(|name| store::read(&self.root, name).ok());
                by_run
                    .zip(read_through_no_link(&step.path, self.scope.largest_file).ok())
                    .is_some_and(|(by_run, now)| is_same_index(by_run, now))
            };
            // Between a file and a directory there is a moment with neither, in which an undo may have been killed.
            let is_half_undone =
                !now.exists() && new.exists() && new.is_directory() != wanted.is_directory();
            let is_as_left = now.is_like(&new)
                || is_half_undone
                || (now.is_directory() && !wanted.exists())
                || is_only_refreshed();
            let runs_own_file = now
                .skipped()
                .filter(|_| is_as_left && !now.is_directory() && !new.is_doubtful);
            let left = match wanted
                .skipped()
                .or(now.skipped().filter(|_| runs_own_file.is_none()))
                .or(new.skipped().filter(|_| now.is_directory()))
            {
                Some(why) => Some(Left::NotStored(why)),
                None if class.is_protected
                    && wanted.exists()
                    && !is_named_as_protected(&step.path, named) =>
                {
                    Some(Left::Protected)
                }
                None if let Some(why) = runs_own_file => {
                    (!overwrite).then_some(Left::Irreversible(why))
                }
                None => (!overwrite && (!is_as_left || (new.is_doubtful && !now.is_directory())))
                    .then_some(Left::EditedSince),
            };
            match left {
                Some(why) => drop(plan.left.insert(step.path, why)),
                None => plan.steps.push((step, status)),
            }
        }
        if !overwrite {
            plan.keep_outside_worktrees();
        }
        plan.keep_repositories_whole();
        plan.keep_directories_in_use();
        Ok(plan)
    }
}

/// Naming the project, or any other directory above it, is not enough.
fn is_named_as_protected(path: &Path, named: &[PathBuf]) -> bool {
    let is_protected = |above: &Path| {
        above.ends_with("hooks")
            || DirKind::default().classify(above, EntryKind::Directory, Path::new(""))
                == PathClass::Protected
    };
    named
        .iter()
        .any(|each| each == path || (path.starts_with(each) && is_protected(each)))
}

/// If `pointer` is a repository's `worktrees/NAME/gitdir`, the `.git` file that it leads to. That
/// must lead back, or a worker could name any file.
fn worktree_of(pointer: &Path) -> Option<PathBuf> {
    let directory = pointer.parent().filter(|_| pointer.ends_with("gitdir"))?;
    let dot_git = follow_git_pointer(pointer, b"")?;
    (follow_git_pointer(&dot_git, b"gitdir: ")? == directory).then_some(dot_git)
}

impl UndoPlan<'_> {
    /// What it would change, each from how it is now to how it was.
    pub fn steps(&self) -> impl Iterator<Item = &Difference> {
        self.steps.iter().map(|(step, _)| step)
    }

    /// The part of git's history that `step` is in, unless the run made that whole repository.
    fn history_of<'p>(&self, step: &'p Difference) -> Option<&'p Path> {
        // That reflog is the list of stashes, which are the user's work.
        let git = step
            .git_directory()
            .filter(|_| !step.path.ends_with("logs/refs/stash"))?;
        let mut above: Vec<&Path> = step
            .path
            .ancestors()
            .take_while(|each| *each != git)
            .collect();
        above.reverse();
        // A submodule or a worktree may have one of these names too.
        let is_history = |each: &&Path| {
            GITS_HISTORY.iter().any(|name| each.ends_with(name))
                && (each.parent() == Some(&git) || each.with_file_name("HEAD").is_file())
        };
        let part = above
            .into_iter()
            .take_while(|each| !each.ends_with("refs"))
            .find(is_history)?;
        (!self.added.contains(part.parent()?)).then_some(part)
    }

    /// An object that the run damaged is still put back, and so is a mode if nothing else has changed.
    fn is_history(&self, step: &Difference) -> bool {
        let is_stale_lock = step.git_directory().is_some()
            && step.new.exists()
            && step.path.extension().is_some_and(|ending| ending == "lock");
        is_stale_lock
            || self.history_of(step).is_some_and(|part| {
                let is_object = part.ends_with("objects")
                    || step.path.starts_with(part.with_file_name("lfs/objects"));
                let is_only_mode =
                    step.old.mode != step.new.mode && step.old.content == step.new.content;
                !step.new.exists() || (step.old.exists() && !is_object && !is_only_mode)
            })
    }

    /// A worktree that the user added elsewhere during the run would lose its branch and its index.
    fn keep_outside_worktrees(&mut self) {
        let is_outside = |dot_git: &PathBuf| {
            !is_within(dot_git, &self.checkpoint.scope.trees)
                && !self.steps().any(|step| step.path == *dot_git)
        };
        let pointers: HashSet<PathBuf> = self
            .steps()
            .filter(|step| step.git_directory().is_some() && !step.new.exists())
            .filter(|step| worktree_of(&step.path).is_some_and(|dot_git| is_outside(&dot_git)))
            .map(|step| step.path.clone())
            .collect();
        self.steps
            .retain(|(step, _)| !pointers.contains(&step.path));
        self.left
            .extend(pointers.into_iter().map(|path| (path, Left::Worktree)));
    }

    fn keep_repositories_whole(&mut self) {
        let is_obstacle = |path: &Path, why: &Left| match why {
            Left::Protected => false,
            // Whether git can do without a pack is checked afterwards.
            Left::NotStored(_) | Left::Irreversible(_) => {
                !path.iter().any(|name| name == "objects")
            }
            _ => true,
        };
        let obstacles: Vec<PathBuf> = self
            .left
            .iter()
            .filter(|(path, why)| is_obstacle(path, why))
            .map(|(path, _)| path.clone())
            .collect();
        let mut repositories: HashSet<PathBuf> =
            self.steps().filter_map(Difference::git_directory).collect();
        repositories.retain(|git| obstacles.iter().any(|path| path.starts_with(git)));
        for (step, status) in std::mem::take(&mut self.steps) {
            if step
                .git_directory()
                .is_some_and(|git| repositories.contains(&git))
                && self.history_of(&step).is_none()
            {
                self.left.insert(step.path, Left::Repository);
            } else {
                self.steps.push((step, status));
            }
        }
    }

    /// A directory is removed only if all that is in it goes.
    fn keep_directories_in_use(&mut self) {
        let mut going = HashSet::new();
        for (step, status) in std::mem::take(&mut self.steps).into_iter().rev() {
            let is_emptied = || {
                tree::entries(&step.path).is_ok_and(|entries| {
                    entries
                        .iter()
                        .all(|entry| going.contains(&step.path.join(entry.file_name())))
                })
            };
            if step.old.is_directory() && !step.new.is_directory() && !is_emptied() {
                let next = self.left.range(step.path.clone()..).next();
                let is_explained = next.is_some_and(|(left, _)| left.starts_with(&step.path));
                if step.new.exists() {
                    self.left.insert(step.path, Left::EditedSince);
                } else if !is_explained && step.git_directory().is_none() {
                    self.left.insert(step.path, Left::InUse);
                }
                continue;
            }
            going.extend((!step.new.exists()).then(|| step.path.clone()));
            self.steps.push((step, status));
        }
        self.steps.reverse();
    }

    /// Makes a checkpoint called `id`, and then the changes. `is_intact` says whether git finds every
    /// object that a git directory refers to. What fails is added to `left`.
    pub fn carry_out(&mut self, id: &str, is_intact: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let undone = self.checkpoint;
        let mut own = Checkpoint::create(&undone.state, id)?;
        own.scope = undone.scope.clone();
        own.scope.trees.clear();
        let stored = own.add_paths(
            self.steps
                .iter()
                .map(|(step, _)| (step.path.clone(), step.old.class, false)),
        )?;
        // What comes back was written under the marks of its time.
        let is_touched = |marked: &Path| self.steps().any(|step| step.path.starts_with(marked));
        Marks::within(&undone.path)
            .all()?
            .iter()
            .filter(|mark| is_touched(&mark.path))
            .try_for_each(|mark| Marks::within(&undone.state).add(mark))?;

        let stage = Stage {
            id: self.spare_id.clone(),
            path: private_directory(&own.path.join("stage"))?,
            directory: PathBuf::new(),
            began: UNIX_EPOCH,
            fault: None,
            lock: None,
        };
        let staged_tree = Rc::new(StagedTree {
            lower: "/".into(),
            upper: stage.path.join("upper"),
            path: stage.path.clone(),
        });
        for (step, status) in std::mem::take(&mut self.steps) {
            let left = match stored.get(step.path.as_os_str()) {
                Some(Entry {
                    content: Content::Skipped(why),
                    ..
                }) if step.old.skipped().is_none() => Some(Left::NotStored(*why)),
                Some(now) if now.is_like(&step.old) => self
                    .put_in_stage(&step, &staged_tree)
                    .err()
                    .map(|error| Left::Failed(describe(&error))),
                _ => Some(Left::EditedSince),
            };
            match left {
                Some(why) => drop(self.left.insert(step.path, why)),
                None => self.steps.push((step, status)),
            }
        }
        self.keep_repositories_whole();

        let changes = self.changes(&staged_tree);
        let repositories = changes
            .iter()
            .map(|change| change.git_directory.clone())
            .collect();
        let applied = stage.apply_by_repository(&changes, repositories, false, is_intact)?;
        remove_spares(&self.spare_id, &self.parents);
        self.left.extend(
            applied
                .refused
                .into_iter()
                .map(|(change, why)| (change.path(), Left::Failed(why))),
        );
        self.steps
            .retain(|(step, _)| !self.left.contains_key(&step.path));
        remove_tree(&stage.path);
        own.finish(&Default::default()).map(drop)
    }

    fn put_in_stage(&self, step: &Difference, staged_tree: &StagedTree) -> io::Result<()> {
        let Some(name) = step.new.object() else {
            return Ok(());
        };
        let (bytes, path) = (
            store::read(&self.checkpoint.root, name)?,
            staged_tree.upper.join(relative(&step.path)),
        );
        fs::create_dir_all(path.with_file_name(""))?;
        match step.new.content {
            Content::Link(_) => symlink(OsStr::from_bytes(&bytes), path),
            _ => fs::write(path, bytes),
        }
    }

    /// Removals come first, the innermost before its directory.
    fn changes(&self, staged_tree: &Rc<StagedTree>) -> Vec<Change> {
        let changes_kind = |step: &Difference| {
            step.old.exists()
                && step.new.exists()
                && step.old.is_directory() != step.new.is_directory()
        };
        let replaced: HashSet<&Path> = self
            .steps()
            .filter(|step| changes_kind(step))
            .map(|step| &*step.path)
            .collect();
        let change =
            |(step, status): &(Difference, Option<Status>), new: Option<(Kind, u32)>| Change {
                changes_kind: changes_kind(step),
                is_restored: true,
                makes_way: new.is_none()
                    && step.path.ancestors().any(|each| replaced.contains(each)),
                // A repository that the run made goes whole, objects and all.
                git_directory: step
                    .git_directory()
                    .filter(|git| {
                        !self.added.contains(git)
                            && !step
                                .path
                                .iter()
                                .any(|name| name == "objects" && !step.new.exists())
                    })
                    .map(Into::into),
                ..Change::new(
                    staged_tree.clone(),
                    relative(&step.path).into(),
                    *status,
                    new,
                )
            };
        let removals = self
            .steps
            .iter()
            .rev()
            .filter(|(step, _)| !step.new.exists() || changes_kind(step))
            .map(|step| change(step, None));
        let additions = self
            .steps
            .iter()
            .filter(|(step, _)| step.new.exists())
            .map(|step| {
                change(
                    step,
                    Some((Kind::of_mode(step.0.new.mode), step.0.new.mode)),
                )
            });
        removals.chain(additions).collect()
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
