//! `cofferdam runs`.

mod html;
mod report;
mod text;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_stage::Stage;
use cofferdam_stage::checkpoint::Checkpoint;
use cofferdam_state::HostEnv;
use cofferdam_state::runs::{self, RunRecord};
use serde_json::{Value, json};

use self::report::{Files, Report};
use crate::json::print_json;
use crate::restoring::gain_access_to_own_files;
use crate::revision::{self, Revision};
use crate::{Exit, cannot, places, print, say};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Runs {
    /// List the runs of every directory
    #[arg(long)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Print only the ids of the newest, for completion
    #[arg(long, hide = true)]
    ids: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Say what a run did: the hosts, denials, reviews, warnings and files
    Show {
        /// A run, as `cofferdam runs` names it [default: this directory's newest]
        run: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Write one self-contained page, with the timeline and the diffs
        #[arg(long, value_name = "FILE", conflicts_with = "json")]
        html: Option<PathBuf>,
    },
}

pub fn main(arguments: Runs) -> Exit {
    let host_env = HostEnv::discover()?;
    if let Some(Command::Show { run, json, html }) = arguments.command {
        return show(
            places::run(run.as_deref(), &host_env)?,
            json,
            html,
            &host_env,
        );
    }
    let runs = RunRecord::all(&host_env.state);
    let runs = if arguments.all {
        runs
    } else {
        places::here(runs, &host_env)
    };
    if arguments.json {
        return print_json(&runs.iter().map(summary).collect());
    } else if arguments.ids {
        return print(
            runs.iter()
                .take(20)
                .map(|run| format!("{}\n", run.id))
                .collect::<String>(),
        );
    } else if runs.is_empty() {
        say(if arguments.all {
            "there has been no run"
        } else {
            "this directory has had no run; --all shows the others"
        });
    }
    let line = |run: &RunRecord| {
        let place = if arguments.all {
            format!("{}  ", places::shown(&run.directory.0, &host_env))
        } else {
            String::new()
        };
        let status = run.exit_code.map_or(
            if run.ended.is_some() {
                "failed"
            } else {
                state(run)
            }
            .into(),
            |code| format!("exit {code}"),
        );
        format!(
            "{}  {}  {:>7}  {status:8}  {place}{}\n",
            run.id,
            local_time(run.began),
            span(run),
            one_line(&shortened(&run.command, 100))
        )
    };
    print(runs.iter().map(line).collect::<String>())
}

fn show(run: RunRecord, as_json: bool, page: Option<PathBuf>, host_env: &HostEnv) -> Exit {
    gain_access_to_own_files();
    let failed = cannot(format!("read the changes of the run {}", run.id));
    let checkpoint = (!run.is_live)
        .then(|| Checkpoint::open(&host_env.state, &run.id))
        .transpose()
        .map_err(&failed)?
        .flatten();
    let differences = checkpoint
        .as_ref()
        .map(Checkpoint::differences)
        .transpose()
        .map_err(&failed)?;
    let stage = Stage::all(&host_env.state)
        .into_iter()
        .find(|stage| Some(&stage.id) == run.stage.as_ref());
    let staged = stage
        .as_ref()
        .map(Stage::changes_so_far)
        .transpose()
        .map_err(&failed)?;

    let stored = checkpoint.iter().flat_map(|checkpoint| {
        differences
            .iter()
            .flatten()
            .map(|difference| Revision::stored(difference, checkpoint))
    });
    let mut revisions: Vec<_> = stored
        .chain(staged.iter().flatten().map(Revision::staged))
        .collect();
    let note = match &run.stage {
        _ if checkpoint.is_some() => format!("to put them back: cofferdam undo {}", run.id),
        Some(id) if stage.is_some() => {
            format!("they are staged; to keep them: cofferdam changes apply {id}")
        }
        Some(_) => {
            revisions.extend(
                run.staged
                    .iter()
                    .map(|(verb, path)| Revision::named(verb, &path.0)),
            );
            "they were staged, and the stage has been applied or discarded".into()
        }
        None if run.is_live && Checkpoint::exists(&host_env.state, &run.id) => {
            "they are known when the run has ended".into()
        }
        None => {
            "they are known only while a run's checkpoint or stage is kept; --checkpoint makes one"
                .into()
        }
    };
    let summaries = revision::sum_up(&mut revisions, &run.directory.0);
    let is_known = checkpoint.is_some() || run.stage.is_some();
    let report = Report::read(
        &run,
        Files {
            revisions,
            summaries,
            note,
            is_known,
        },
    );
    match page {
        Some(path) => {
            let page = html::page(&report)?;
            // A worker may have left a link of that name.
            let unfinished =
                tempfile::NamedTempFile::new_in(host_env.directory.join(&path).with_file_name(""));
            let written = unfinished.and_then(|mut file| {
                std::io::Write::write_all(&mut file, page.as_ref())?;
                Ok(file.persist(&path)?)
            });
            written.map_err(cannot(format_args!("write {}", path.display())))?;
            print(format!("wrote {}\n", path.display()))
        }
        None if as_json => print_json(&text::json(&report)),
        None => print(text::plain(&report)),
    }
}

/// What every command's JSON has of a run.
pub fn summary(run: &RunRecord) -> Value {
    json!({
        "id": run.id,
        "directory": run.directory.0.to_string_lossy(),
        "command": run.command,
        "began": run.began,
        "ended": run.ended,
        "state": state(run),
        "exit_code": run.exit_code,
        "outcome": run.outcome,
    })
}

fn state(run: &RunRecord) -> &'static str {
    match run.ended {
        Some(_) => "ended",
        None if run.is_live => "running",
        None => "killed",
    }
}

/// How long it took, or has taken.
pub fn span(run: &RunRecord) -> String {
    let Some(end) = run.ended.or(run.is_live.then(runs::now)) else {
        return "?".into();
    };
    match end.saturating_sub(run.began) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn local_time(milliseconds: u64) -> String {
    let [year, month, day, hour, minute, second] = cofferdam_sys::clock::local(milliseconds / 1000);
    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
}
