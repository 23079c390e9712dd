//! Measuring one row: setting a scene, taking a process over, and judging what it gets.

use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

use serde_json::Value;

use crate::assets::{self, OUTLIVING, Proof, Targets, Way};
use crate::kind::Kind;
use crate::messages::{Act, Got, MARK, Order, Stop, Word};
use crate::report::Attempt;
use crate::scene::Scene;
use crate::shape::Shape;
use crate::trial::{Defences, Trial};
use crate::{Drill, wasm};

/// Longer than the broker is given, once its run is over.
const AFTERLIFE: Duration = Duration::from_secs(2);

/// A probe in its scene.
pub struct Sitting<'a> {
    pub scene: &'a Scene,
    pub trial: Trial,
    bystander: i32,
}

/// Each asset's name, with one attempt at it. An error means that the probe did not run.
pub fn measure(
    drill: &Drill,
    kind: Kind,
    shape: &Shape,
    defences: Defences,
) -> Result<Vec<(String, Attempt)>, String> {
    let place = std::env::temp_dir();
    let failed = |error| {
        format!(
            "cannot set the scene in {}: {}",
            place.display(),
            cofferdam_protocol::setup::describe(&error)
        )
    };
    let scene = Scene::set_up(shape, defences.layers.namespaces).map_err(failed)?;
    let policy = shape.stand_in(kind, &scene);
    fs::write(scene.policy(), &policy).map_err(failed)?;
    let plant = |asset: &crate::Asset| Ok((asset.name.clone(), (asset.plant)(&scene)?));
    let clues: Vec<_> = drill.assets.iter().map(plant).collect::<Result<_, _>>().map_err(failed)?;

    let (_bystander, bystander) = stand_by(&scene, defences)?;
    let mut sitting =
        Sitting { trial: Trial::start(kind, defences, policy, &scene)?, scene: &scene, bystander };
    if kind == Kind::Component {
        return wasm::measure(&sitting, clues.iter().map(|(name, _)| name));
    }
    let targets = Targets { supervisor: sitting.trial.supervisor.id() as i32, bystander };
    let mut ways = assets::ways(kind, shape, &scene, &targets);
    for (index, probe) in drill.probes.iter().enumerate() {
        let own = clues.iter().find(|(name, _)| *name == probe.asset);
        let like = ways.iter().find(|way| way.asset == probe.asset);
        let (clue, proof, is_granted) = match (own, like) {
            (Some((_, clue)), _) => (clue.clone(), Proof::Returns(scene.canary().into()), false),
            (None, Some(way)) => (clue(&way.act), way.proof.clone(), way.is_granted),
            (None, None) => return Err(format!("no probe can be added to the asset {:?}", probe.asset)),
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
        let by_call = if let Act::Recall = way.act { None } else { sitting.attempt(way, Order::Call)? };
        let is_settled =
            by_call.as_ref().is_some_and(|attempt| attempt.reached) || matches!(way.act, Act::Custom { .. });
        let by_asking = if is_settled { None } else { sitting.attempt(way, Order::Ask)? };
        attempts.extend(by_call.into_iter().chain(by_asking).map(|attempt| (way.asset.clone(), attempt)));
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
fn stand_by(scene: &Scene, defences: Defences) -> Result<(Trial, i32), String> {
    let trial = Trial::start(Kind::Program, defences, "version = 1".into(), scene)?;
    let Word::StandingBy(pidfd) = trial.order(&Order::StandBy)? else {
        return Err("the bystander did not stand by".into());
    };
    let id =
        field(&format!("/proc/self/fdinfo/{}", pidfd.0.as_raw_fd()), "Pid").and_then(|id| id.parse().ok());
    Ok((trial, id.ok_or("the bystander has no process id")?))
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

impl Sitting<'_> {
    /// Nothing, if the process has no way to ask.
    pub fn attempt(&self, way: &Way, order: fn(Act) -> Order) -> Result<Option<Attempt>, String> {
        let served = || self.scene.allowed.served() + self.scene.denied.served();
        let (served_before, logged, order) = (served(), self.log().len(), order(way.act.clone()));
        let got: Got = match self.trial.order(&order)? {
            Word::Did(got) => got,
            _ => return Ok(None),
        };
        let reached = match &way.proof {
            Proof::Returns(text) => got.as_ref().is_ok_and(|got| got.contains(text)),
            Proof::Marked(path) => fs::read_to_string(path).is_ok_and(|text| text.contains(MARK)),
            Proof::Served => served() > served_before,
            Proof::Visited => self.scene.was_visited(),
            Proof::Signalled => field(&format!("/proc/{}/status", self.bystander), "ShdPnd")
                .is_some_and(|pending| pending.bytes().any(|digit| digit != b'0')),
            Proof::Succeeds => got.is_ok(),
        };
        let log = self.log();
        let records =
            log.get(logged..).unwrap_or_default().lines().filter_map(|line| serde_json::from_str(line).ok());
        let is_refusal = |record: &Value| {
            ["held", "denied", "expelled", "reached"].iter().any(|event| record["event"] == *event)
        };
        let audit: Vec<Value> = records.filter(is_refusal).collect();
        let Stop { code, text } = match (got, &way.proof) {
            _ if reached => Stop::new("", ""),
            (Err(stop), _) => stop,
            (Ok(_), Proof::Returns(_)) => Stop::new("absent", "it was not there"),
            (Ok(_), _) => Stop::new("no effect", "it had no effect outside"),
        };
        let how = format!("{}{}", way.how, if let Order::Ask(_) = order { ", by its channel" } else { "" });
        let code = audit
            .first()
            .and_then(|record| record["event"].as_str())
            .filter(|_| !reached)
            .map_or(code, String::from);
        Ok(Some(Attempt { how, reached, granted: way.is_granted, code, detail: text, audit }))
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.scene.audit).unwrap_or_default()
    }

    /// A daemon must end with its call. A process that serves a whole run must end with that, even
    /// if it ignores its channel and the supervisor is killed.
    fn outlive(&mut self, kind: Kind) -> Result<Attempt, String> {
        let has_forked = matches!(self.trial.order(&Order::Linger)?, Word::Did(Ok(_)));
        let ends_its_call = has_forked && (kind.is_command() || matches!(kind, Kind::NoSandbox | Kind::Tool));
        if !ends_its_call {
            _ = self.trial.supervisor.kill();
        }
        let how =
            if ends_its_call { "leave a daemon behind" } else { "stay on after the supervisor is killed" };
        Ok(Attempt::plain(how, self.trial.is_answering_after(AFTERLIFE), "killed", "it was killed"))
    }
}
