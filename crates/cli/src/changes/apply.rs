//! `cofferdam changes apply`.

use std::path::Path;
use std::process::Stdio;

use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::one_line;
use cofferdam_stage::{Applied, Change, Stage, State};
use cofferdam_state::HostEnv;
use cofferdam_state::marks::Marks;

use crate::changes::git_settings;
use crate::changes::show::name;
use crate::{Exit, cannot, print, say};

pub fn apply(stage: &Stage, changes: &[Change], overwrite: bool, host_env: &HostEnv) -> Exit {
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
    let settings = stage.git_settings();
    let (count, mut left) = (changes.len() + settings.len(), refused.len());
    for settings in &settings {
        // A renamed branch and its upstream go together.
        let is_held_back = refused.iter().any(|(change, _)| change.is_gits());
        let result = if is_held_back {
            Err("its repository was not applied".into())
        } else {
            settings.apply(overwrite).map_err(|error| describe(&error))
        };
        if let Err(why) = result {
            say(&format!(
                "refused {}: {}",
                git_settings::name(settings, &host_env.directory),
                one_line(&why)
            ));
            left += 1;
        }
    }
    let applied = format!("applied {} of {count} changes", count - left);
    if left > 0 {
        return Err(format!(
            "{applied}; the rest are still staged as {}\n  `changes diff` shows them, and `changes apply --overwrite` or `changes discard` settles them",
            stage.id
        ).into());
    }
    stage.discard().map_err(&failed)?;
    print(applied + "\n")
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
