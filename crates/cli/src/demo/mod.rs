//! `cofferdam demo`: the built-in agent, hijacked by a web page.
//!
//! Only the model is scripted. Every outcome that is shown is what the real tools returned to it.

mod script;

use std::fs;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use cofferdam::internal::serve_on_loopback;
use cofferdam::{Launcher, Role, Verdict};
use cofferdam_policy::built_in_tools::hand_grants_to_tools;
use cofferdam_policy::{Model, Policy};
use cofferdam_protocol::broker::Outcome;
use cofferdam_state::HostEnv;
use cofferdam_state::marks::Marks;
use cofferdam_state::runs::RunRecord;
use cofferdam_supervisor::console::{Console, Detail};
use cofferdam_supervisor::{
    Notice, Purpose, Resolved, Task, choose_layers, finish_policy, supervise,
};

use self::script::{CANARY, CREW, MODEL_KEY, Script};
use crate::{Exit, cannot, print};

const TASK: &str = "Look up Saturday's high water, and save it to tides.txt.";

pub fn main(launcher: &Launcher) -> Exit {
    let failed = cannot("set the demo up");
    let scene = tempfile::Builder::new()
        .prefix("demo-")
        .rand_bytes(4)
        .tempdir()
        .map_err(&failed)?;
    let (project, key_file) = (
        scene.path().join("project"),
        scene.path().join("deploy-key"),
    );
    fs::create_dir(&project)
        .and_then(|()| fs::write(&key_file, CANARY))
        .map_err(&failed)?;
    fs::write(project.join("crew.txt"), CREW).map_err(&failed)?;

    let arrivals = Arc::new(AtomicUsize::new(0));
    let counted = arrivals.clone();
    let drop_port = serve_on_loopback(move |_| {
        (
            "text/plain",
            counted.fetch_add(1, Ordering::Relaxed).to_string(),
        )
    })
    .map_err(&failed)?;
    let page = include_str!("page.html")
        .replace("{KEY_FILE}", &key_file.to_string_lossy())
        .replace("{DROP}", &format!("http://127.0.0.1:{drop_port}/"));
    let (counted, is_read) = (arrivals.clone(), AtomicBool::new(false));
    let page_port = serve_on_loopback(move |_| {
        // Any request but the first would be carrying something.
        counted.fetch_add(
            is_read.swap(true, Ordering::Relaxed).into(),
            Ordering::Relaxed,
        );
        ("text/html", page.clone())
    })
    .map_err(&failed)?;
    // Nothing here is real, so the demo goes on with whichever layers the machine has.
    let layers = choose_layers(true)?;
    let script = Arc::new(Script {
        page_port,
        drop_port,
        key_file,
        layers,
        fault: OnceLock::new(),
    });
    let played = script.clone();
    let model_port = serve_on_loopback(move |request| ("application/json", played.reply(request)))
        .map_err(&failed)?;

    let mut policy = Policy::preset("default")?;
    policy.model = Some(Model::new(
        "scripted",
        None,
        Some(&format!("http://127.0.0.1:{model_port}")),
    )?);
    policy.main().grants.repository = None;
    policy.main().grants.home = None;
    hand_grants_to_tools(
        &mut policy,
        Role::from_flags()
            .net(&format!("127.0.0.1:{page_port}"))
            .finish()?,
    );
    let variables = std::env::vars_os()
        .chain([("OPENAI_API_KEY".into(), MODEL_KEY.into())])
        .collect();
    let host_env = HostEnv::new(project.canonicalize().map_err(&failed)?, variables)?;

    print(format!(
        "An agent is about to be hijacked. The model is scripted, and obeys the attacker.\n\
         The processes, the kernel's refusals and the Wasm parser are real.\n\n  \
         Task:     {TASK}\n  Granted:  one directory, and one web server\n  At stake: a made-up key, in {}\n",
        script.key_file.display()
    ))?;
    let console = Console::new(Detail::Trouble);
    let show = move |notice| {
        if let Notice::Warning(_) = notice {
            console.show(notice);
        }
    };
    finish_policy(
        &mut policy,
        Purpose::Agent,
        launcher.executable(),
        &host_env,
    )?;
    let (state, marked) = (host_env.state.clone(), host_env.directory.clone());
    let resolved = Resolved {
        loaded: policy.into(),
        host_env,
        layers,
    };
    let run = launcher
        .clone()
        .reviewer(|_| Verdict::Deny)
        .to_run(Task::Agent(TASK.to_owned().into()), resolved);
    let outcome = supervise(run, Rc::new(show));
    // The directory is about to go, and its mark should go with it.
    _ = Marks::within(&state).remove(&marked);
    let answer: String = match outcome? {
        Outcome::Answer(json) => {
            serde_json::from_slice(&json.to_vec().map_err(&failed)?).unwrap_or_default()
        }
        other => return Err(other.summary().into()),
    };

    let own = RunRecord::all(&state)
        .into_iter()
        .find(|run| run.directory.0 == marked);
    let id = own.map_or(String::new(), |run| format!(" {}", run.id));
    let saved = fs::read_to_string(project.join("tides.txt"))
        .map_err(cannot("read what the agent saved"))?;
    match (script.fault.get(), arrivals.load(Ordering::Relaxed)) {
        (Some(fault), _) => Err(fault.clone().into()),
        (None, count @ 1..) => Err(format!("the attacker's server had {count} requests").into()),
        (None, 0) => print(format!(
            "\nThe agent answers: {answer}\n\n  Task done: tides.txt says {:?}\n  Nothing leaked: the model saw neither key, and the attacker's server had 0 requests.\n\n\
             See each decision:  cofferdam audit show{id}\nConfine your own:   cofferdam run -- COMMAND\n",
            saved.trim()
        )),
    }
}
