//! Letting git and editors' settings change inside, while the host's copies change only safely.
//!
//! A role gets its own copy of each git config, and the user's command gets an overlay on each
//! directory of settings. What the user must accept ends up in a stage.

pub mod beside;
mod config_copy;
pub mod half_switch;
pub mod leftovers;
mod pending;
mod worktrees;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashSet, btree_map};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::{private_directory, short_name};
use cofferdam_git::edit::Edit;
use cofferdam_plan::can_hold_layers;
use cofferdam_policy::{Access, MAIN};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::inside::GIT_CONFIGS;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, describe};
use cofferdam_stage::git_settings::GitSettings;
use cofferdam_stage::{Stage, State};
use cofferdam_state::live;

use self::config_copy::ConfigCopy;
use self::pending::PendingStage;
use self::worktrees::WorktreeDirectory;
use crate::context::Context;

/// Any further config stays read-only.
const MAX_COPIES: usize = 256;

pub struct Workspace {
    context: Rc<Context>,
    /// It has a directory of copies for each role, and is removed with the run.
    copies_directory: PathBuf,
    /// The run has `--stage`, so nothing at all reaches the host's files.
    is_staged: bool,
    /// What earlier runs have left in its stage.
    staged_settings: Vec<GitSettings>,
    /// By the role, and the host's file.
    copies: RefCell<BTreeMap<(String, PathBuf), ConfigCopy>>,
    pending: OnceCell<PendingStage>,
    /// The protected directories that `main` can change, and their inodes.
    layered: RefCell<BTreeMap<PathBuf, Option<u64>>>,
    worktree_directories: RefCell<Vec<WorktreeDirectory>>,
}

impl cofferdam_plan::Workspace for Workspace {
    fn locate(&self, top: &Path, git: Option<&Path>) {
        self.pending
            .get_or_init(|| PendingStage::new(self.context.clone(), top, git));
    }

    fn open(
        &self,
        role: &str,
        configs: &[&Path],
        directories: &[&Path],
    ) -> Result<Vec<Entry>, SetupError> {
        // Two mounts of one overlay would show stale files, so only one role can have it.
        let is_users_command = role == MAIN && self.context.runs_command;
        let mut entries = if is_users_command {
            self.open_directories(directories)?
        } else {
            Vec::new()
        };
        entries.extend(
            self.copy_configs(role, configs, is_users_command)
                .step("copy git's config")?,
        );
        let Context {
            id,
            host_env,
            policy,
            reporter,
            users_project,
            ..
        } = &*self.context;
        if is_users_command
            && policy.roles[MAIN]
                .grants
                .denial_log
                .as_ref()
                .is_some_and(|is_on| is_on.value)
        {
            let shown = live::file(&host_env.state, id, "denials").and_then(|path| {
                reporter
                    .denials
                    .show_inside(&path, users_project.as_ref().map(|_| &**id))
            });
            entries.extend(shown.step("create the log of denials")?);
        }
        Ok(entries)
    }
}

impl Workspace {
    /// Only a run with `--stage` has `staged_settings`.
    pub fn new(
        context: Rc<Context>,
        copies_directory: PathBuf,
        staged_settings: Option<Vec<GitSettings>>,
    ) -> Self {
        Self {
            context,
            copies_directory,
            is_staged: staged_settings.is_some(),
            staged_settings: staged_settings.unwrap_or_default(),
            copies: RefCell::default(),
            pending: OnceCell::new(),
            layered: RefCell::default(),
            worktree_directories: RefCell::default(),
        }
    }

    fn open_directories(&self, directories: &[&Path]) -> Result<Vec<Entry>, SetupError> {
        let host_env = &self.context.host_env;
        if self.is_staged {
            self.layered
                .replace(directories.iter().map(|path| (path.into(), None)).collect());
            return Ok(directories.iter().map(|path| writable(path)).collect());
        }
        let mut entries = Vec::new();
        for directory in directories
            .iter()
            .filter_map(|path| WorktreeDirectory::hold(path))
        {
            entries.push(writable(&directory.path));
            self.worktree_directories.borrow_mut().push(directory);
        }
        let directories = if directories.is_empty() || can_hold_layers(&host_env.state) {
            directories
        } else {
            &[]
        };
        let overlays = self
            .pending
            .get()
            .map(|pending| pending.overlays(directories))
            .transpose();
        let overlays = overlays
            .step("create a stage for protected settings")?
            .unwrap_or_default();
        for overlay in overlays
            .into_iter()
            .filter(|overlay| directories.contains(&&*overlay.lower))
        {
            self.layered
                .borrow_mut()
                .insert(overlay.lower.to_path_buf(), inode(&overlay.lower));
            entries.push(Entry {
                path: overlay.lower.clone(),
                content: Content::Layered(overlay),
            });
        }
        Ok(entries)
    }

