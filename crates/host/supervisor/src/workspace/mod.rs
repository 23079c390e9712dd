//! Letting git and editors' settings change inside, while the host's copies change only safely.
//!
//! A role gets its own copy of each git config, and the user's command gets an overlay on each
//! directory of settings. What the user must accept ends up in a stage.

pub mod beside;
mod config_copy;
pub mod half_switch;
pub mod leftovers;
mod worktrees;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, btree_map};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::{private_directory, short_name};
use cofferdam_git::edit::Edit;
use cofferdam_plan::can_hold_layers;
use cofferdam_policy::{Access, MAIN};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::inside::GIT_CONFIGS;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::setup::{SetupError, Step, describe};
use cofferdam_stage::{Pending, Stage, State};

use self::config_copy::ConfigCopy;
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
    runs_command: bool,
    /// By the role, and the host's file.
    copies: RefCell<BTreeMap<(String, PathBuf), ConfigCopy>>,
    /// Without `--stage`, where the changes that need the user's acceptance are.
    pending: OnceCell<Stage>,
    /// The protected directories that `main` can change.
    layered: RefCell<Vec<PathBuf>>,
    worktree_directories: RefCell<Vec<WorktreeDirectory>>,
}

impl cofferdam_plan::Workspace for Workspace {
    fn open(
        &self,
        role: &str,
        configs: &[&Path],
        directories: &[&Path],
    ) -> Result<Vec<Entry>, SetupError> {
        // Two mounts of one overlay would show stale files, so only one role can have it.
        let is_users_command = role == MAIN && self.runs_command;
        let mut entries = if is_users_command {
            self.open_directories(directories)?
        } else {
            Vec::new()
        };
        entries.extend(
            self.copy_configs(role, configs, is_users_command)
                .step("copy git's config")?,
        );
        Ok(entries)
    }
}

impl Workspace {
    pub fn new(
        context: Rc<Context>,
        copies_directory: PathBuf,
        is_staged: bool,
        runs_command: bool,
    ) -> Self {
        Self {
            context,
            copies_directory,
            is_staged,
            runs_command,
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
                .replace(directories.iter().map(PathBuf::from).collect());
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
        if directories.is_empty() && !Stage::has_pending(&host_env.state, &host_env.directory) {
            return Ok(entries);
        }
        let overlays = self
            .pending(directories)
            .step("create a stage for protected settings")?
            .overlays();
        for overlay in overlays
            .into_iter()
            .filter(|overlay| directories.contains(&&*overlay.lower))
        {
            self.layered.borrow_mut().push(overlay.lower.to_path_buf());
            entries.push(Entry {
                path: overlay.lower.clone(),
                content: Content::Layered(overlay),
            });
        }
        Ok(entries)
    }

    fn pending(&self, trees: &[&Path]) -> io::Result<&Stage> {
        if let Some(stage) = self.pending.get() {
            return Ok(stage);
        }
        let Context {
            host_env, reporter, ..
        } = &*self.context;
        let Pending { stage, set_aside } =
            Stage::open_pending(&host_env.state, &host_env.directory, trees, &|warning| {
                reporter.warn(warning)
            })?;
        set_aside
            .into_iter()
            .for_each(|id| reporter.note(Note::PendingConflict { id }));
        Ok(self.pending.get_or_init(|| stage))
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
                    .filter(|_| sees_pending)
                    .map(|stage| ready_edits(stage, config));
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
        cofferdam_files::is_within(path, &*self.layered.borrow())
            || self
                .copies
                .borrow()
                .contains_key(&(MAIN.into(), path.into()))
    }

    /// Whether the host's `config` has gained nothing but harmless settings during the run.
    pub fn has_changed_harmlessly(&self, config: &Path) -> bool {
        let copies = self.copies.borrow();
        copies
            .iter()
            .any(|((_, path), copy)| path == config && copy.has_host_changed_harmlessly())
    }

    pub fn has_copies(&self) -> bool {
        !self.copies.borrow().is_empty()
    }

    /// Carries harmless settings to the host's configs, and the host's own changes to the copies.
    pub fn sync(&self, is_last: bool) {
        for copy in self.copies.borrow_mut().values_mut() {
            copy.sync(self.context.layers, !self.is_staged, is_last);
        }
    }

    /// When the workers are gone: stages what the user must accept, and says what became of it all.
    pub fn finish(&self, stage: Option<&Stage>) {
        let reporter = &self.context.reporter;
        for ((_, config), copy) in self.copies.take() {
            let lost = |why| Warning::GitSettingsLost {
                config: (&config).into(),
                why,
            };
            let keys = copy.refused();
            if !keys.is_empty() {
                reporter.warn(Warning::GitSettingsRefused {
                    config: (&config).into(),
                    keys,
                });
            }
            if let Some(why) = &copy.failure {
                reporter.warn(lost(why.clone()));
            } else if let Err(error) = self.stage_edits(stage, &config, &copy) {
                reporter.warn(lost(describe(&error)));
            }
        }
        self.worktree_directories.take();
        if let Some(pending) = self.pending.get() {
            self.report(pending);
        }
    }

    fn stage_edits(
        &self,
        stage: Option<&Stage>,
        config: &Path,
        copy: &ConfigCopy,
    ) -> io::Result<()> {
        let waiting = copy.waiting();
        if waiting.is_empty() && copy.inherited.is_empty() {
            return Ok(());
        }
        let stage = stage.map_or_else(|| self.pending(&[]), Ok)?;
        // What this role never saw is another's to change.
        let was_seen = |edit: &Edit| {
            copy.inherited
                .iter()
                .chain(&waiting)
                .any(|seen| seen.key == edit.key)
        };
        let mut edits: Vec<Edit> = stage
            .git_settings_for(config)
            .edits
            .into_iter()
            .map(|(edit, _)| edit)
            .filter(|edit| !was_seen(edit))
            .collect();
        edits.extend(waiting);
        stage.set_git_settings(config, &edits)
    }

    fn report(&self, pending: &Stage) {
        if pending.is_empty() && pending.discard().is_ok() {
            return;
        }
        let directory = &self.context.host_env.directory;
        let files = pending
            .changes(&|_, _| false)
            .unwrap_or_default()
            .into_iter()
            .map(|change| {
                let path = change.path();
                path.strip_prefix(directory)
                    .unwrap_or(&path)
                    .display()
                    .to_string()
            });
        let settings = pending
            .git_settings()
            .into_iter()
            .flat_map(|settings| settings.edits);
        let changes = settings
            .map(|(edit, _)| format!("git's {}", edit.key))
            .chain(files)
            .collect();
        self.context.reporter.note(Note::Pending {
            id: pending.id.clone(),
            changes,
        });
    }
}

fn ready_edits(stage: &Stage, config: &Path) -> Vec<Edit> {
    let edits = stage.git_settings_for(config).edits.into_iter();
    edits
        .filter(|(_, state)| *state == State::Ready)
        .map(|(edit, _)| edit)
        .collect()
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
