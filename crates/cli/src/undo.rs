//! `cofferdam undo`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use cofferdam_files::is_within;
use cofferdam_policy::shell_word;
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_stage::Kind;
use cofferdam_stage::checkpoint::{Checkpoint, Left, Skipped, UndoPlan};
use cofferdam_state::HostEnv;
use cofferdam_state::runs::{self, RunRecord};

use crate::restoring::{gain_access_to_own_files, is_intact, is_same_index};
use crate::runs::local_time;
use crate::{Exit, Failure, cannot, places, print, revision, say};

/// For one reason, no more paths are named than this.
const MAX_NAMED: usize = 20;

#[derive(Args)]
pub struct Undo {
    /// A run, an apply or an undo, as `cofferdam runs` names it [default: this directory's newest]
    run: Option<String>,
    /// Do not ask first. Without a terminal, nothing is asked anyway
    #[arg(long, short)]
    yes: bool,
    /// Also replace files that have been edited since; this too can be undone
    #[arg(long)]
    overwrite: bool,
    /// Only these files and directories
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn main(undo: Undo) -> Exit {
    let host_env = HostEnv::discover()?;
    gain_access_to_own_files();
    let named = places::named(&undo.paths, &host_env);
    let (run, checkpoint) = choose(undo.run.as_deref(), &named, &host_env)?;
    let failed = cannot(format!("undo the run {}", run.id));
    let mut plan = checkpoint
        .plan_undo(&named, undo.overwrite, &is_same_index)
        .map_err(&failed)?;
    let words = undo
        .paths
        .iter()
        .map(|path| format!(" {}", one_line(&shell_word(&path.to_string_lossy()))));
    let only = match words.collect::<String>() {
        none if none.is_empty() => none,
        words => format!(" --{words}"),
    };
    let report_left = |plan: &UndoPlan| report_left(plan, &run, &only, &host_env.directory);
    let title = format!(
        "the run {} of {}: {}",
        run.id,
        local_time(run.began),
        one_line(&shortened(&run.command, 100))
    );
    if plan.steps().next().is_none() {
        say(&format!("nothing is to be put back from {title}"));
        return Ok(report_left(&plan).into());
    }
    say(&format!("undoing {title}"));
    print(steps(&plan, &host_env.directory))?;
    if !undo.yes && io::stdin().is_terminal() {
        report_left(&plan);
        if !is_confirmed().map_err(cannot("ask"))? {
            return Err("nothing was changed".into());
        }
    }

    let mut record = RunRecord::new(runs::new_id(), &run.directory.0, format!("undo {}", run.id));
    record.partly_undoes = Some(run.id.clone());
    let _lock = record.store(&host_env.state).map_err(&failed)?;
    plan.carry_out(&record.id, &is_intact).map_err(&failed)?;
    let (id, has_failed) = (record.id.clone(), report_left(&plan));
    let count = plan
        .steps()
        .filter(|step| step.kind() != Kind::Directory && step.git_directory().is_none())
        .count();
    let outcome = format!("put back {count} file{}", if count == 1 { "" } else { "s" });
    record
        .partly_undoes
        .take_if(|_| named.is_empty() && !has_failed);
    record
        .finish(&host_env.state, outcome.clone(), Some(has_failed.into()))
        .map_err(&failed)?;
    if run.command.starts_with("changes apply") {
        say("what was applied does not return to its stage; undoing this undo applies it again");
    }
    print(format!("{outcome}\n  to undo this: cofferdam undo {id}\n"))?;
    Ok(has_failed.into())
}

/// Without an id, it is the newest run, or with paths the newest that changed them. An undo that
/// did only a part stands for the run that it was undoing.
fn choose(
    id: Option<&str>,
    named: &[PathBuf],
    host_env: &HostEnv,
) -> Result<(RunRecord, Checkpoint), Failure> {
    let open = |run: &RunRecord| {
        Checkpoint::open(&host_env.state, &run.id)
            .map_err(cannot(format!("undo the run {}", run.id)))
    };
    let has_named = |checkpoint: &Checkpoint| {
        named.is_empty()
            || checkpoint
                .differences()
                .is_ok_and(|all| all.iter().any(|each| is_within(&each.path, named)))
    };
    let here = places::here(RunRecord::all(&host_env.state), host_env);
    if id.is_none() && !named.is_empty() {
        for run in here {
            if let Some(checkpoint) = open(&run)?.filter(has_named) {
                return Ok((run, checkpoint));
            }
        }
        return Err("no run here that has a checkpoint has changed that; hidden files, dependency trees and build directories are not stored".into());
    }
    let mut run = places::run(id, host_env)?;
    if let Some(undone) = run.partly_undoes.as_deref().filter(|_| id.is_none()) {
        say(&format!(
            "the last undo did only a part, so this one goes on with the rest\n  to take that one back: cofferdam undo {}",
            run.id
        ));
        run = places::run(Some(undone), host_env)?;
    }
    match open(&run)? {
        Some(checkpoint) if has_named(&checkpoint) => Ok((run, checkpoint)),
        Some(_) => Err(format!("the run {} did not change that", run.id).into()),
        None if run.stage.is_some() => Err(format!(
            "the run {} was staged; `cofferdam changes discard` drops its changes",
            run.id
        )
        .into()),
        None => {
            let earlier = here
                .iter()
                .find(|other| Checkpoint::exists(&host_env.state, &other.id));
            let advice = earlier.map_or("--checkpoint makes one".into(), |other| {
                format!("the newest run that has one: cofferdam undo {}", other.id)
            });
            Err(format!("the run {} has no checkpoint\n  {advice}", run.id).into())
        }
    }
}

fn steps(plan: &UndoPlan, directory: &Path) -> String {
    let (mut text, mut repositories) = (String::new(), Vec::new());
    for step in plan.steps() {
        match step
            .git_directory()
            .filter(|_| !step.is_protected() || step.verb() == "removed")
        {
            Some(git) if repositories.contains(&git) => {}
            Some(git) => {
                let verb = if step.path == git && step.verb() == "removed" {
                    "remove"
                } else {
                    "revert"
                };
                text += &format!(
                    "{verb:7} {}  (its branches and its index)\n",
                    revision::name(&git, Kind::Directory, directory)
                );
                repositories.push(git);
            }
            None => {
                let verb = match step.verb() {
                    "added" => "restore",
                    "removed" => "remove",
                    _ => "revert",
                };
                text += &format!(
                    "{verb:7} {}\n",
                    revision::name(&step.path, step.kind(), directory)
                );
            }
        }
    }
    text
}

fn is_confirmed() -> io::Result<bool> {
    write!(
        io::stderr(),
        "Your own edits during that run are among these. Go on? [y/N] "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// Returns whether any of it makes the undo a failure. `only` ends a command that is for the same paths.
fn report_left(plan: &UndoPlan, run: &RunRecord, only: &str, directory: &Path) -> bool {
    let mut by_reason = BTreeMap::<&Left, Vec<String>>::new();
    for (path, why) in &plan.left {
        // Git's own files mean nothing to the user one by one.
        let git = path
            .ancestors()
            .filter(|each| each.ends_with(".git") && *why != Left::Protected)
            .last();
        by_reason.entry(why).or_default().push(revision::name(
            git.unwrap_or(path),
            Kind::File,
            directory,
        ));
    }
    for (why, names) in &mut by_reason {
        names.dedup();
        let reason = match why {
            Left::EditedSince if run.ended.is_none() => format!(
                "the run was killed, and it may have been edited since\n  to put it back all the same: cofferdam undo {} --overwrite{only}",
                run.id
            ),
            Left::EditedSince => format!(
                "it has been edited since\n  to put it back all the same: cofferdam undo {} --overwrite{only}",
                run.id
            ),
            Left::InUse => {
                "the run made it, and it still holds a hidden file or one that is not the run's"
                    .into()
            }
            Left::Repository => "a repository is put back whole or not at all".into(),
            Left::Worktree => format!(
                "a worktree that was added elsewhere during the run would lose its branch and its index\n  to go ahead all the same: cofferdam undo {} --overwrite{only}",
                run.id
            ),
            Left::Protected => format!(
                "the host takes commands from it\n  to put it back, name it: cofferdam undo {} -- {}",
                run.id,
                shell_word(&names[0])
            ),
            Left::NotStored(why) => why.reason().into(),
            Left::Irreversible(why) => format!(
                "what the run left there would be gone for good, since {}\n  to go ahead all the same: cofferdam undo {} --overwrite{only}",
                why.reason(),
                run.id
            ),
            Left::Failed(why) => one_line(why).into(),
        };
        let more = names
            .len()
            .checked_sub(MAX_NAMED + 1)
            .map_or(String::new(), |more| format!(" and {} more", more + 1));
        let verb = if matches!(why, Left::NotStored(_)) {
            "cannot put back"
        } else {
            "left"
        };
        say(&format!(
            "{verb} {}{more}: {reason}",
            names[..names.len().min(MAX_NAMED)].join(", ")
        ));
    }
    by_reason.keys().any(|why| {
        !matches!(
            why,
            Left::Protected | Left::InUse | Left::NotStored(Skipped::Generated)
        )
    })
}
