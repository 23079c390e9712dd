//! The stage of a run without `--stage`, which holds only its changes to protected settings.
//!
//! The next run in the same project goes on with it. Otherwise git there would find the settings of
//! the branch that the earlier run left, and take them for edits. So that no run need read every
//! stage, the state directory's `pending` has a directory for each project, with a file named after each.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_files::{private_directory, short_name};

use crate::{Stage, State};

/// A file that only such a stage has. If git made some of the changes, it holds git's `HEAD`.
pub(crate) const PENDING: &str = "pending";

/// The pending stages of one project that no run is using.
#[derive(Default)]
pub struct Pending {
    /// The one to go on with, which is locked until it is dropped.
    pub usable: Option<Stage>,
    /// The rest, such as those whose files the host has changed too.
    pub others: Vec<Stage>,
}

impl Pending {
    /// Also removes those in which nothing waits any more. `head` is the content of git's `HEAD`.
    pub fn find(state: &Path, project: &Path, head: &[u8]) -> Self {
        let (mut found, mut stages) = (Self::default(), Vec::new());
        for entry in index(state, project)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let mut stage = Stage::at(
                cofferdam_files::resolve_existing_part(&state.join("stages"))
                    .join(entry.file_name()),
            );
            if stage.lock().is_ok() && !(stage.is_empty() && stage.discard().is_ok()) {
                stages.push(stage);
            } else if !stage.path.exists() {
                // If it stays, the next run tries again.
                _ = fs::remove_file(entry.path());
            }
        }
        stages.sort_by_key(|stage| std::cmp::Reverse(stage.began));
        for stage in stages {
            match found.usable {
                None if stage.can_continue(head) => found.usable = Some(stage),
                _ => found.others.push(stage),
            }
        }
        found
    }
}

impl Stage {
    /// A new one, with no trees yet.
    pub fn create_pending(state: &Path, project: &Path) -> io::Result<Self> {
        let stage = Self::create(state, project, &[], &[], &|_| {})?;
        fs::write(stage.path.join(PENDING), "")?;
        fs::write(
            private_directory(&index(state, project))?.join(&stage.id),
            "",
        )?;
        Ok(stage)
    }

    /// Whether it is such a stage.
    pub fn is_pending(&self) -> bool {
        self.path.join(PENDING).exists()
    }

    /// Records that its changes belong to the branch that `head` names, or with nothing, to none.
    pub fn tie_to_branch(&self, head: &[u8]) -> io::Result<()> {
        fs::write(self.path.join(PENDING), head)
    }

    fn can_continue(&self, head: &[u8]) -> bool {
        let is_for_branch =
            fs::read(self.path.join(PENDING)).is_ok_and(|own| own.is_empty() || own == head);
        is_for_branch
            && self.fault.is_none()
            && !self.is_partly_applied()
            && self.conflicts().is_ok_and(|paths| paths.is_empty())
    }

    /// Whether nothing is left to apply. The run must be over.
    pub fn is_empty(&self) -> bool {
        self.changes(&|_, _| false)
            .is_ok_and(|changes| changes.is_empty())
            && self.git_settings().is_empty()
    }

    /// The files that the host has changed too.
    pub fn conflicts(&self) -> io::Result<Vec<PathBuf>> {
        let files = self
            .changes(&|_, _| false)?
            .into_iter()
            .filter(|change| change.state() == State::Conflict);
        let configs = self
            .git_settings()
            .into_iter()
            .filter(|settings| settings.is_in_conflict());
        Ok(files
            .map(|change| change.path())
            .chain(configs.map(|settings| settings.config))
            .collect())
    }
}

fn index(state: &Path, project: &Path) -> PathBuf {
    state.join("pending").join(short_name(project))
}
