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

use crate::report::{Notice, Reporter};

/// A stage for the trees that the run's roles may write. Devices and sockets hold nothing to stage.
pub fn create(
    host_env: &HostEnv,
    planner: &Planner,
    layers: Layers,
    reporter: &Reporter,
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
    Stage::create(
        &host_env.state,
        &host_env.directory,
        &trees,
        &protected,
        &warn,
    )
    .step("create a stage")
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
pub fn report(stage: &Stage) -> Vec<Notice> {
    let (id, changes) = (&stage.id, stage.changes(&|_, _| false));
    let count = changes
        .as_ref()
        .ok()
        .map(|changes| changes.len() + stage.git_settings().len());
    if count == Some(0) && stage.discard().is_ok() {
        return vec![Notice::Note(Note::NothingStaged)];
    }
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