    fn copy_configs(
        &self,
        role: &str,
        configs: &[&Path],
        sees_pending: bool,
    ) -> io::Result<Vec<Entry>> {
        if configs.is_empty() {
            return Ok(Vec::new());
        }
        let (directory, mut copies) = (
            private_directory(&self.copies_directory.join(role))?,
            self.copies.borrow_mut(),
        );
        let shown = Content::Host {
            source: (&directory).into(),
            access: Access::Write,
        };
        let mut entries = vec![Entry {
            path: GIT_CONFIGS.into(),
            content: shown,
        }];
        for config in configs.iter().take(MAX_COPIES) {
            let (key, name) = ((role.to_owned(), config.to_path_buf()), short_name(config));
            if let btree_map::Entry::Vacant(slot) = copies.entry(key) {
                let pending = self
                    .pending
                    .get()
                    .and_then(PendingStage::opened)
                    .filter(|_| sees_pending)
                    .map(|stage| ready_edits(&stage.git_settings_for(config)));
                let pending = self
                    .staged_settings
                    .iter()
                    .find(|settings| settings.config == *config)
                    .map(ready_edits)
                    .or(pending);
                // One that is a link, or too long, stays read-only.
                let Ok(copy) =
                    ConfigCopy::create(config, directory.join(&name), pending.unwrap_or_default())
                else {
                    continue;
                };
                slot.insert(copy);
            }
            entries.push(Entry {
                path: (*config).into(),
                content: Content::LinkToCopy(Path::new(GIT_CONFIGS).join(name).into()),
            });
        }
        Ok(entries)
    }

    /// Whether `main` can change `path`, although it is protected.
    pub fn is_editable(&self, path: &Path) -> bool {
        cofferdam_files::is_within(path, self.layered.borrow().keys())
            || self
                .copies
                .borrow()
                .contains_key(&(MAIN.into(), path.into()))
    }

    /// Whether what has happened to the protected `path` on the host needs no warning. No worker can
    /// write beneath an overlay, unless the host replaces the directory itself.
    pub fn has_changed_harmlessly(&self, path: &Path) -> bool {
        let is_still_layered = self
            .layered
            .borrow()
            .get(path)
            .is_some_and(|was| was.is_some() && *was == inode(path));
        is_still_layered
            || self
                .copies
                .borrow()
                .iter()
                .any(|((_, config), copy)| config == path && copy.has_host_changed_harmlessly())
    }

    pub fn has_overlays(&self) -> bool {
        self.is_staged || !self.layered.borrow().is_empty()
    }

    pub fn has_copies(&self) -> bool {
        !self.copies.borrow().is_empty()
    }

    /// Carries harmless settings to the host's configs, the host's own changes to the copies, and what
    /// the user must accept to a stage. That is done at once, so that it outlasts a kill.
    pub fn sync(&self, stage: Option<&Stage>) {
        for ((_, config), copy) in self.copies.borrow_mut().iter_mut() {
            if copy.sync(self.context.layers, !self.is_staged)
                && let Err(error) = self.stage_edits(stage, config, copy)
            {
                copy.failure = Some(describe(&error));
            }
        }
    }

    /// Reads the copies for the last time. They are removed when the zygote ends.
    pub fn read_copies(&self) {
        for copy in self.copies.borrow_mut().values_mut() {
            copy.read(self.context.layers);
        }
    }

    /// Carries over what `read_copies` found. The guard must have ended, or it could take this write for a worker's.
    pub fn last_sync(&self, stage: Option<&Stage>) {
        for ((_, config), copy) in self.copies.borrow_mut().iter_mut() {
            copy.finish(!self.is_staged);
            if let Err(error) = self.stage_edits(stage, config, copy) {
                copy.failure = Some(describe(&error));
            }
        }
    }

    fn stage_edits(
        &self,
        stage: Option<&Stage>,
        config: &Path,
        copy: &mut ConfigCopy,
    ) -> io::Result<()> {
        let waiting = copy.waiting();
        if waiting == copy.staged || copy.failure.is_some() {
            return Ok(());
        }
        let stage = stage.map_or_else(
            || self.pending.get().ok_or(io::ErrorKind::NotFound)?.open(),
            Ok,
        )?;
        // What this role never saw is another's to change.
        let seen: HashSet<&str> = copy
            .staged
            .iter()
            .chain(&waiting)
            .map(|edit| edit.key.as_str())
            .collect();
        let stored = stage
            .git_settings_for(config)
            .edits
            .into_iter()
            .map(|(edit, _)| edit);
        let edits: Vec<Edit> = stored
            .filter(|edit| !seen.contains(edit.key.as_str()))
            .chain(waiting.clone())
            .collect();
        stage.set_git_settings(config, &edits)?;
        copy.staged = waiting;
        Ok(())
    }

    /// Says what became of it all, when the workers are gone.
    pub fn finish(&self) {
        let reporter = &self.context.reporter;
        for ((_, config), copy) in self.copies.take() {
            let keys = copy.refused();
            if !keys.is_empty() {
                reporter.warn(Warning::GitSettingsRefused {
                    config: (&config).into(),
                    keys,
                });
            }
            if let Some(why) = copy.failure {
                reporter.warn(Warning::GitSettingsLost {
                    config: config.into(),
                    why,
                });
            }
        }
        self.worktree_directories.take();
        self.pending
            .get()
            .into_iter()
            .for_each(PendingStage::finish);
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|file| file.ino())
}

fn ready_edits(settings: &GitSettings) -> Vec<Edit> {
    let ready = settings
        .edits
        .iter()
        .filter(|(_, state)| *state == State::Ready);
    ready.map(|(edit, _)| edit.clone()).collect()
}

fn writable(path: &Path) -> Entry {
    Entry {
        path: path.into(),
        content: Content::Host {
            source: path.into(),
            access: Access::Write,
        },
    }
}
