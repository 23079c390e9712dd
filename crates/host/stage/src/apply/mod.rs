//! Making staged changes real.
//!
//! Every new file is first written under a spare name, so that a full disk shows before anything
//! has changed. Each change is then one rename, which keeps the old file until the end and so can
//! be taken back. After a kill every file is the old one or the new, and applying again finishes the job.

mod knock_on;
mod repositories;
mod step;
mod uninterrupted;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree::{self, ShortPath};
use cofferdam_protocol::setup::describe;

use self::knock_on::KnockOn;
use self::step::{CHANGED, HardLinks, Step};
use self::uninterrupted::Uninterrupted;
use crate::Stage;
use crate::change::{Change, Kind, State};
use crate::snapshot::{self, Status};

/// What came of applying a stage.
#[derive(Default)]
pub struct Applied<'a> {
    /// The changes that are still staged, each with the reason.
    pub refused: Vec<(&'a Change, String)>,
    /// Git objects that the run removed, but that the host's later work may need.
    pub kept_objects: usize,
}

/// The order of the steps. A repository's objects come before the branches that need them, and
/// nothing is destroyed until every addition is in place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    MakeWay,
    Add,
    Replace,
    MoveBranches,
    Remove,
}

struct Transaction<'a> {
    steps: Vec<Step<'a>>,
    /// For each step, the git directory that it stands or falls with.
    repositories: Vec<Option<Rc<Path>>>,
    /// The steps that are left out, and count as made.
    skipped: HashSet<usize>,
    knock_on: KnockOn,
}

