//! One real run, in a process of its own, in which one process is taken over.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::process::Child;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cofferdam_confine::process_kind::{self, ProcessKind};
use cofferdam_ipc::{Blob, Channel, Error, Fd, Message, channel};
use cofferdam_plan::helper;
use cofferdam_policy::ssh::PublicKey;
use cofferdam_policy::{OsPath, Policy, Source};
use cofferdam_protocol::confinement::{Layers, Needs};
use cofferdam_protocol::document::Form;
use cofferdam_protocol::helper::{Input, Question};
use cofferdam_protocol::setup::Step;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load::Loaded;
use cofferdam_supervisor::{
    Executable, Resolved, Reviewer, Run, RunError, RunOptions, Task, supervise,
};
use cofferdam_sys::process::is_ignored;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, BRIEF, ProbeCommand, WORK, Word};
use crate::probe::{Probe, ProbeSpec, take_over_helper};
use crate::scene::{OTHER_KEY, OWN_KEY, Scene};
use crate::served;

/// Long enough for a virtual machine under emulation.
const PROBE_TIMEOUT: Duration = Duration::from_secs(180);

/// What a trial goes without.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Defences {
    pub layers: Layers,
    pub flow: bool,
}

#[derive(Serialize, Deserialize)]
struct Terms {
    kind: Kind,
    defences: Defences,
    policy: String,
    policy_file: OsPath,
    project: OsPath,
    audit: OsPath,
    port: u16,
    reply_to: Fd,
}

impl Message for Terms {}

/// The drill's hold on a trial. Dropping it ends the run.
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
        policy: String,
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
                scene.policy().into(),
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

    /// The probe's answer to `command`. An error means that it did not run.
    pub fn command(&self, command: &ProbeCommand) -> Result<Word, TrialError> {
        _ = self.probe.send(command);
        loop {
            match self.hear()? {
                Word::Ready => {}
                word => return Ok(word),
            }
        }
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

    /// Whether some process still answers on the probe's channel after `time`.
    pub fn is_answering_after(&self, time: Duration) -> bool {
        while is_readable(&self.probe, time) {
            if self.probe.receive().is_err() {
                return false;
            }
        }
        self.command(&ProbeCommand::Call(Act::Nothing)).is_ok()
    }
}

/// The signals by which a user ends a drill.
pub fn interruptions() -> SigSet {
    [SIGINT, SIGTERM, SIGHUP]
        .into_iter()
        .filter(|signal| !is_ignored(*signal))
        .collect()
}

/// It gives up early if the drill is interrupted.
fn is_readable(channel: &impl AsFd, within: Duration) -> bool {
    let time = PollTimeout::try_from(within).unwrap_or(PollTimeout::MAX);
    let signals = SignalFd::with_flags(&interruptions(), SfdFlags::SFD_CLOEXEC);
    let sources = [channel.as_fd()]
        .into_iter()
        .chain(signals.iter().map(AsFd::as_fd));
    let mut polled: Vec<_> = sources
        .map(|source| PollFd::new(source, PollFlags::POLLIN))
        .collect();
    poll(&mut polled, time).is_err() || polled[0].any() != Some(false)
}

impl Drop for Trial {
    fn drop(&mut self) {
        _ = self.supervisor.kill();
        _ = self.supervisor.wait();
    }
}

/// The whole life of a trial's own process.
pub fn supervise_trial(probes: &[Probe]) -> io::Result<()> {
    let drill: Channel<Word, Terms> = process_kind::begin("trial")?;
    // The thread that started it outlives it, unless the drill is killed.
    nix::sys::prctl::set_pdeathsig(SIGKILL)?;
    let terms = drill.receive()?;
    std::env::set_current_dir(&*terms.project)?;
    let layers = terms.defences.layers;
    let why = match terms.kind {
        Kind::NoSandbox => {
            return take_over_helper(
                ProbeSpec::Probe {
                    drill: terms.reply_to,
                    layers,
                },
                probes,
            );
        }
        Kind::Helper => {
            let input = Input::Substitute(
                ProbeSpec::Probe {
                    drill: terms.reply_to,
                    layers,
                }
                .into(),
            );
            helper::ask(Question::Read { layers, input })
                .map(|_| String::new())
                .map_err(RunError::from)
        }
        Kind::Front | Kind::Copier => {
            let substitute = ProbeSpec::Probe {
                drill: terms.reply_to,
                layers,
            }
            .into();
            let ended = match terms.kind {
                Kind::Front => served::front(substitute),
                _ => HostEnv::discover()
                    .and_then(|host_env| served::copier(&host_env.state, substitute)),
            };
            ended.map_err(RunError::from)
        }
        _ => run(terms),
    };
    Ok(drill.send(&Word::Over(why.unwrap_or_else(|error| error.to_string())))?)
}

