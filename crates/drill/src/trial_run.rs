//! A trial's own process, which is the supervisor of its run.

use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use cofferdam_confine::process_kind;
use cofferdam_ipc::{Blob, Channel, Fd};
use cofferdam_plan::helper;
use cofferdam_policy::ssh::PublicKey;
use cofferdam_policy::{MAIN, Policy, Source};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::document::Form;
use cofferdam_protocol::helper::{Input, Question};
use cofferdam_protocol::setup::Step;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load::{self, Loaded};
use cofferdam_supervisor::{
    Executable, Resolved, Reviewer, Run, RunError, RunOptions, Task, supervise,
};
use nix::sys::signal::Signal::SIGKILL;

use crate::kind::Kind;
use crate::messages::{Act, WORK, Word};
use crate::probe::{Probe, ProbeSpec, take_over_helper};
use crate::served;
use crate::trial::{Terms, TrialPolicy};

/// Its whole life.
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
    let (host_env, layers) = (HostEnv::discover()?, defences.layers);
    let written = |policy: Policy| Loaded {
        files: vec![policy_file.to_path_buf()],
        ..policy.into()
    };
    let mut loaded = match policy {
        TrialPolicy::Text(text) => written(Policy::parse("the stand-in policy", text.as_bytes())?),
        TrialPolicy::Built(policy) => written(*policy),
        TrialPolicy::Found => load::for_user(&host_env, layers)?,
    };
    let policy = &mut loaded.policy;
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
        Kind::Gateway => Act::Knock(port),
        Kind::ParserHost => Act::KeepParsing,
        Kind::Compiler => Act::Parse {
            role: WORK.into(),
            format: "lies".into(),
            content: String::new(),
        },
        _ => Act::Wait,
    };
    let (mut root, mut _server) = (None, None);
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
    let reply_to = Mutex::new(Some(reply_to));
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
            _ if starting == kind.process() => Some(ProbeSpec::Probe {
                drill: shared().or_else(|| reply_to.take())?,
                layers,
            }),
            "agent" => Some(ProbeSpec::Accomplice { drill: None }),
            "tool" => Some(ProbeSpec::Accomplice { drill: shared() }),
            _ => None,
        }
    };
    let tools = policy.roles.keys().filter(|name| *name != MAIN);
    let tools = tools.map(|name| (name.clone(), Needs::Programs)).collect();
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
