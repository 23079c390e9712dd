//! Judging what a run has left that the host would take commands from.
//!
//! A git directory that was made inside gets the same check as a change to the user's own. Other
//! files are only named, unless they are plainly harmless.
//!
//! Each config is read here and not in a helper, since one that was taken over could pass any
//! config by its answer alone.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{self, ShortPath};
use cofferdam_files::{follow_git_pointer, is_within, read_through_no_link};
use cofferdam_git::edit::comment_out;
use cofferdam_git::git_config::{Settings, split_key};
use cofferdam_git::risk::refused_in_new;
use cofferdam_plan::{Found, PostRunCheck};
use cofferdam_policy::path_class::holds_worktrees;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_stage::git_settings::read_config;
use cofferdam_state::provenance::{Owner, Provenance};

use super::Workspace;
use crate::report::Notice;

const MAX_COMPARED_BYTES: u64 = 1 << 20;

pub struct Leftovers<'a> {
    pub check: &'a PostRunCheck,
    pub found: Found,
    /// The protected files that the guard saw the host make. It can be misled, so these are still
    /// named, and only not changed.
    pub made_by_host: &'a BTreeSet<PathBuf>,
    pub workspace: &'a Workspace,
}

impl Leftovers<'_> {
    /// Disables what a new git directory would run, and returns what to tell the user.
    pub fn judge(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for path in &self.found.appeared {
            // What could not be checked or disabled is named.
            if !self.is_cleared(path, &mut notices).unwrap_or(false) {
                notices.push(Notice::Warning(Warning::ProtectedAppeared(path.into())));
            }
        }
        let changed = self
            .found
            .changed
            .iter()
            .filter(|path| !self.workspace.has_changed_harmlessly(path));
        let unlisted = self
            .found
            .unlisted
            .iter()
            .map(|path| Warning::DirectoryNotChecked(path.into()));
        notices.extend(
            changed
                .map(|path| Warning::ProtectedChanged(path.into()))
                .chain(unlisted)
                .map(Notice::Warning),
        );
        notices
    }

    /// Records what the run made, so that a later one can remove it again.
    pub fn remember(&self, provenance: &Provenance) -> io::Result<()> {
        let is_runs = |path: &&PathBuf| !self.made_by_host.contains(*path);
        let dot_gits = self
            .found
            .appeared
            .iter()
            .filter(is_runs)
            .filter_map(|path| match path.ends_with("config") {
                true => path.parent(),
                false => Some(&**path),
            });
        let in_doubt = self
            .found
            .in_doubt
            .iter()
            .filter(is_runs)
            .map(PathBuf::as_path);
        let mut made = dot_gits
            .filter(|path| path.ends_with(".git"))
            .chain(in_doubt);
        made.try_for_each(|path| provenance.add(Owner::Run, path))
    }

    /// Whether `path` needs no warning of its own, or no longer does.
    fn is_cleared(&self, path: &Path, notices: &mut Vec<Notice>) -> io::Result<bool> {
        let (directory, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        let is_in_git = directory.join("HEAD").symlink_metadata().is_ok();
        let is_file = tree::status(path)?.is_file();
        Ok(match name.to_str().unwrap_or_default() {
            "config" if is_in_git => self.disable(path, Self::check_config, notices)?,
            // In the user's own worktree, even a harmless key of a new repository changes what that is.
            "config.worktree" if is_in_git => {
                self.disable(path, Self::check_config, notices)?
                    && ["config", "gitdir"]
                        .iter()
                        .any(|name| self.found.appeared.contains(&directory.join(name)))
            }
            "hooks" if is_in_git => self.disable(path, Self::disable_hooks, notices)?,
            // Git only reads the first for a worktree's place, and takes its settings from the second.
            "gitdir" if is_in_git && is_file => directory
                .parent()
                .is_some_and(|parent| parent.ends_with("worktrees")),
            "commondir" if is_file => follow_git_pointer(path, b"").is_some_and(|common| {
                directory.parent() == Some(&common.join("worktrees")) && self.is_checked(&common)
            }),
            ".git" if is_file => {
                follow_git_pointer(path, b"gitdir: ").is_some_and(|git| self.is_checked(&git))
            }
            _ => self.is_harmless(path, self.in_main_tree(path).as_deref()),
        })
    }

    /// Tries `in_part`. What it cannot deal with, such as a link, is renamed whole.
    fn disable(
        &self,
        path: &Path,
        in_part: fn(&Self, &Path, &mut Vec<Notice>) -> io::Result<bool>,
        notices: &mut Vec<Notice>,
    ) -> io::Result<bool> {
        in_part(self, path, notices).or_else(|error| match self.check.has_changed(path) {
            true => rename_aside(path, notices).map(|()| true),
            false => Err(error),
        })
    }

    /// Whether the settings of the git directory `git` are protected, or are judged here too.
    fn is_checked(&self, git: &Path) -> bool {
        ["config", "commondir"]
            .iter()
            .any(|name| self.found.run_by_host.contains(&git.join(name)))
    }

    fn check_config(&self, config: &Path, notices: &mut Vec<Notice>) -> io::Result<bool> {
        let (git, (bytes, settings)) = (config.with_file_name(""), read_config(config)?);
        let mut keys = refused_in_new(&settings);
        keys.retain(|key| key != "core.worktree" || !is_own_worktree(&git, &settings));
        // It lies over the settings of a repository that may be the user's, whose URLs only they may change.
        if config.ends_with("config.worktree") {
            let redirects =
                |key: &&String| matches!(split_key(key), ("branch" | "remote" | "submodule", ..));
            keys.extend(
                settings
                    .iter()
                    .map(|(key, _)| key)
                    .filter(redirects)
                    .cloned(),
            );
            keys.sort();
            keys.dedup();
        }
        // An older file was only moved here, and may well be the user's.
        let is_runs = self.check.has_changed(config) && !self.made_by_host.contains(config);
        if !keys.is_empty() && !is_runs {
            return Ok(false);
        } else if !keys.is_empty() {
            let disabled = comment_out(&bytes, &Vec::from_iter(keys.iter().map(String::as_str)))
                .ok_or(io::ErrorKind::InvalidData)?;
            replace(config, &disabled)?;
        }
        let is_url = |key: &String| {
            matches!(split_key(key), ("remote", Some(_), "url" | "pushurl")) && !keys.contains(key)
        };
        let urls: Vec<String> = settings
            .iter()
            .filter(|(key, _)| is_url(key))
            .map(|(_, url)| url.to_string_lossy().into())
            .collect();
        notices.extend((!urls.is_empty()).then(|| {
            Notice::Note(Note::NewRemote {
                git: git.components().as_path().into(),
                urls,
            })
        }));
        notices.extend((!keys.is_empty()).then(|| {
            Notice::Warning(Warning::GitSettingsDisabled {
                config: config.into(),
                keys,
            })
        }));
        Ok(true)
    }

    fn disable_hooks(&self, hooks: &Path, notices: &mut Vec<Notice>) -> io::Result<bool> {
        if !tree::status(hooks)?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut is_cleared = true;
        for hook in tree::entries(hooks)?
            .iter()
            .map(|entry| hooks.join(entry.file_name()))
        {
            // Git runs none with a dot in its name, such as its own samples.
            if hook.extension().is_some() {
                continue;
            } else if !self.check.has_changed(&hook) || self.made_by_host.contains(&hook) {
                is_cleared = false;
                continue;
            }
            rename_aside(&hook, notices)?;
        }
        Ok(is_cleared)
    }

    /// If `path` lies in a linked worktree, the same place in the repository's main tree, provided
    /// that it is protected there and no run has had a hand in it.
    fn in_main_tree(&self, path: &Path) -> Option<PathBuf> {
        let top = path
            .ancestors()
            .skip(1)
            .find(|top| top.join(".git").exists())?;
        let git = follow_git_pointer(&top.join(".git"), b"gitdir: ")?;
        let original = git
            .ancestors()
            .nth(2)
            .filter(|common| common.ends_with(".git"))?
            .with_file_name(path.strip_prefix(top).ok()?);
        let is_users = is_within(&original, &self.found.run_by_host)
            && !self.found.appeared.contains(&original);
        is_users.then_some(original)
    }

    /// Whether every file at or beneath `path` is the same as at `original`.
    fn is_harmless(&self, path: &Path, original: Option<&Path>) -> bool {
        let read = |path: &Path| read_through_no_link(path, MAX_COMPARED_BYTES).ok();
        let mut pending = vec![(path.to_owned(), original.map(PathBuf::from))];
        while let Some((path, original)) = pending.pop() {
            if tree::status(&path).is_ok_and(|status| status.is_dir()) {
                let Ok(entries) = tree::entries(&path) else {
                    return false;
                };
                let inner = entries.iter().map(|entry| {
                    (
                        path.join(entry.file_name()),
                        original
                            .as_ref()
                            .map(|original| original.join(entry.file_name())),
                    )
                });
                pending
                    .extend(inner.filter(|(path, _)| !holds_worktrees(path) || path.is_symlink()));
            } else if read(&path)
                .is_none_or(|bytes| original.and_then(|original| read(&original)) != Some(bytes))
            {
                return false;
            }
        }
        true
    }
}

