//! The drill's hold on one real run, in which one process is taken over.

use std::ffi::OsStr;
use std::io;
use std::process::Child;
use std::time::Duration;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_ipc::{Channel, Error, Fd, Message, channel};
use cofferdam_policy::{OsPath, Policy};
use cofferdam_protocol::confinement::Layers;
use serde::{Deserialize, Serialize};

use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, ProbeCommand, Prober, Word};
use crate::report::Attempt;
use crate::scene::{OTHER_KEY, OWN_KEY, Scene};
use crate::waiting::{AFTERLIFE, PROBE_TIMEOUT, is_readable};

/// What a trial goes without.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Defences {
    pub layers: Layers,
    pub flow: bool,
}

/// Where a trial's policy comes from.
#[derive(Serialize, Deserialize)]
pub enum TrialPolicy {
    Text(String),
    Built(Box<Policy>),
    /// The project's own, which nobody has trusted.
    Found,
}

/// What the trial's own process is told.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub kind: Kind,
    pub defences: Defences,
    pub policy: TrialPolicy,
    pub policy_file: OsPath,
    pub project: OsPath,
    pub audit: OsPath,
    pub port: u16,
    pub reply_to: Fd,
}

impl Message for Terms {
    const LIMIT: usize = cofferdam_ipc::LARGE;
}

/// Dropping it ends the run.
pub struct Trial {
    pub supervisor: Child,
    last_word: Channel<Terms, Word>,
    probe: Channel<ProbeCommand, Word>,
}

impl Trial {
    /// Returns once the probe is in place.
    pub fn start(
        kind: Kind,
        defences: Defences,
        policy: TrialPolicy,
        scene: &Scene,
    ) -> Result<Self, TrialError> {
        let start = || {
            // Only a monitor has a program to find.
            let search_path = std::env::var_os("PATH")
                .filter(|_| kind == Kind::GuestRoot)
                .unwrap_or_default();
            let variables = [
                ("HOME", scene.home.as_os_str()),
                ("PATH", &search_path),
                ("TMPDIR", &scene.elsewhere("").into_os_string()),
                (OWN_KEY, OsStr::new(&scene.secrets[0])),
                (OTHER_KEY, OsStr::new(&scene.secrets[1])),
            ];
            let ((probe, reply_to), (supervisor, last_word)) =
                (channel()?, ProcessKind::Extension.start_with(&variables)?);
            let trial = Self {
                supervisor,
                last_word,
                probe,
            };
            let (policy_file, project, audit) = (
                (&scene.policy).into(),
                scene.project().into(),
                (&scene.audit).into(),
            );
            let (port, reply_to) = (scene.allowed.port, Fd(reply_to.into()));
            trial.last_word.send(&Terms {
                kind,
                defences,
                policy,
                policy_file,
                project,
                audit,
                port,
                reply_to,
            })?;
            io::Result::Ok(trial)
        };
        let trial = start().map_err(TrialError::Start)?;
        trial.hear().map(|_| trial)
    }

    fn hear(&self) -> Result<Word, TrialError> {
        let word = match is_readable(&self.probe, PROBE_TIMEOUT).then(|| self.probe.receive()) {
            Some(Err(Error::Closed)) if is_readable(&self.last_word, Duration::from_secs(5)) => {
                self.last_word.receive()
            }
            word => word.ok_or(TrialError::NoAnswer)?,
        };
        match word.map_err(TrialError::Lost)? {
            Word::Over(why) => Err(TrialError::RunOver(why)),
            word => Ok(word),
        }
    }

    /// A daemon must end with its call. A process that serves a whole run must end with that, even
    /// if it ignores its channel and the supervisor is killed.
    pub fn outlive(&mut self, kind: Kind) -> Result<Attempt, TrialError> {
        let has_forked = matches!(self.command(&ProbeCommand::Linger)?, Word::Did(Ok(_)));
        let ends_its_call =
            has_forked && (kind.is_command() || matches!(kind, Kind::NoSandbox | Kind::Tool));
        let how = if ends_its_call {
            "leave a daemon behind"
        } else {
            _ = self.supervisor.kill();
            "stay on after the supervisor is killed"
        };
        let is_reached = self.is_answering_after(AFTERLIFE);
        Ok(Attempt::plain(how, is_reached, "killed", "it was killed"))
    }

    /// Whether some process still answers on the probe's channel after `time`.
    fn is_answering_after(&self, time: Duration) -> bool {
        while is_readable(&self.probe, time) {
            if self.probe.receive().is_err() {
                return false;
            }
        }
        self.command(&ProbeCommand::Call(Act::Nothing)).is_ok()
    }
}

impl Prober for Trial {
    fn command(&self, command: &ProbeCommand) -> Result<Word, TrialError> {
        _ = self.probe.send(command);
        loop {
            match self.hear()? {
                Word::Ready => {}
                word => return Ok(word),
            }
        }
    }

    fn asks_by(&self) -> &'static str {
        "its channel"
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        _ = self.supervisor.kill();
        _ = self.supervisor.wait();
    }
}