impl Stage {
    /// Applies `changes`. With `overwrite`, a file that has changed meanwhile is replaced all the
    /// same. `is_intact` says whether git finds every object that a git directory refers to.
    pub fn apply<'a>(
        &self,
        changes: &'a [Change],
        overwrite: bool,
        is_intact: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Applied<'a>> {
        self.apply_by_repository(changes, repositories::of(changes), overwrite, is_intact)
    }

    /// The same, given for each change the git directory that it stands or falls with.
    pub(crate) fn apply_by_repository<'a>(
        &self,
        changes: &'a [Change],
        repositories: Vec<Option<Rc<Path>>>,
        overwrite: bool,
        is_intact: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Applied<'a>> {
        flush(&self.path)?;
        let mut used: BTreeSet<Rc<Path>> = repositories.iter().flatten().cloned().collect();
        used.retain(|git| repositories::was_used_since(git, self.began));
        self.remove_leftovers();

        let mut transaction = Transaction {
            steps: self.steps(changes),
            repositories,
            skipped: HashSet::new(),
            knock_on: KnockOn::default(),
        };
        transaction.find_conflicts(overwrite, &used);
        let mut unborn: HashSet<PathBuf> = used
            .iter()
            .flat_map(|git| repositories::unborn_heads(git))
            .collect();
        // The run itself may have begun a branch with no commits.
        unborn.extend(
            changes
                .iter()
                .filter(|change| change.relative.ends_with("HEAD"))
                .map(Change::path),
        );
        let checked_out = used.clone();
        // The host may have pruned an object that the run went on to use.
        used.retain(|git| !transaction.knock_on.has_refused(git) && is_intact(git));
        transaction.prepare();
        let _uninterrupted = Uninterrupted::begin(self)?;
        let committed = self.flush_trees().map(|()| transaction.commit());
        for git in used.into_iter().filter(|git| !is_intact(git)) {
            transaction.refuse_repository(
                &git,
                "it needs git objects that have been pruned since the run began",
            );
        }
        for git in checked_out.iter().filter(|git| {
            repositories::unborn_heads(git)
                .iter()
                .any(|head| !unborn.contains(head))
        }) {
            transaction.refuse_repository(
                git,
                "it removes a branch that has been checked out since the run began",
            );
        }
        self.take_back_refused(&mut transaction.steps)?;
        transaction.set_modes();
        self.flush_trees()?;
        self.remove_leftovers();
        committed?;

        let Transaction { steps, skipped, .. } = transaction;
        let is_kept = |index: &&usize| {
            changes[**index].kind() == Kind::File && steps[**index].refusal.is_none()
        };
        let kept_objects = skipped.iter().filter(is_kept).count();
        Ok(Applied {
            refused: steps
                .into_iter()
                .filter_map(|step| Some((step.change, step.refusal?)))
                .collect(),
            kept_objects,
        })
    }

    /// Each spare name is in the nearest directory that is there both before and after.
    fn steps<'a>(&self, changes: &'a [Change]) -> Vec<Step<'a>> {
        let removed: HashSet<PathBuf> = changes
            .iter()
            .filter(|change| change.new.is_none())
            .map(Change::path)
            .collect();
        let is_lasting = |directory: &Path| {
            !removed.contains(directory)
                && ShortPath::through_no_link(&directory.join("entry")).is_ok()
        };
        let mut holders = HashMap::<PathBuf, PathBuf>::new();
        let step = |(index, change): (usize, &'a Change)| {
            let path = change.path();
            let parent = path.parent().unwrap_or(&path);
            let mut passed = Vec::new();
            let holder = parent.ancestors().find_map(|each| {
                let known = holders.get(each).cloned();
                passed.extend(known.is_none().then_some(each));
                known.or_else(|| is_lasting(each).then(|| each.into()))
            });
            let holder = holder.unwrap_or_default();
            holders.extend(passed.into_iter().map(|each| (each.into(), holder.clone())));
            let spare = holder.join(format!("{}-{index}", spare_prefix(&self.id)));
            Step::new(change, spare)
        };
        changes.iter().enumerate().map(step).collect()
    }

    /// If this fails, the spare names stay, since one of them has the user's file.
    fn take_back_refused(&self, steps: &mut [Step]) -> io::Result<()> {
        let mut order: Vec<&mut Step> = steps
            .iter_mut()
            .filter(|step| step.refusal.is_some() && step.is_done())
            .collect();
        order.sort_by_key(|step| phase(step));
        let mut restored = BTreeMap::<PathBuf, Vec<(PathBuf, Status)>>::new();
        for step in order.into_iter().rev() {
            let change = step.change;
            step.take_back().map_err(|error| {
                let (path, spare) = (change.path(), &step.spare);
                io::Error::other(format!(
                    "{} could not be put back from {}: {}",
                    path.display(),
                    spare.display(),
                    describe(&error)
                ))
            })?;
            let now = change.on_host().as_ref().map(Status::from);
            if let Some(now) = now.filter(|now| {
                change.old == step.expected
                    && change.old.is_some_and(|old| old.is_still_but_renamed(*now))
            }) {
                restored
                    .entry(change.staged_tree.base())
                    .or_default()
                    .push((change.relative.clone(), now));
            }
        }
        // The renames have altered their change times. On a full disk, they show as conflicts instead.
        for (base, entries) in restored {
            _ = snapshot::read(&base)
                .and_then(|old| snapshot::write(&old.into_iter().chain(entries).collect(), &base));
        }
        Ok(())
    }

    /// Removes the files with spare names, also those that a killed `apply` left.
    pub fn remove_leftovers(&self) {
        let mut directories = HashSet::new();
        for change in self
            .staged_trees()
            .flat_map(|staged_tree| staged_tree.all_changes().unwrap_or_default())
        {
            directories.extend(change.path().parent().map(PathBuf::from));
        }
        remove_spares(&self.id, &directories);
    }

    fn flush_trees(&self) -> io::Result<()> {
        // One that is gone has had all its changes refused.
        self.staged_trees()
            .filter(|staged_tree| staged_tree.lower.is_dir())
            .try_for_each(|staged_tree| flush(&staged_tree.lower))
    }
}

