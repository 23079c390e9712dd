//! The stage of a run without `--stage`, which holds only its changes to protected settings.
//!
//! The next run in the same directory goes on with it. Otherwise git there would find the
//! settings of the branch that the earlier run left, and take them for edits.

use std::fs;
use std::io;
use std::path::Path;

use cofferdam_files::digest;
use cofferdam_protocol::notice::Warning;

use crate::staged_tree::StagedTree;
use crate::{Stage, State, unique_id};

/// A file that only such a stage has.
pub(crate) const PENDING: &str = "pending";

/// What [`Stage::open_pending`] returns.
pub struct Pending {
    /// It is locked until it is dropped.
    pub stage: Stage,
    /// The new id of an earlier one that could not be continued, since the host has changed the same files.
    pub set_aside: Option<String>,
}

impl Stage {
    /// Whether it is such a stage.
    pub fn is_pending(&self) -> bool {
        self.path.join(PENDING).exists()
    }

    /// Whether runs in `directory` have one.
    pub fn has_pending(state: &Path, directory: &Path) -> bool {
        state.join("stages").join(id_for(directory)).exists()
    }

    /// Continues the one of `directory`, or makes one, with an overlay for each of `trees`.
    pub fn open_pending(
        state: &Path,
        directory: &Path,
        trees: &[&Path],
        warn: &dyn Fn(Warning),
    ) -> io::Result<Pending> {
        let (id, mut set_aside) = (id_for(directory), None);
        let mut earlier = Self::at(state.join("stages").join(&id));
        if earlier.directory == directory && earlier.fault.is_none() && earlier.lock().is_ok() {
            match earlier.states() {
                Ok(states) if states.is_empty() => earlier.discard()?,
                Ok(states)
                    if !states.contains(&State::Conflict) && !earlier.is_partly_applied() =>
                {
                    earlier.resume(trees, warn)?;
                    return Ok(Pending {
                        stage: earlier,
                        set_aside,
                    });
                }
                _ => fs::rename(
                    &earlier.path,
                    earlier.path.with_file_name(set_aside.insert(unique_id())),
                )?,
            }
        }
        let create = |id: &str| Self::create_as(id, state, directory, trees, trees, true, warn);
        // Another run has that id, or has just taken it.
        let stage = if earlier.path.exists() {
            create(&unique_id())
        } else {
            create(&id).or_else(|_| create(&unique_id()))
        };
        Ok(Pending {
            stage: stage?,
            set_aside,
        })
    }

    /// Whether nothing is left to apply. The run must be over.
    pub fn is_empty(&self) -> bool {
        self.states().is_ok_and(|states| states.is_empty())
    }

    fn states(&self) -> io::Result<Vec<State>> {
        let settings = self
            .git_settings()
            .into_iter()
            .flat_map(|settings| settings.edits);
        let files = self.changes(&|_, _| false)?;
        Ok(files
            .iter()
            .map(|change| change.state())
            .chain(settings.map(|(_, state)| state))
            .collect())
    }

    fn resume(&self, trees: &[&Path], warn: &dyn Fn(Warning)) -> io::Result<()> {
        for tree in trees {
            match self
                .staged_trees()
                .find(|staged_tree| staged_tree.lower == *tree)
            {
                Some(staged_tree) => staged_tree.resume()?,
                None => StagedTree::create(
                    &self.path.join(self.tree_paths().count().to_string()),
                    tree,
                    warn,
                )?,
            }
        }
        self.write_protected(self.overlays().iter().map(|overlay| &*overlay.lower))
    }
}

fn id_for(directory: &Path) -> String {
    digest(directory.as_os_str().as_encoded_bytes())[..8].into()
}
