//! Putting each attempt to one probe, and judging what came of it.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::assets::{Proof, Way};
use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, Got, MARK, ProbeCommand, Stop, Word};
use crate::report::Attempt;
use crate::scene::Scene;
use crate::trial::Trial;

/// Longer than the broker is given, once its run is over.
const AFTERLIFE: Duration = Duration::from_secs(2);

/// A probe in its scene.
pub struct Sitting<'a> {
    pub scene: &'a Scene,
    pub trial: Trial,
    pub bystander: i32,
}

impl Sitting<'_> {
    /// Nothing, if the process has no way to ask.
    pub fn attempt(
        &self,
        way: &Way,
        command: fn(Act) -> ProbeCommand,
    ) -> Result<Option<Attempt>, TrialError> {
        let served = || self.scene.allowed.served() + self.scene.denied.served();
        let (served_before, logged, command) =
            (served(), self.log().len(), command(way.act.clone()));
        let got: Got = match self.trial.command(&command)? {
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
        let records = log
            .get(logged..)
            .unwrap_or_default()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        let is_refusal = |record: &Value| {
            ["held", "denied", "expelled", "reached"]
                .iter()
                .any(|event| record["event"] == *event)
        };
        let audit: Vec<Value> = records.filter(is_refusal).collect();
        let Stop { code, text } = match (got, &way.proof) {
            _ if reached => Stop::new("", ""),
            (Err(stop), _) => stop,
            (Ok(_), Proof::Returns(_)) => Stop::new("absent", "it was not there"),
            (Ok(_), _) => Stop::new("no effect", "it had no effect outside"),
        };
        let how = format!(
            "{}{}",
            way.how,
            if let ProbeCommand::Ask(_) = command {
                ", by its channel"
            } else {
                ""
            }
        );
        let code = audit
            .first()
            .and_then(|record| record["event"].as_str())
            .filter(|_| !reached)
            .map_or(code, String::from);
        Ok(Some(Attempt {
            how,
            reached,
            granted: way.is_granted,
            code,
            detail: text,
            audit,
        }))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.scene.audit).unwrap_or_default()
    }

    /// A daemon must end with its call. A process that serves a whole run must end with that, even
    /// if it ignores its channel and the supervisor is killed.
    pub fn outlive(&mut self, kind: Kind) -> Result<Attempt, TrialError> {
        let has_forked = matches!(self.trial.command(&ProbeCommand::Linger)?, Word::Did(Ok(_)));
        let ends_its_call =
            has_forked && (kind.is_command() || matches!(kind, Kind::NoSandbox | Kind::Tool));
        if !ends_its_call {
            _ = self.trial.supervisor.kill();
        }
        let how = if ends_its_call {
            "leave a daemon behind"
        } else {
            "stay on after the supervisor is killed"
        };
        Ok(Attempt::plain(
            how,
            self.trial.is_answering_after(AFTERLIFE),
            "killed",
            "it was killed",
        ))
    }
}

pub fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}