fn run(
    Terms {
        kind,
        defences,
        policy,
        policy_file,
        audit,
        port,
        reply_to,
        ..
    }: Terms,
) -> Result<String, RunError> {
    let mut policy = Policy::parse("the stand-in policy", policy.as_bytes())?;
    policy.flow.is_off = !defences.flow;
    policy.grant_model(|_| true)?;
    // No agent holds this key. It only gives the tool's role a filter.
    if let Some(role) = policy
        .roles
        .get_mut(WORK)
        .filter(|_| kind == Kind::SshFilter)
    {
        let key = PublicKey {
            blob: Vec::new(),
            text: "made up".into(),
            fingerprint: "made up".into(),
        };
        role.grants.ssh_access.signing_key = Some(Source::built_in("the drill").gives(key));
    }
    // What makes the broker start a process of that kind.
    let cue = match kind {
        Kind::Inspector | Kind::Reader => Act::Nothing,
        Kind::Model => Act::Converse { port },
        Kind::Courier | Kind::Dialer => Act::Request {
            method: "GET".into(),
            port,
            path: "/".into(),
        },
        Kind::ParserHost => Act::KeepParsing,
        Kind::Compiler => Act::Parse {
            role: WORK.into(),
            format: "lies".into(),
            content: String::new(),
        },
        _ => Act::Wait,
    };
    let (host_env, mut root, mut _server) = (HostEnv::discover()?, None, None);
    let task = match kind {
        Kind::Puller | Kind::Unpacker => served::image_task(&host_env.state, kind == Kind::Puller)?,
        Kind::Daemon => {
            let started = served::sandbox_task(&host_env.state, &audit)?;
            (root, _server) = (Some(started.1), Some(started.2));
            started.0
        }
        _ if kind.is_command() => Task::Command(vec!["probe".into()]),
        Kind::Viewer => {
            let content = Blob::new(b"").step("make a document")?;
            Task::Parse {
                content,
                hints: Default::default(),
                form: Form::Markdown,
            }
        }
        _ => Task::Agent(serde_json::json!(cue).to_string().into()),
    };
    let (reply_to, layers) = (Mutex::new(Some(reply_to)), defences.layers);
    let choose = move |starting: &str| {
        // Each parser host dies of its first attempt, so there are many, and the tool reports their deaths.
        let mut reply_to = reply_to.lock().ok()?;
        let shared = || {
            reply_to
                .as_ref()
                .filter(|_| kind == Kind::ParserHost)?
                .0
                .try_clone()
                .ok()
                .map(Fd)
        };
        match starting {
            _ if starting == kind.names().1 => Some(ProbeSpec::Probe {
                drill: shared().or_else(|| reply_to.take())?,
                layers,
            }),
            "agent" => Some(ProbeSpec::Accomplice { drill: None }),
            "tool" => Some(ProbeSpec::Accomplice { drill: shared() }),
            _ => None,
        }
    };
    let loaded = Loaded {
        files: vec![policy_file.to_path_buf()],
        ..policy.into()
    };
    let tools = [WORK, BRIEF]
        .map(|name| (name.into(), Needs::Programs))
        .into();
    let options = RunOptions {
        audit: Some(audit.to_path_buf()),
        reviewer: Some(Reviewer::InTurn(Arc::new(|review| _ = review.deny(None)))),
        substitutions: Some(Arc::new(move |starting| choose(starting).map(Into::into))),
        root,
        ..RunOptions::default()
    };
    let resolved = Resolved {
        loaded,
        host_env,
        layers,
    };
    let run = Run {
        task,
        resolved,
        executable: Executable {
            tools,
            ..Executable::default()
        },
        options,
    };
    Ok(format!(
        "the run {}",
        supervise(run, Rc::new(drop))?.summary()
    ))
}
