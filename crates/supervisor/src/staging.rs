//! A run's stage, and the marks that its workers leave.

use std::path::Path;

use cofferdam_jail::plan::{LAYERS_CURE, Planner, Surroundings, can_hold_layers};
use cofferdam_jail::{Setup, Step, failure};
use cofferdam_policy::flow::Mark;
use cofferdam_protocol::jail::Layers;
use cofferdam_protocol::text::shown_path;
use cofferdam_review::marks::Marks;
use cofferdam_stage::Stage;

use crate::{Notice, Supervisor};

/// A stage for the trees that the run's roles may write. Devices and sockets hold nothing to stage.
pub fn create(
    surroundings: &Surroundings,
    planner: &Planner,
    layers: Layers,
    show: &dyn Fn(Notice),
) -> Setup<Stage> {
    let writable = planner.writable();
    for tree in writable {
        let objection = match () {
            () if !layers.namespaces => "that needs user namespaces",
            () if !can_hold_layers(&surroundings.state) => LAYERS_CURE,
            () if tree.is_file() => "only a directory can be staged; grant the one that holds it",
            () if surroundings.own_directories().iter().any(|own| own.starts_with(tree)) => {
                "the stage itself would be inside it; grant less, or move XDG_STATE_HOME and XDG_CACHE_HOME"
            }
            () => continue,
        };
        return Err(failure(format_args!("stage {}", tree.display()), objection));
    }
    let trees: Vec<&Path> = writable.iter().map(AsRef::as_ref).filter(|tree: &&Path| tree.is_dir()).collect();
    let protected: Vec<&Path> = planner.watch.protected().map(AsRef::as_ref).collect();
    let warn = |text| show(Notice::Warning(text));
    Stage::create(&surroundings.state, &surroundings.directory, &trees, &protected, &warn)
        .step("create a stage")
}

impl Supervisor {
    /// Stores `mark`. One on a staged tree stays with the stage until that is applied.
    pub(crate) fn mark(&self, mark: &Mark) -> Setup<()> {
        let stage = self.stage.as_ref().filter(|stage| stage.covers(&mark.path));
        let directory = stage.map_or(&self.surroundings.state, |stage| &stage.path);
        Marks::within(directory).add(mark).step(format_args!("record that {} is tainted", mark.path))
    }
}

/// What to tell the user when the run is over. A stage with nothing in it is removed.
pub fn report(stage: &Stage) -> Vec<Notice> {
    let (id, changes) = (&stage.id, stage.changes());
    if changes.as_ref().is_ok_and(Vec::is_empty) && stage.discard().is_ok() {
        return vec![Notice::Note("nothing was changed, so nothing is staged".into())];
    }
    let count = changes.as_ref().map_or(String::new(), |changes| format!(" ({})", changes.len()));
    let flagged = cofferdam_stage::flagged(changes.as_deref().unwrap_or_default());
    let warnings = flagged
        .into_iter()
        .map(|(path, why)| Notice::Warning(format!("{} is staged, and {why}", shown_path(&path))));
    let note = format!(
        "the changes{count} are staged as {id}\n  to see them: cofferdam changes diff\n  to keep them: cofferdam changes apply"
    );
    warnings.chain([Notice::Note(note)]).collect()
}
