//! `cofferdam changes`.

use std::io;
use std::path::Path;
use std::process::Stdio;

use clap::Subcommand;
use cofferdam_confine::namespaces;
use cofferdam_plan::helper;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::text::{one_line, printable};
use cofferdam_stage::{Applied, Change, Kind, Stage, State};
use cofferdam_state::HostEnv;
use cofferdam_state::marks::Marks;
use cofferdam_supervisor::choose_layers;
use serde_json::json;

use crate::json::escape_controls;
use crate::{Exit, Failure, cannot, print, say};

/// A larger file is named, but not compared.
const MAX_COMPARED_BYTES: u64 = 16 << 20;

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
    /// Show a stage as a diff
    Diff {
        /// A stage [default: the newest of this directory]
        id: Option<String>,
    },
    /// Make a stage's changes real; one that conflicts stays staged
    Apply {
        /// Also replace files that have changed since the run began
        #[arg(long)]
        overwrite: bool,
        /// A stage [default: the newest of this directory]
        id: Option<String>,
    },
    /// Throw a stage away
    Discard {
        /// A stage [default: the newest of this directory]
        id: Option<String>,
    },
}

pub fn main(command: Command) -> Exit {
    let host_env = HostEnv::discover()?;
    let mut stages = Stage::all(&host_env.state);
    let (Command::List { id, .. }
    | Command::Diff { id }
    | Command::Apply { id, .. }
    | Command::Discard { id }) = &command;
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
    let is_discard = matches!(command, Command::Discard { .. });
    let chosen = stages.iter_mut().find(|stage| match (id, stage.fault) {
        (Some(id), _) => *id == stage.id,
        _ if stage.directory != host_env.directory => false,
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
            return Err(format!("there is no stage {}", one_line(id)).into());
        }
        (None, Command::List { json: true, .. }) => return print("[]\n"),
        (None, Command::List { .. } | Command::Diff { .. }) => {
            say(NOTHING);
            return Ok(0);
        }
        (None, _) => return Err(NOTHING.into()),
    };
    let failed = cannot(format!("use the stage {}", stage.id));
    // While a worker can still write the stage, a path in it could become a link.
    stage.lock().map_err(&failed)?;
    let stage = &*stage;
    if stage.is_partly_applied() && !matches!(command, Command::Apply { .. }) {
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
            || stage.changes(&is_same_index),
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
        say(&format!("stage {}, {}", stage.id, age(stage)));
        let mut changes = changes()?;
        changes.sort_by_cached_key(|change| change.is_gits());
        Ok::<_, String>(changes)
    };
    match command {
        Command::List { json, .. } => list(&to_read()?, &host_env.directory, json),
        Command::Diff { .. } => {
            let layers = choose_layers(true)?;
            to_read()?.iter().try_fold(0, |_, change| {
                print(diff(change, &host_env.directory, layers)?)
            })
        }
        Command::Apply { overwrite, .. } => apply(stage, &changes()?, overwrite, &host_env),
        Command::Discard { .. } => {
            stage.remove_leftovers();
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

/// A worker may have left files that even their owner cannot read, and directories that they cannot
/// write. In a user namespace, the owner's own files have no such bar.
fn gain_access_to_own_files() {
    let identity = cofferdam_sys::privilege::identity();
    if identity.0 != 0 {
        _ = namespaces::Proc::open()
            .and_then(|proc| namespaces::enter_user(&proc, identity, namespaces::NO_OTHERS));
    }
}

fn name(change: &Change, directory: &Path) -> String {
    let path = change.path();
    let slash = if change.kind() == Kind::Directory {
        "/"
    } else {
        ""
    };
    format!(
        "{}{slash}",
        one_line(
            &path
                .strip_prefix(directory)
                .unwrap_or(&path)
                .to_string_lossy()
        )
    )
}

fn remarks(change: &Change) -> Vec<String> {
    let mode = match change.modes() {
        (Some(old), Some(new)) if old != new => Some(format!("mode {old:o} to {new:o}")),
        (None, Some(new)) if change.kind() == Kind::File && new & 0o111 != 0 => {
            Some("executable".into())
        }
        _ => None,
    };
    let link = (change.kind() == Kind::Link).then(|| "a link".into());
    let conflict = (change.state() == State::Conflict)
        .then(|| "CONFLICT: it has changed since the run began".into());
    let effects = change.side_effects().into_iter().map(String::from);
    [
        link,
        mode,
        change.flag().map(|why| format!("WARNING: {why}")),
        conflict,
    ]
    .into_iter()
    .flatten()
    .chain(effects)
    .collect()
}

fn heading(change: &Change, directory: &Path) -> String {
    let remarks: String = remarks(change)
        .iter()
        .map(|remark| format!("  ({remark})"))
        .collect();
    format!("{:7} {}{remarks}\n", change.verb(), name(change, directory))
}

fn list(changes: &[Change], directory: &Path, as_json: bool) -> Exit {
    let describe = |change: &Change| {
        json!({
            "path": change.path().to_string_lossy(),
            "change": change.verb(),
            "kind": match change.kind() { Kind::File => "file", Kind::Link => "link", Kind::Directory => "directory" },
            "warning": change.flag(),
            "conflict": change.state() == State::Conflict,
        })
    };
    match as_json {
        true => print(
            escape_controls(&json!(changes.iter().map(describe).collect::<Vec<_>>()).to_string())
                + "\n",
        ),
        false => print(
            changes
                .iter()
                .map(|change| heading(change, directory))
                .collect::<String>(),
        ),
    }
}

fn diff(change: &Change, directory: &Path, layers: Layers) -> Result<String, Failure> {
    let name = name(change, directory);
    let [old, new] = change
        .contents(MAX_COMPARED_BYTES + 1)
        .map_err(cannot(format_args!("read {name}")))?;
    let every_line = |sign: char, bytes: &[u8]| -> String {
        String::from_utf8_lossy(bytes)
            .split_terminator('\n')
            .map(|line| format!("{sign}{line}\n"))
            .collect()
    };
    let count = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .split_terminator('\n')
            .count()
    };
    let hunks = if old.len().max(new.len()) as u64 > MAX_COMPARED_BYTES {
        "(too large to show)\n".into()
    } else if old == new {
        return Ok(heading(change, directory));
    } else if old.contains(&0) || new.contains(&0) {
        format!("(binary: {} bytes, and then {})\n", old.len(), new.len())
    } else if old.is_empty() {
        format!("@@ -0,0 +1,{} @@\n{}", count(&new), every_line('+', &new))
    } else if new.is_empty() {
        format!("@@ -1,{} +0,0 @@\n{}", count(&old), every_line('-', &old))
    } else {
        match helper::ask(Question::Read {
            layers,
            input: Input::Revision {
                old: old.into(),
                new: new.into(),
            },
        }) {
            Ok(Finding::Hunks(hunks)) => hunks,
            other => {
                return Err(other
                    .err()
                    .unwrap_or_else(helper::wrong_answer)
                    .to_string()
                    .into());
            }
        }
    };
    Ok(format!(
        "{}--- a/{name}\n+++ b/{name}\n{}",
        heading(change, directory),
        printable(&hunks.replace("\r\n", "\n"))
    ))
}

fn apply(stage: &Stage, changes: &[Change], overwrite: bool, host_env: &HostEnv) -> Exit {
    let failed = cannot(format!("apply the stage {}", stage.id));
    let marks = Marks::within(&stage.path).all().map_err(&failed)?;
    marks
        .iter()
        .try_for_each(|mark| Marks::within(&host_env.state).add(mark))
        .map_err(&failed)?;
    for (change, why) in changes
        .iter()
        .filter_map(|change| Some((change, change.flag()?)))
    {
        say(&format!(
            "warning: {}: {why}; read it before you use it",
            name(change, &host_env.directory)
        ));
    }
    for change in changes.iter().filter(|_| overwrite) {
        if let Some(commit) = change.displaced_ref() {
            say(&format!(
                "warning: replacing your {}, which was at {}",
                name(change, &host_env.directory),
                one_line(&commit)
            ));
        }
    }
    let effects: Vec<_> = changes.iter().map(Change::side_effects).collect();
    let Applied {
        refused,
        kept_objects,
    } = stage
        .apply(changes, overwrite, &|git| is_intact(git, stage))
        .map_err(&failed)?;
    for (change, effects) in changes
        .iter()
        .zip(effects)
        .filter(|(_, effects)| !effects.is_empty())
    {
        if change.state() == State::Done {
            say(&format!(
                "{}: {}",
                name(change, &host_env.directory),
                effects.join(", and ")
            ));
        }
    }
    if kept_objects > 0 {
        say(&format!(
            "kept {kept_objects} git object files that the run removed, since git has run outside meanwhile"
        ));
    }
    // A repository's objects are refused only for the sake of something else, which they would bury.
    let is_refused_alone = refused.iter().all(|(change, _)| change.is_git_object());
    for (change, why) in refused.iter().filter(|(change, _)| {
        is_refused_alone || !change.is_git_object() || change.state() == State::Conflict
    }) {
        say(&format!(
            "refused {}: {}",
            name(change, &host_env.directory),
            one_line(why)
        ));
    }
    let applied = format!(
        "applied {} of {} changes",
        changes.len() - refused.len(),
        changes.len()
    );
    if !refused.is_empty() {
        return Err(format!(
            "{applied}; the rest are still staged as {}\n  `changes diff` shows them, and `changes apply --overwrite` or `changes discard` settles them",
            stage.id
        ).into());
    }
    stage.discard().map_err(&failed)?;
    print(applied + "\n")
}

/// A worker of an earlier run may have written an index, so a helper reads them.
fn is_same_index(before: Vec<u8>, after: Vec<u8>) -> bool {
    let input = Input::GitIndexes {
        before: before.into(),
        after: after.into(),
    };
    let ask = |layers| helper::ask(Question::Read { layers, input });
    matches!(
        choose_layers(true).map(ask),
        Ok(Ok(Finding::SameIndex(true)))
    )
}

/// Asks git whether every object that `git_directory` refers to is there. Its config may be a
/// worker's, so git runs confined.
fn is_intact(git_directory: &Path, stage: &Stage) -> bool {
    let mut check = std::process::Command::new("/proc/self/exe");
    check
        .args(["run", "--policy=read-only", "--audit"])
        .arg(stage.path.join("checks.jsonl"));
    check.args([
        "--",
        "git",
        "--git-dir=.",
        "rev-list",
        "--objects",
        "--all",
        "--indexed-objects",
        "--quiet",
    ]);
    check
        .current_dir(git_directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    check.status().is_ok_and(|status| status.success())
}
