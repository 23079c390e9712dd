//! Showing staged changes, as a list or as a patch.

use std::io::{self, IsTerminal};
use std::path::Path;

use cofferdam_stage::git_settings::GitSettings;
use cofferdam_stage::{Change, State};
use serde_json::json;

use crate::changes::git_settings;
use crate::json::print_json;
use crate::revision::{self, Revision, patch};
use crate::{Exit, print};

pub fn name(change: &Change, directory: &Path) -> String {
    revision::name(&change.path(), change.kind(), directory)
}

pub fn list(changes: &[Change], settings: &[GitSettings], directory: &Path, as_json: bool) -> Exit {
    if !as_json {
        let files = changes
            .iter()
            .map(|change| Revision::staged(change).heading(directory));
        return print(
            files
                .chain(
                    settings
                        .iter()
                        .map(|settings| git_settings::heading(settings, directory)),
                )
                .collect::<String>(),
        );
    }
    let describe = |change: &Change| {
        json!({
            "path": change.path().to_string_lossy(),
            "change": change.verb(),
            "kind": Revision::staged(change).kind_word(),
            "warning": change.flag(),
            "conflict": change.state() == State::Conflict,
        })
    };
    print_json(
        &changes
            .iter()
            .map(describe)
            .chain(settings.iter().map(git_settings::to_json))
            .collect(),
    )
}

/// `top` is the top of the project.
pub fn diff(changes: &[Change], settings: &[GitSettings], directory: &Path, top: &Path) -> Exit {
    let mut revisions = changes.iter().map(Revision::staged).collect();
    let summaries = revision::sum_up(&mut revisions, directory)
        .into_iter()
        .map(|line| line + "\n");
    print(
        summaries
            .chain(
                settings
                    .iter()
                    .map(|settings| git_settings::diff(settings, directory)),
            )
            .collect::<String>(),
    )?;
    revision::compare(&revisions, |revision, comparison| {
        print(patch::of(
            revision,
            &comparison,
            directory,
            top,
            io::stdout().is_terminal(),
        ))
        .map(drop)
    })?;
    Ok(0)
}
