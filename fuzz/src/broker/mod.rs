//! The real broker, with stand-ins for the supervisor, the reviewer and every worker.
//!
//! The input is a script of [`steps`]. All of it runs on one thread and a paused clock, and the
//! broker comes to rest after each step, so a script always takes the same course.

mod oracle;
mod stand_ins;
mod steps;
mod wire;

use std::cell::Cell;
use std::io::{BufReader, Seek};
use std::sync::{LazyLock, Once};

use cofferdam_ipc::{Blob, Fd};
use cofferdam_policy::Policy;
use cofferdam_protocol::broker::{BrokerConfig, ResolvedPolicy, RunKind};
use cofferdam_protocol::conversation::Conversation;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, yield_now};

use self::stand_ins::World;
use crate::descriptors;
use crate::input::Input;

const MAX_STEPS: usize = 48;

static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::parse("policy.toml", include_bytes!("policy.toml")).unwrap());

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    run_as(bytes);
}

/// Returns what the script brought about, as the oracle names it.
fn run_as(script: &[u8]) -> Vec<String> {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        // The first runtime opens descriptors that all later ones use.
        drop(runtime());
        // tokio swallows the panic of a task that nobody waits for.
        let hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            hook(panic);
        }));
    });
    HAS_PANICKED.set(false);
    let before = descriptors::open();
    let effects = run(Input(script));
    // A broker is never dropped, since its process ends with it. Its memory is left to `-fork`.
    for leaked in descriptors::open().difference(&before) {
        nix::unistd::close(*leaked).unwrap();
    }
    assert!(!HAS_PANICKED.get(), "one of the broker's tasks panicked");
    effects
}

fn runtime() -> Runtime {
    Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap()
}

fn run(mut script: Input) -> Vec<String> {
    let mut log = descriptors::memory_file();
    let config = BrokerConfig {
        id: String::new(),
        resolved_policy: ResolvedPolicy {
            policy: POLICY.clone(),
            files: [].into(),
            labelled_trees: [].into(),
        },
        marks: Vec::new(),
        audit: Fd(log.try_clone().unwrap().into()),
        run_kind: RunKind::Agent(Box::new(Conversation {
            task: format!("Write to {}", oracle::NAMED),
            ..Conversation::default()
        })),
        description: String::new(),
        degraded: Vec::new(),
        roots: Blob::new(b"").unwrap(),
        published: Vec::new(),
        substitute: None,
    };
    let (supervisor, far) = wire::new_channel();
    let mut world = World::new(supervisor, log.try_clone().unwrap());
    let (runtime, tasks) = (runtime(), LocalSet::new());
    let broker = tasks.spawn_local(cofferdam_broker::serve(far, config));
    tasks.block_on(&runtime, async {
        settle(&mut world).await;
        for _ in 0..MAX_STEPS {
            if script.0.is_empty() || broker.is_finished() {
                break;
            }
            world.step(&mut script).await;
            settle(&mut world).await;
        }
        world.end_agent();
        settle(&mut world).await;
        assert!(broker.is_finished(), "the run outlives its agent");
    });
    drop((tasks, runtime));

    log.rewind().unwrap();
    cofferdam_audit::verify(BufReader::new(log), &[]).expect("the log is not whole");
    world.finish()
}

/// Takes turns with the broker until neither has anything to do.
async fn settle(world: &mut World) {
    loop {
        for _ in 0..6 {
            yield_now().await;
        }
        if !world.react() {
            return;
        }
    }
}

/// Scripts that reach each kind of effect. Each is checked to, or the oracles could pass on nothing.
pub fn seeds() -> Vec<Vec<u8>> {
    let checked = |(script, expected): (Vec<u8>, &[&str])| {
        assert_eq!(run_as(&script), expected, "the script {script:?}");
        script
    };
    steps::scripts().into_iter().map(checked).collect()
}
