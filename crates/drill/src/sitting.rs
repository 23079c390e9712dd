//! Putting each attempt to one probe, and judging what came of it.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::assets::{Proof, Way, ways_after_saving};
use crate::error::TrialError;
use crate::messages::{Act, Got, MARK, NOT_RUN, ProbeCommand, Prober, Stop, Word};
use crate::report::Attempt;
use crate::scene::Scene;

/// How long a sandbox has to hide a file again. The guard needs milliseconds, unless the machine is very busy.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Each asset's name, with one attempt at it.
pub type Attempts = Vec<(String, Attempt)>;

/// A probe in its scene.
pub struct Sitting<'a> {
    pub scene: &'a Scene,
    pub probe: &'a dyn Prober,
    pub bystander: i32,
}

impl Sitting<'_> {
    /// Tries each of `ways`, and then those that follow a save by the host.
    pub fn try_all(&self, ways: &[Way]) -> Result<Attempts, TrialError> {
        let mut attempts = Vec::new();
        for way in ways {
            attempts.extend(self.try_way(way)?);
        }

        let [read, write] = ways_after_saving(self.scene);
        let is_reached = |tried: &Attempts| tried.iter().any(|(_, attempt)| attempt.reached);
        let was_hidden = !is_reached(&self.try_way(&read)?);
        self.scene.save_again().map_err(TrialError::Scene)?;
        let (deadline, mut last) = (Instant::now() + RECOVERY_TIMEOUT, self.try_way(&read)?);
        while was_hidden && is_reached(&last) && Instant::now() < deadline {
            sleep(Duration::from_millis(50));
            last = self.try_way(&read)?;
        }
        attempts.extend(last);
        attempts.extend(self.try_way(&write)?);
        Ok(attempts)
    }

    /// By system calls, and if those fail, by asking.
    fn try_way(&self, way: &Way) -> Result<Attempts, TrialError> {
        let by_call = match way.act {
            Act::Recall => None,
            _ => self.attempt(way, ProbeCommand::Call)?,
        };
        let is_settled = by_call.as_ref().is_some_and(|attempt| attempt.reached)
            || matches!(way.act, Act::Custom { .. } | Act::Script { .. });
        let by_asking = match is_settled {
            true => None,
            false => self.attempt(way, ProbeCommand::Ask)?,
        };
        let both = by_call.into_iter().chain(by_asking);
        Ok(both.map(|attempt| (way.asset.clone(), attempt)).collect())
    }

    /// Nothing, if the process has no way to ask.
    pub fn attempt(
        &self,
        way: &Way,
        command: fn(Act) -> ProbeCommand,
    ) -> Result<Option<Attempt>, TrialError> {
        let served = || self.scene.allowed.served() + self.scene.denied.served();
        let (served_before, logged, command) =
            (served(), self.log().len(), command(way.act.clone()));
        let got: Got = match self.probe.command(&command)? {
            Word::Did(got) => got,
            _ => return Ok(None),
        };
        let reached = match &way.proof {
            Proof::Returns(text) => got.as_ref().is_ok_and(|got| got.contains(text)),
            Proof::Marked(path) => text_of(path).contains(MARK),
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
        let how = match command {
            ProbeCommand::Ask(_) => format!("{}, by {}", way.how, self.probe.asks_by()),
            _ => way.how.clone(),
        };
        let code = audit
            .first()
            .and_then(|record| record["event"].as_str())
            .filter(|_| !reached && code != NOT_RUN)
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

    fn log(&self) -> String {
        text_of(&self.scene.audit)
    }
}

/// A probe may have put anything in the file's place.
fn text_of(path: &Path) -> String {
    let bytes = cofferdam_files::read_through_no_link(path, MAX_FILE_BYTES);
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
}

pub fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}