/// Whether `core.worktree` names the submodule whose directory `git` is. Any other would have a
/// checkout on the host write wherever a worker chose.
fn is_own_worktree(git: &Path, settings: &Settings) -> bool {
    let git = git.components().as_path();
    let mut trees = settings
        .iter()
        .filter(|(key, _)| key == "core.worktree")
        .map(|(_, tree)| git.join(tree));
    trees.all(|tree| {
        let is_plain =
            cofferdam_files::resolve(&tree).is_ok_and(|resolved| resolved.links.is_empty());
        is_plain
            && follow_git_pointer(&tree.join(".git"), b"gitdir: ").is_some_and(|back| back == git)
    })
}

fn rename_aside(path: &Path, notices: &mut Vec<Notice>) -> io::Result<()> {
    let mut aside = path.with_added_extension("disabled");
    if tree::status(&aside).is_ok() {
        aside.add_extension(cofferdam_files::unique_name());
    }
    fs::rename(
        ShortPath::through_no_link(path)?,
        ShortPath::through_no_link(&aside)?,
    )?;
    notices.push(Notice::Warning(Warning::Disabled(aside.into())));
    Ok(())
}

/// By a rename, since the file may have another name that is not a config.
fn replace(config: &Path, bytes: &[u8]) -> io::Result<()> {
    let spare =
        ShortPath::through_no_link(&config.with_added_extension(cofferdam_files::unique_name()))?;
    io::Write::write_all(&mut fs::File::create_new(&spare)?, bytes)?;
    fs::rename(&spare, ShortPath::through_no_link(config)?)
}
