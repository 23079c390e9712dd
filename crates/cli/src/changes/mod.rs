//! `cofferdam changes`.

mod apply;
mod git_settings;
mod selection;
mod show;

use std::io;
use std::path::PathBuf;

use clap::Subcommand;
use cofferdam_protocol::text::one_line;
use cofferdam_stage::Stage;
use cofferdam_state::HostEnv;

use crate::changes::apply::apply;
use crate::changes::selection::Selection;
use crate::changes::show::{diff, list};
use crate::restoring::{gain_access_to_own_files, is_same_index};
use crate::{Exit, cannot, places, print, say};

#[derive(Subcommand)]
pub enum Command {
    /// List the paths that a stage adds, changes and removes
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// List every stage instead, of every directory
        #[arg(long, conflicts_with_all = ["id", "json"])]
        all: bool,
        /// A stage [default: the newest of this directory]
        id: Option<String>,
    },
    /// Show a stage as a patch, which `git apply` takes
    Diff {
        /// A stage [default: the newest of this directory]
        id: Option<String>,
        /// Only these files and directories
        #[arg(last = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Make a stage's changes real; one that conflicts stays staged
    Apply {
        /// Also replace files that have changed since the run began
        #[arg(long)]
        overwrite: bool,
        /// A stage [default: the newest of this directory]
        id: Option<String>,
        /// Only these files and directories; the rest stay staged
        #[arg(last = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Throw a stage away
    Discard {
        /// A stage [default: the newest of this directory]
        id: Option<String>,
        /// Only these files and directories; the rest stay staged
        #[arg(last = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
}

pub fn main(command: Command) -> Exit {
    let host_env = HostEnv::discover()?;
    let mut stages = Stage::all(&host_env.state);
    let (Command::List { id, .. }
    | Command::Diff { id, .. }
    | Command::Apply { id, .. }
    | Command::Discard { id, .. }) = &command;
    if let Command::List { all: true, .. } = command {
        let line = |stage: &Stage| {
            let fault = stage
                .fault
                .map(|fault| format!("  ({fault})"))
                .unwrap_or_default();
            format!(
                "{}  {}  {}{fault}\n",
                stage.id,
                age(stage),
                one_line(&stage.directory.to_string_lossy())
            )
        };
        return print(stages.iter().map(line).collect::<String>());
    }
    // What a run staged on purpose comes before what waits from a run without `--stage`.
    let is_here = |stage: &Stage| {
        stage.directory == host_env.directory
            || (stage.is_pending() && host_env.directory.starts_with(&stage.directory))
    };
    stages.retain_mut(|stage| {
        id.is_some()
            || (is_here(stage)
                && (!stage.is_pending() || (stage.lock().is_ok() && !stage.is_empty())))
    });
    stages.sort_by_key(Stage::is_pending);
    let is_discard = matches!(command, Command::Discard { .. });
    let chosen = stages.iter_mut().find(|stage| match (id, stage.fault) {
        (Some(id), _) => *id == stage.id,
        (None, Some(fault)) if !is_discard => {
            say(&format!(
                "warning: passing over the stage {0}: {fault}\n  to remove it: cofferdam changes discard {0}",
                stage.id
            ));
            false
        }
        _ => true,
    });
    let stage = match (chosen, &command) {
        (Some(stage), _) => stage,
        (None, _) if let Some(id) = id => {
            return Err(format!(
                "there is no stage {}{}",
                one_line(id),
                places::hint_of_path(id)
            )
            .into());
        }
        (None, Command::List { json: true, .. }) => return print("[]\n"),
        (None, Command::List { .. } | Command::Diff { .. }) => {
            say(NOTHING);
            return Ok(0);
        }
        (None, _) => return Err(NOTHING.into()),
    };
    let failed = cannot(format!("use the stage {}", stage.id));
    let is_live = match stage.lock() {
        Err(_) if matches!(command, Command::List { .. } | Command::Diff { .. }) => true,
        locked => locked.map(|()| false).map_err(&failed)?,
    };
    let stage = &*stage;
    if stage.is_partly_applied() && !is_live && !matches!(command, Command::Apply { .. }) {
        say(
            "warning: an apply of this stage was killed, so some of its changes are already in your files",
        );
    }
    // In a user namespace, a file could not be given back its other group.
    if !stage.has_other_groups() {
        gain_access_to_own_files();
    }
    let changes = || {
        let found = stage.fault.map_or_else(
            || {
                if is_live {
                    stage.changes_so_far()
                } else {
                    stage.changes(&is_same_index)
                }
            },
            |fault| Err(io::Error::other(fault)),
        );
        found.map_err(|error| {
            format!(
                "{}\n  to remove it: cofferdam changes discard {}",
                failed(error),
                stage.id
            )
        })
    };
    let to_read = || {
        say(&format!(
            "stage {}, {}{}",
            stage.id,
            age(stage),
            if is_live {
                ", whose run is still going"
            } else {
                ""
            }
        ));
        let mut changes = changes()?;
        changes.sort_by_cached_key(|change| change.is_gits());
        Ok::<_, String>(changes)
    };
    match command {
        Command::List { json, .. } => list(
            &to_read()?,
            &stage.git_settings(),
            &host_env.directory,
            json,
        ),
        Command::Diff { paths, .. } => {
            let Selection {
                changes, settings, ..
            } = Selection::of(stage, to_read()?, &paths, &host_env)?;
            diff(
                &changes,
                &settings,
                &host_env.directory,
                &places::project(&host_env)?.top,
            )
        }
        Command::Apply {
            overwrite, paths, ..
        } => apply(
            stage,
            Selection::of(stage, changes()?, &paths, &host_env)?,
            overwrite,
            &host_env,
        ),
        Command::Discard { paths, .. } => {
            stage.remove_leftovers();
            if !paths.is_empty() {
                let selection = Selection::of(stage, changes()?, &paths, &host_env)?;
                if !selection.is_all {
                    return selection.discard(stage).map_err(&failed).and_then(print);
                }
            }
            stage.discard().map_err(&failed)?;
            print(format!("discarded {}\n", stage.id))
        }
    }
}

fn age(stage: &Stage) -> String {
    match stage.began.elapsed().unwrap_or_default().as_secs() / 60 {
        minutes @ ..120 => format!("{minutes} min old"),
        minutes => format!("{} h old", minutes / 60),
    }
}

const NOTHING: &str =
    "nothing is staged for this directory; `cofferdam changes list --all` shows the others";
