//! The part of a stage that the user has named.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, outermost};
use cofferdam_protocol::text::shown_path;
use cofferdam_stage::git_settings::GitSettings;
use cofferdam_stage::{Change, Kind, Stage};
use cofferdam_state::HostEnv;

use crate::{Failure, places};

pub struct Selection {
    /// With the new directories on the way to them.
    pub changes: Vec<Change>,
    pub settings: Vec<GitSettings>,
    pub is_all: bool,
    named: Vec<PathBuf>,
}

impl Selection {
    /// No `paths` means all.
    pub fn of(
        stage: &Stage,
        mut changes: Vec<Change>,
        paths: &[PathBuf],
        host_env: &HostEnv,
    ) -> Result<Self, Failure> {
        let (named, mut settings) = (places::named(paths, host_env), stage.git_settings());
        let count = changes.len() + settings.len();
        for path in &named {
            let mut beneath = changes
                .iter()
                .filter(|change| change.path().starts_with(path))
                .peekable();
            if beneath.peek().is_none()
                && !settings
                    .iter()
                    .any(|settings| settings.config.starts_with(path))
            {
                return Err(format!("nothing is staged at {}", shown_path(path)).into());
            } else if let Some(git) = beneath
                .filter(|change| change.flag().is_none())
                .filter_map(Change::git_directory)
                .find(|git| !is_within(git, &named))
            {
                return Err(
                    format!("{} goes whole or not at all; name that", shown_path(git)).into(),
                );
            }
        }
        if !named.is_empty() {
            let is_on_the_way = |change: &Change| {
                named.iter().any(|path| path.starts_with(change.path()))
                    && (change.kind() == Kind::Directory) == (change.verb() != "removed")
            };
            changes.retain(|change| is_within(&change.path(), &named) || is_on_the_way(change));
            settings.retain(|settings| is_within(&settings.config, &named));
        }
        Ok(Self {
            is_all: changes.len() + settings.len() == count,
            changes,
            settings,
            named,
        })
    }

    /// Returns what to tell the user.
    pub fn discard(&self, stage: &Stage) -> io::Result<String> {
        let own: Vec<_> = self
            .changes
            .iter()
            .map(Change::path)
            .filter(|path| is_within(path, &self.named))
            .collect();
        let count = own.len() + self.settings.len();
        stage.discard_paths(&outermost(own))?;
        self.settings
            .iter()
            .try_for_each(|settings| stage.set_git_settings(&settings.config, &[]))?;
        Ok(format!(
            "discarded {count} changes; the rest are still staged as {}\n",
            stage.id
        ))
    }

    /// Drops the files that have been applied, so that a later edit of one is no conflict.
    pub fn forget_applied(&self, stage: &Stage, refused: &HashSet<&Path>) -> io::Result<()> {
        let files = self
            .changes
            .iter()
            .filter(|change| change.kind() != Kind::Directory && change.verb() != "removed");
        stage.discard_paths(
            &files
                .map(Change::path)
                .filter(|path| !refused.contains(&**path))
                .collect::<Vec<_>>(),
        )
    }
}
