//! `cofferdam changes apply`.

use std::io;
use std::path::Path;

use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::{one_line, shown_path};
use cofferdam_stage::checkpoint::{Checkpoint, Scope};
use cofferdam_stage::{Applied, Change, Stage, State};
use cofferdam_state::HostEnv;
use cofferdam_state::marks::Marks;
use cofferdam_state::runs::{self, RunRecord};

use crate::changes::git_settings;
use crate::changes::selection::Selection;
use crate::changes::show::name;
use crate::restoring::is_intact;
use crate::{Exit, Failure, cannot, places, print, say};

pub fn apply(stage: &Stage, selection: Selection, overwrite: bool, host_env: &HostEnv) -> Exit {
    let record = RunRecord::new(
        runs::new_id(),
        &host_env.directory,
        format!("changes apply {}", stage.id),
    );
    let begun = record
        .store(&host_env.state)
        .and_then(|lock| Ok((checkpoint(&record.id, &selection, host_env)?, lock)));
    // A full disk must not keep the user from applying a removal.
    let begun = begun.inspect_err(|error| {
        say(&format!(
            "warning: this apply cannot be undone: {}",
            describe(error)
        ))
    });
    let applied = carry_out(stage, &selection, overwrite, host_env);
    if let Ok((mut checkpoint, _lock)) = begun {
        let outcome = applied
            .as_ref()
            .map_or_else(ToString::to_string, Clone::clone);
        // If these fail, it is finished later as if it had been killed.
        _ = checkpoint.finish(&Default::default());
        _ = record.finish(
            &host_env.state,
            outcome.lines().take(1).collect(),
            Some(applied.is_err().into()),
        );
    }
    print(applied? + "\n")
}

fn checkpoint(id: &str, selection: &Selection, host_env: &HostEnv) -> io::Result<Checkpoint> {
    let mut checkpoint = Checkpoint::create(&host_env.state, id)?;
    let configs: Vec<&Path> = selection
        .settings
        .iter()
        .map(|settings| &*settings.config)
        .collect();
    let scope = Scope::new(&host_env.home, &places::checkpoint_limits(host_env));
    match checkpoint.add_changes(scope, &selection.changes, &configs) {
        Ok(skipped) => skipped.iter().for_each(|(path, why)| {
            say(&format!(
                "warning: {} cannot be put back by `undo`, since {}",
                shown_path(path),
                why.reason()
            ))
        }),
        Err(error) => {
            checkpoint.discard();
            return Err(error);
        }
    }
    Ok(checkpoint)
}

fn carry_out(
    stage: &Stage,
    selection: &Selection,
    overwrite: bool,
    host_env: &HostEnv,
) -> Result<String, Failure> {
    let Selection {
        changes, settings, ..
    } = selection;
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
        .apply(changes, overwrite, &is_intact)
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
    let (count, mut left) = (changes.len() + settings.len(), refused.len());
    for settings in settings {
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
    if !selection.is_all {
        let refused: Vec<_> = refused.iter().map(|(change, _)| change.path()).collect();
        selection
            .forget_applied(stage, &refused.iter().map(AsRef::as_ref).collect())
            .map_err(&failed)?;
    }
    if left > 0 {
        return Err(format!(
            "{applied}; the rest are still staged as {}\n  `changes diff` shows them, and `changes apply --overwrite` or `changes discard` settles them",
            stage.id
        ).into());
    }
    if !selection.is_all && !stage.is_empty() {
        return Ok(format!(
            "{applied}; the others are still staged as {}",
            stage.id
        ));
    }
    stage.discard().map_err(&failed)?;
    Ok(applied)
}
