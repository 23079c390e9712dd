//! What lets the user see afterwards what a run did, and undo it: its record and its checkpoint.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_plan::Planner;
use cofferdam_policy::{FileRules, Source};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::setup::{SetupError, Step, describe};
use cofferdam_stage::checkpoint::{Checkpoint, Scope};
use cofferdam_stage::{Change, Kind};
use cofferdam_state::runs::{RunRecord, StoredPath};

use crate::context::Context;

const MAX_STAGED_PATHS: usize = 20_000;

pub struct Recorder {
    context: Rc<Context>,
    record: RefCell<Option<(RunRecord, Option<File>)>>,
    checkpoint: RefCell<Option<Checkpoint>>,
    wants_checkpoint: Cell<bool>,
}

impl Recorder {
    /// A staged run changes nothing, and so needs no checkpoint.
    pub fn new(context: Rc<Context>, is_staged: bool) -> Self {
        let is_enabled = context
            .policy
            .checkpoints
            .enabled
            .as_ref()
            .is_some_and(|enabled| enabled.value);
        Self {
            context,
            record: RefCell::default(),
            checkpoint: RefCell::default(),
            wants_checkpoint: Cell::new(is_enabled && !is_staged),
        }
    }

    pub fn begin(&self, command: String, audit: &Path, stage: Option<String>) {
        let host_env = &self.context.host_env;
        let mut record = RunRecord::new(self.context.id.clone(), &host_env.directory, command);
        (record.audit, record.stage) = (Some(StoredPath(audit.into())), stage);
        match record.store(&host_env.state) {
            Ok(lock) => drop(self.record.replace(Some((record, lock)))),
            Err(error) => self.context.reporter.warn(Warning::NotRecorded {
                why: describe(&error),
            }),
        }
    }

    fn is_asked_by_flag(&self) -> bool {
        self.context
            .policy
            .checkpoints
            .enabled
            .as_ref()
            .is_some_and(|enabled| matches!(enabled.source, Source::Flag(_)))
    }

    /// Stores the trees that the `planner`'s roles can write, before they can. Without the flag, a run
    /// goes on if that fails.
    pub fn store_trees<'a>(
        &self,
        planner: &Planner,
        rules: impl Iterator<Item = &'a FileRules>,
    ) -> Result<(), SetupError> {
        if !self.wants_checkpoint.get() || planner.writable().is_empty() {
            return Ok(());
        }
        let mut scope = Scope::new(
            &self.context.host_env.home,
            &self.context.policy.checkpoints,
        );
        rules.for_each(|rules| scope.hide_as(rules));
        scope.protected.extend(planner.protected().cloned());
        scope.sealed.extend(planner.hidden().iter().cloned());
        match self.try_to_store(scope, planner.writable()) {
            Err(error) if !self.is_asked_by_flag() => {
                self.wants_checkpoint.set(false);
                self.context.reporter.warn(Warning::NoCheckpoint {
                    why: describe(&error),
                });
                Ok(())
            }
            stored => stored.step("make a checkpoint"),
        }
    }

    fn try_to_store(&self, scope: Scope, trees: &[PathBuf]) -> io::Result<()> {
        let Context {
            id,
            host_env,
            reporter,
            ..
        } = &*self.context;
        let mut slot = self.checkpoint.borrow_mut();
        let checkpoint = match &mut *slot {
            Some(checkpoint) => checkpoint,
            None => slot.insert(Checkpoint::create(&host_env.state, id)?),
        };
        let warnings = checkpoint.add_trees(scope, trees, &|| reporter.note(Note::Storing))?;
        warnings
            .into_iter()
            .for_each(|warning| reporter.warn(warning));
        Ok(())
    }

    pub fn has_checkpoint(&self) -> bool {
        self.wants_checkpoint.get()
    }

    pub fn note_still_running(&self) {
        self.checkpoint
            .borrow()
            .iter()
            .for_each(Checkpoint::note_still_running);
    }

    pub fn note_staged(&self, changes: &[Change]) {
        let listed = changes
            .iter()
            .filter(|change| change.kind() != Kind::Directory && change.summed_under().is_none());
        let listed = listed
            .take(MAX_STAGED_PATHS)
            .map(|change| (change.verb().into(), StoredPath(change.path())));
        if let Some((record, _)) = &mut *self.record.borrow_mut() {
            record.staged = listed.collect();
        }
    }

    /// The workers must be gone. `made_by_host` are known not to be the run's.
    pub fn finish_checkpoint(&self, made_by_host: &BTreeSet<PathBuf>) {
        let reporter = &self.context.reporter;
        match self
            .checkpoint
            .take()
            .map(|mut checkpoint| checkpoint.finish(made_by_host))
        {
            Some(Ok(count @ 1..)) if self.is_asked_by_flag() || self.context.terminal.is_some() => {
                reporter.note(Note::Undoable {
                    id: self.context.id.clone(),
                    count,
                })
            }
            Some(Err(error)) => reporter.warn(Warning::NoCheckpoint {
                why: describe(&error),
            }),
            _ => {}
        }
    }

    pub fn finish(&self, outcome: &Outcome) {
        let exit_code = match outcome {
            Outcome::Ended(ending) => Some(ending.code()),
            Outcome::Answer(_) => Some(0),
            Outcome::Failed(_) => None,
        };
        if let Some((record, _lock)) = self.record.take()
            && let Err(error) =
                record.finish(&self.context.host_env.state, outcome.summary(), exit_code)
        {
            self.context.reporter.warn(Warning::NotRecorded {
                why: describe(&error),
            });
        }
    }
}
