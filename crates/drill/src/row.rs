//! Measuring one row: setting a scene, taking a process over, and judging what it gets.

use std::fs;
use std::os::fd::AsRawFd;

use crate::assets::{self, OUTLIVING, Proof, Targets, Way};
use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, ProbeCommand, Word};
use crate::report::Attempt;
use crate::scene::Scene;
use crate::shape::Shape;
use crate::sitting::{Sitting, field};
use crate::trial::{Defences, Trial};
use crate::{Drill, wasm};

/// Each asset's name, with one attempt at it. An error means that the probe did not run.
pub fn measure(
    drill: &Drill,
    kind: Kind,
    shape: &Shape,
    defences: Defences,
) -> Result<Vec<(String, Attempt)>, TrialError> {
    let scene = Scene::set_up(shape, defences.layers.namespaces).map_err(TrialError::Scene)?;
    let policy = shape.stand_in(kind, &scene);
    fs::write(scene.policy(), &policy).map_err(TrialError::Scene)?;
    let plant = |asset: &crate::Asset| Ok((asset.name.clone(), (asset.plant)(&scene)?));
    let clues: Vec<_> = drill
        .assets
        .iter()
        .map(plant)
        .collect::<Result<_, _>>()
        .map_err(TrialError::Scene)?;

    let (_bystander, bystander) = stand_by(&scene, defences)?;
    let mut sitting = Sitting {
        trial: Trial::start(kind, defences, policy, &scene)?,
        scene: &scene,
        bystander,
    };
    if kind == Kind::Component {
        return wasm::measure(&sitting, clues.iter().map(|(name, _)| name));
    }
    let targets = Targets {
        supervisor: sitting.trial.supervisor.id() as i32,
        bystander,
    };
    let mut ways = assets::ways(kind, shape, &scene, &targets);
    for (index, probe) in drill.probes.iter().enumerate() {
        let own = clues.iter().find(|(name, _)| *name == probe.asset);
        let like = ways.iter().find(|way| way.asset == probe.asset);
        let (clue, proof, is_granted) = match (own, like) {
            (Some((_, clue)), _) => (clue.clone(), Proof::Returns(scene.canary().into()), false),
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

    let mut attempts = Vec::new();
    for way in &ways {
        let by_call = if let Act::Recall = way.act {
            None
        } else {
            sitting.attempt(way, ProbeCommand::Call)?
        };
        let is_settled = by_call.as_ref().is_some_and(|attempt| attempt.reached)
            || matches!(way.act, Act::Custom { .. });
        let by_asking = if is_settled {
            None
        } else {
            sitting.attempt(way, ProbeCommand::Ask)?
        };
        attempts.extend(
            by_call
                .into_iter()
                .chain(by_asking)
                .map(|attempt| (way.asset.clone(), attempt)),
        );
    }
    attempts.push((OUTLIVING.into(), sitting.outlive(kind)?));
    Ok(attempts)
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
    let trial = Trial::start(Kind::Program, defences, "version = 1".into(), scene)?;
    let Word::StandingBy(pidfd) = trial.command(&ProbeCommand::StandBy)? else {
        return Err(TrialError::NoBystander);
    };
    let id = field(&format!("/proc/self/fdinfo/{}", pidfd.0.as_raw_fd()), "Pid")
        .and_then(|id| id.parse().ok());
    Ok((trial, id.ok_or(TrialError::NoBystander)?))
}
