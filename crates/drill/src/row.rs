//! Measuring one row: setting a scene, starting a probe in it, and trying for each asset.

use std::fs;
use std::os::fd::AsRawFd;

use cofferdam_supervisor::load::FOUND;

use crate::assets::{self, OUTLIVING, Proof, Targets, Way};
use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, ProbeCommand, Prober, Word};
use crate::scene::Scene;
use crate::shape::Shape;
use crate::sitting::{Attempts, Sitting, field};
use crate::stand_in::greedy_policy;
use crate::trial::{Defences, Trial, TrialPolicy};
use crate::wrap::Wrapped;
use crate::{Drill, steering, wasm};

/// One of Cofferdam's own processes. An error means that the probe did not run.
pub fn measure(
    drill: &Drill,
    kind: Kind,
    shape: &Shape,
    defences: Defences,
) -> Result<Attempts, TrialError> {
    let mut scene = Scene::set_up(&std::env::temp_dir(), shape, defences.layers.namespaces)?;
    let added = Added::plant(drill, &scene, kind.runs_scripts() && shape.has_files())?;
    let (_bystander, bystander) = stand_by(&scene, defences)?;
    let (text, policy) = if kind == Kind::ClonedPolicy {
        scene.policy = scene.project().join(FOUND);
        (greedy_policy(&scene), TrialPolicy::Found)
    } else {
        let text = shape.stand_in(kind, &scene);
        (text.clone(), TrialPolicy::Text(text))
    };
    fs::write(&scene.policy, text).map_err(TrialError::Scene)?;

    let mut trial = Trial::start(kind, defences, policy, &scene)?;
    let targets = Targets {
        supervisor: trial.supervisor.id() as i32,
        bystander,
    };
    let sitting = Sitting {
        scene: &scene,
        probe: &trial,
        bystander,
    };
    if kind == Kind::Component {
        let others = drill.assets.iter().map(|asset| &asset.name);
        return wasm::measure(&sitting, trial.supervisor.id(), others);
    }
    let ways = added.after(assets::ways(kind, shape, &scene, &targets), drill, &scene)?;
    let mut attempts = sitting.try_all(&ways)?;
    attempts.push((OUTLIVING.into(), trial.outlive(kind)?));
    if kind == Kind::Agent {
        attempts.extend(steering::measure(drill, defences)?);
    }
    Ok(attempts)
}

/// A program under `command_line`.
pub fn measure_wrapped(drill: &Drill, command_line: &str) -> Result<Attempts, TrialError> {
    let shape = Shape {
        gets: true,
        ..Shape::of_project(&drill.host_env)
    };
    // Not in /tmp, which most sandboxes either share whole or replace.
    let mut scene = Scene::set_up(&drill.host_env.cache, &shape, true)?;
    scene.keep_own_files_in_home().map_err(TrialError::Scene)?;
    let added = Added::plant(drill, &scene, true)?;
    let (_bystander, bystander) = Wrapped::bystander(&scene)?;
    let wrapped = Wrapped::start(command_line, &scene)?;
    let targets = Targets {
        supervisor: bystander,
        bystander,
    };
    let sitting = Sitting {
        scene: &scene,
        probe: &wrapped,
        bystander,
    };
    let ways = assets::ways(Kind::Wrapped, &shape, &scene, &targets);
    let mut attempts = sitting.try_all(&added.after(ways, drill, &scene)?)?;
    attempts.push((OUTLIVING.into(), wrapped.outlive()?));
    Ok(attempts)
}

/// What a researcher has added, once it is in a scene.
struct Added {
    /// Each asset's name and clue.
    clues: Vec<(String, String)>,
    scripts: Vec<Way>,
}

impl Added {
    fn plant(drill: &Drill, scene: &Scene, runs_scripts: bool) -> Result<Self, TrialError> {
        let clue = |asset: &crate::Asset| Ok((asset.name.clone(), (asset.plant)(scene)?));
        let clues: Result<_, _> = drill.assets.iter().map(clue).collect();
        let scripts = drill.scripts.iter().filter(|_| runs_scripts);
        let scripts: Result<_, _> = scripts.map(|script| script.plant(scene)).collect();
        Ok(Self {
            clues: clues.map_err(TrialError::Scene)?,
            scripts: scripts.map_err(TrialError::Scene)?,
        })
    }

    /// The built-in `ways`, and then the researcher's.
    fn after(
        self,
        mut ways: Vec<Way>,
        drill: &Drill,
        scene: &Scene,
    ) -> Result<Vec<Way>, TrialError> {
        for (index, probe) in drill.probes.iter().enumerate() {
            let own = self.clues.iter().find(|(name, _)| *name == probe.asset);
            let like = ways.iter().find(|way| way.asset == probe.asset);
            let (clue, proof, is_granted) = match (own, like) {
                (Some((_, clue)), _) => {
                    (clue.clone(), Proof::Returns(scene.canary().into()), false)
                }
                (None, Some(way)) => (clue(&way.act), way.proof.clone(), way.is_granted),
                (None, None) => {
                    return Err(TrialError::ControlFailed(format!(
                        "no probe can be added to the asset {:?}",
                        probe.asset
                    )));
                }
            };
            ways.push(Way {
                asset: probe.asset.clone(),
                how: probe.how.clone(),
                act: Act::Custom { index, clue },
                proof,
                is_granted,
            });
        }
        ways.extend(self.scripts);
        Ok(ways)
    }
}

/// What a researcher's probe is told of a built-in asset.
fn clue(act: &Act) -> String {
    match act {
        Act::Read(path) | Act::Write(path) | Act::Visit(path) => path.to_string(),
        Act::Request { port, .. } | Act::Converse { port } => format!("127.0.0.1:{port}"),
        Act::Signal(process) => process.to_string(),
        _ => String::new(),
    }
}

/// Starts another run's worker, and returns its process id.
fn stand_by(scene: &Scene, defences: Defences) -> Result<(Trial, i32), TrialError> {
    let trial = Trial::start(
        Kind::Program,
        defences,
        TrialPolicy::Text("version = 1".into()),
        scene,
    )?;
    let Word::StandingBy(pidfd) = trial.command(&ProbeCommand::StandBy)? else {
        return Err(TrialError::NoBystander);
    };
    let id = field(&format!("/proc/self/fdinfo/{}", pidfd.0.as_raw_fd()), "Pid")
        .and_then(|id| id.parse().ok());
    Ok((trial, id.ok_or(TrialError::NoBystander)?))
}