impl Transaction<'_> {
    fn spread(&mut self) {
        self.knock_on.spread(&mut self.steps, &self.repositories);
    }

    /// `used` are the git directories that the host has worked in since the run began.
    fn find_conflicts(&mut self, overwrite: bool, used: &BTreeSet<Rc<Path>>) {
        for (index, step) in self.steps.iter_mut().enumerate() {
            let change = step.change;
            let used = change
                .git_directory
                .as_ref()
                .filter(|git| used.contains(*git) && change.new.is_none());
            if used.is_some() && change.is_git_object() {
                self.skipped.insert(index);
            } else if !overwrite && change.state() == State::Conflict {
                step.refusal = Some(CHANGED.into());
            }
        }
        self.spread();
    }

    fn is_wanted(&self, index: usize) -> bool {
        let has_fallen = self.repositories[index]
            .as_ref()
            .is_some_and(|git| self.knock_on.has_refused(git));
        self.steps[index].refusal.is_none() && !has_fallen && !self.skipped.contains(&index)
    }

    fn refuse(&mut self, index: usize, error: &io::Error) {
        let step = &mut self.steps[index];
        if error.kind() != ErrorKind::DirectoryNotEmpty {
            step.refusal = Some(describe(error));
        } else if step.change.is_gits() {
            self.skipped.insert(index);
            return;
        } else {
            step.refusal = Some("it holds files that were not staged for removal".into());
            if !step.change.makes_way {
                return self.knock_on.excuse(index);
            }
        }
        self.knock_on
            .add(index, step, self.repositories[index].as_ref());
    }

    fn refuse_repository(&mut self, git: &Path, why: &str) {
        let steps = self
            .steps
            .iter_mut()
            .filter(|step| step.change.git_directory.as_deref() == Some(git));
        for step in steps.filter(|step| step.is_done() && step.change.moves_git_head()) {
            step.refusal.get_or_insert_with(|| why.into());
        }
        self.spread();
    }

    fn prepare(&mut self) {
        let mut links = HardLinks::new();
        for index in 0..self.steps.len() {
            if self.is_wanted(index)
                && let Err(error) = self.steps[index].prepare(&mut links)
            {
                self.refuse(index, &error);
            }
        }
        self.spread();
    }

    fn commit(&mut self) {
        for current in [
            Phase::MakeWay,
            Phase::Add,
            Phase::Replace,
            Phase::MoveBranches,
            Phase::Remove,
        ] {
            for index in 0..self.steps.len() {
                if phase(&self.steps[index]) == current
                    && self.is_wanted(index)
                    && let Err(error) = self.steps[index].commit()
                {
                    self.refuse(index, &error);
                }
            }
            self.spread();
        }
    }

    fn set_modes(&mut self) {
        for step in self.steps.iter_mut().rev() {
            if let Err(error) = step.set_mode() {
                step.refusal = Some(describe(&error));
            }
        }
    }
}

fn spare_prefix(id: &str) -> String {
    format!(".cofferdam-{id}")
}

pub(crate) fn remove_spares(id: &str, directories: &HashSet<PathBuf>) {
    let prefix = spare_prefix(id);
    for directory in directories {
        let names = tree::entries(directory)
            .into_iter()
            .flatten()
            .map(|entry| entry.file_name());
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            // A directory stays if the user has just put something in it.
            _ = ShortPath::through_no_link(&directory.join(name))
                .and_then(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)));
        }
    }
}

fn phase(step: &Step) -> Phase {
    let change = step.change;
    match change.new {
        None if change.makes_way => Phase::MakeWay,
        None => Phase::Remove,
        Some((Kind::Directory, _)) => Phase::Add,
        Some(_) if change.is_git_object() => Phase::Add,
        Some(_) if change.is_gits() => Phase::MoveBranches,
        Some(_) if step.expected.is_some() => Phase::Replace,
        Some(_) => Phase::Add,
    }
}

fn flush(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(path)?)?)
}
