//! A run's stage, and the marks that its workers leave.

use std::path::Path;

use cofferdam_flow::Mark;
use cofferdam_plan::{Planner, can_hold_layers};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::{LAYERS_CURE, Note, Warning};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_stage::Stage;
use cofferdam_state::HostEnv;
use cofferdam_state::marks::Marks;

use crate::context::Context;
use crate::record::Recorder;
use crate::report::{Notice, Reporter};

/// A stage for the trees that the run's roles may write. Devices and sockets hold nothing to stage.
pub fn create(
    host_env: &HostEnv,
    planner: &Planner,
    layers: Layers,
    reporter: &Reporter,
    continued: Option<Stage>,
) -> Result<Stage, SetupError> {
    let writable = planner.writable();
    for tree in writable {
        let objection = if !layers.namespaces {
            "that needs user namespaces"
        } else if !can_hold_layers(&host_env.state) {
            LAYERS_CURE
        } else if tree.is_file() {
            "only a directory can be staged; grant the one that holds it"
        } else if host_env
            .own_directories()
            .iter()
            .any(|own| own.starts_with(tree))
        {
            "the stage itself would be inside it; grant less, or move XDG_STATE_HOME and XDG_CACHE_HOME"
        } else {
            continue;
        };
        return Err(failure(format_args!("stage {}", tree.display()), objection));
    }
    let trees: Vec<&Path> = writable
        .iter()
        .map(AsRef::as_ref)
        .filter(|tree: &&Path| tree.is_dir())
        .collect();
    let protected: Vec<&Path> = planner.protected().map(AsRef::as_ref).collect();
    let warn = |warning| reporter.warn(warning);
    if let Some(stage) = continued {
        stage
            .resume_all(&trees, &protected, &warn)
            .step(format_args!("go on in the stage {}", stage.id))?;
        return Ok(stage);
    }
    Stage::create(
        &host_env.state,
        &host_env.directory,
        &trees,
        &protected,
        &warn,
    )
    .step("create a stage")
}

/// The newest stage of the working directory, locked.
pub fn last(context: &Context) -> Result<Option<Stage>, SetupError> {
    let mut stages = Stage::all(&context.host_env.state).into_iter();
    let Some(mut stage) =
        stages.find(|stage| stage.directory == context.host_env.directory && !stage.is_pending())
    else {
        context.reporter.note(Note::NoStageYet);
        return Ok(None);
    };
    let step = format!("go on in the stage {}", stage.id);
    stage.lock().step(&step)?;
    match stage.fault.or(stage
        .is_partly_applied()
        .then_some("an apply of it was killed; apply it again"))
    {
        Some(fault) => Err(failure(step, fault)),
        None => Ok(Some(stage)),
    }
}

/// The marks that the run starts from, including those of a stage that it goes on in.
pub fn marks(context: &Context, stage: Option<&Stage>) -> Result<Vec<Mark>, SetupError> {
    let mut marks = Vec::new();
    for directory in stage
        .map(|stage| &stage.path)
        .into_iter()
        .chain([&context.host_env.state])
        .filter(|_| context.follows_flow)
    {
        marks.extend(
            Marks::within(directory)
                .all()
                .step("read which places are tainted")?,
        );
    }
    Ok(marks)
}

/// Stores `mark`. One on a staged tree stays with the stage until that is applied.
pub fn mark(host_env: &HostEnv, stage: Option<&Stage>, mark: &Mark) -> Result<(), SetupError> {
    let stage = stage.filter(|stage| stage.covers(&mark.path));
    let directory = stage.map_or(&host_env.state, |stage| &stage.path);
    Marks::within(directory)
        .add(mark)
        .step(format_args!("record that {} is tainted", mark.path))
}

/// What to tell the user when the run is over. A stage with nothing in it is removed.
pub fn report(stage: &Stage, recorder: &Recorder) -> Vec<Notice> {
    let (id, changes) = (&stage.id, stage.changes(&|_, _| false));
    let count = changes
        .as_ref()
        .ok()
        .map(|changes| changes.len() + stage.git_settings().len());
    if count == Some(0) && stage.discard().is_ok() {
        return vec![Notice::Note(Note::NothingStaged)];
    }
    recorder.note_staged(changes.as_deref().unwrap_or_default());
    let flagged = cofferdam_stage::flagged(changes.as_deref().unwrap_or_default());
    let warnings = flagged.into_iter().map(|(path, why)| {
        Notice::Warning(Warning::Staged {
            path: path.into(),
            why: why.to_string(),
        })
    });
    let note = Note::Staged {
        id: id.clone(),
        count,
    };
    warnings.chain([Notice::Note(note)]).collect()
}
