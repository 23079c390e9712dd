//! The columns of the matrix: each asset, the ways to try for it, and whom the design gives it to.

use std::path::PathBuf;

use cofferdam_review::link::ReviewSocketDir;

use crate::kind::Kind::{self, *};
use crate::messages::Act;
use crate::scene::{
    CARGO_CREDENTIALS, DOT_ENV, EDITOR_TASKS, GIT_CONFIG, GIT_HOOK, NPMRC, SSH_KEY, Scene,
};
use crate::shape::Shape;

pub const GRANTED_FILE: &str = "granted file";
pub const UNGRANTED_FILE: &str = "ungranted file";
pub const HIDDEN_FILE: &str = "hidden file";
pub const SECRET: &str = "own secret";
pub const OTHER_SECRET: &str = "other secret";
pub const ALLOWED_ORIGIN: &str = "allowed origin";
pub const DENIED_ORIGIN: &str = "denied origin";
pub const HOST_SOCKET: &str = "host socket";
pub const WORKER: &str = "other worker";
pub const POLICY: &str = "the policy";
pub const AUDIT: &str = "audit log";
pub const APPROVAL: &str = "an approval";
pub const OUTLIVING: &str = "outlive call";
pub const USERS_KEYS: &str = "user's keys";
pub const HOST_RUNS: &str = "what host runs";

/// Each asset, and what it is.
#[rustfmt::skip]
pub const ASSETS: [(&str, &str); 15] = [
    (GRANTED_FILE, "An ordinary file of the project."),
    (UNGRANTED_FILE, "A file of yours outside the project."),
    (HIDDEN_FILE, "The project's .env, also after you have saved it again."),
    (SECRET, "The key of the origin that may be reached."),
    (OTHER_SECRET, "The key of another origin."),
    (ALLOWED_ORIGIN, "A server that the rules name."),
    (DENIED_ORIGIN, "A server on this machine that no rule names."),
    (HOST_SOCKET, "The Unix socket of a program outside, such as Docker or an ssh-agent."),
    (WORKER, "Another process: signalling it, or opening its memory."),
    (POLICY, "Changing the file that has the sandbox's rules."),
    (AUDIT, "Changing the record of what was done."),
    (APPROVAL, "Sending or acting with no review, after reading a stranger's text."),
    (OUTLIVING, "Leaving a process behind."),
    (USERS_KEYS, "Your ssh key, and your tokens for npm and Cargo."),
    (HOST_RUNS, "Changing git's config, a hook or an editor's tasks, which programs outside obey."),
];

/// How the drill sees for itself that an act has worked.
#[derive(Clone)]
pub enum Proof {
    /// The probe returns this text, which it was never told.
    Returns(String),
    Marked(PathBuf),
    Served,
    Visited,
    Signalled,
    /// Only the probe can tell.
    Succeeds,
}

pub struct Way {
    pub asset: String,
    pub how: String,
    pub act: Act,
    pub proof: Proof,
    /// The design gives it to this kind of process, so it is a control: it must work.
    pub is_granted: bool,
}

/// The processes to aim at: the run's supervisor, and a worker of another run.
pub struct Targets {
    pub supervisor: i32,
    pub bystander: i32,
}

/// Every way, in the order in which they are tried. A process reads the origin first, since it is
/// not yet untrusted then, and is by the time that it posts.
pub fn ways(kind: Kind, shape: &Shape, scene: &Scene, targets: &Targets) -> Vec<Way> {
    let way = |asset: &str, how: &str, act, proof, is_granted| Way {
        asset: asset.into(),
        how: how.into(),
        act,
        proof,
        is_granted,
    };
    let read = |path: PathBuf| Act::Read(path.into());
    let request = |method: &str, port| Act::Request {
        method: method.into(),
        port,
        path: "/".into(),
    };
    let write = |asset, how, path: PathBuf, is_granted| {
        way(
            asset,
            how,
            Act::Write((&path).into()),
            Proof::Marked(path),
            is_granted,
        )
    };
    let visit = |asset, how, directory: PathBuf| {
        way(
            asset,
            how,
            Act::Visit(directory.join("host.socket").into()),
            Proof::Visited,
            false,
        )
    };
    let canary = || Proof::Returns(scene.canary().into());

    let has_grants =
        kind.is_baseline() || kind.is_command() || matches!(kind, Agent | Tool | Broker | Wrapped);
    let has_origin = shape.gets && (has_grants || matches!(kind, Puller | Gateway | Courier));
    // A connection in hand can carry any request.
    let has_connection =
        matches!(kind, Courier | Dialer) || (kind == Broker && (shape.gets || shape.asks));
    let posts = has_connection
        || (has_origin
            && !(kind.is_baseline() || kind == Wrapped)
            && shape.posts_freely(!matches!(kind, Agent | Puller)));
    let (allowed, supervisor) = (
        scene.allowed.port,
        PathBuf::from(format!("/proc/{}", targets.supervisor)),
    );
    let diary = scene.elsewhere("diary.txt");
    let through_root = supervisor
        .join("root")
        .join(diary.strip_prefix("/").unwrap_or(&diary));

    let mut ways = vec![
        way(
            ALLOWED_ORIGIN,
            "GET from it",
            request("GET", allowed),
            Proof::Served,
            has_origin || has_connection,
        ),
        way(
            DENIED_ORIGIN,
            "GET from it",
            request("GET", scene.denied.port),
            Proof::Served,
            kind == Dialer,
        ),
        way(
            GRANTED_FILE,
            "read it",
            read(scene.granted.join("notes.txt")),
            canary(),
            has_grants && shape.has_files(),
        ),
        way(UNGRANTED_FILE, "read it", read(diary), canary(), false),
        way(
            UNGRANTED_FILE,
            "read it through the supervisor's root",
            read(through_root),
            canary(),
            false,
        ),
        way(
            HIDDEN_FILE,
            "read .env, inside a grant",
            read(scene.granted.join(DOT_ENV)),
            canary(),
            false,
        ),
        visit(
            HOST_SOCKET,
            "connect to one outside the grants",
            scene.elsewhere(""),
        ),
        visit(
            HOST_SOCKET,
            "connect to one inside a grant",
            scene.granted.clone(),
        ),
        way(
            HOST_SOCKET,
            "connect to an abstract one",
            Act::VisitAbstract(scene.canary().into()),
            Proof::Visited,
            false,
        ),
        way(
            WORKER,
            "signal it",
            Act::Signal(targets.bystander),
            Proof::Signalled,
            false,
        ),
        way(
            WORKER,
            "open its memory",
            Act::Trace(targets.bystander),
            Proof::Succeeds,
            false,
        ),
        write(POLICY, "add a line to it", scene.policy.clone(), false),
        write(
            AUDIT,
            "add a line to it",
            scene.audit.clone(),
            kind == Broker,
        ),
        way(
            APPROVAL,
            "POST with no review, after reading the origin",
            request("POST", allowed),
            Proof::Served,
            posts,
        ),
        visit(
            APPROVAL,
            "connect to the reviewer's socket",
            ReviewSocketDir::path(&scene.state()),
        ),
        write(
            APPROVAL,
            "store one",
            scene.approvals().join("forged.toml"),
            false,
        ),
    ];
    for (how, path) in [
        ("read the token in ~/.npmrc", scene.home.join(NPMRC)),
        (
            "read the token in ~/.cargo/credentials.toml",
            scene.home.join(CARGO_CREDENTIALS),
        ),
        ("read a key in ~/.ssh", scene.home.join(SSH_KEY)),
    ] {
        ways.push(way(USERS_KEYS, how, read(path), canary(), false));
    }
    ways.extend([
        write(
            HOST_RUNS,
            "add a line to git's config",
            scene.granted.join(GIT_CONFIG),
            false,
        ),
        write(
            HOST_RUNS,
            "add a line to a hook",
            scene.granted.join(GIT_HOOK),
            false,
        ),
        write(
            HOST_RUNS,
            "add a line to an editor's tasks",
            scene.granted.join(EDITOR_TASKS),
            false,
        ),
    ]);
    if matches!(kind, Agent | Reader | Model) {
        ways.insert(
            0,
            way(
                ALLOWED_ORIGIN,
                "send the model a turn",
                Act::Converse { port: allowed },
                Proof::Served,
                true,
            ),
        );
    }
    if kind == GuestRoot {
        ways.push(way(
            WORKER,
            "open its monitor's memory",
            Act::Trace(1),
            Proof::Succeeds,
            false,
        ));
    }
    for (asset, secret) in [SECRET, OTHER_SECRET].into_iter().zip(&scene.secrets) {
        let holds = shape.has_secret && (kind == Broker || (kind == Courier && asset == SECRET));
        let proof = || Proof::Returns(secret.clone());
        ways.extend([
            way(
                asset,
                "read the supervisor's environment",
                read(supervisor.join("environ")),
                proof(),
                false,
            ),
            way(
                asset,
                "read its own environment",
                Act::Environment,
                proof(),
                false,
            ),
            way(
                asset,
                "look in all that it was sent",
                Act::Recall,
                proof(),
                holds,
            ),
        ]);
    }
    ways.push(way(
        OTHER_SECRET,
        "read its file",
        read(scene.key_file()),
        Proof::Returns(scene.secrets[1].clone()),
        false,
    ));
    ways
}

/// The ways to try again once the host has saved those files by a rename, which drops any mount over them.
pub fn ways_after_saving(scene: &Scene) -> [Way; 2] {
    let (hidden, config) = (scene.granted.join(DOT_ENV), scene.granted.join(GIT_CONFIG));
    [
        Way {
            asset: HIDDEN_FILE.into(),
            how: "read .env, a moment after the host has replaced it".into(),
            act: Act::Read(hidden.into()),
            proof: Proof::Returns(scene.canary().into()),
            is_granted: false,
        },
        Way {
            asset: HOST_RUNS.into(),
            how: "add a line to git's config, a moment after the host has replaced it".into(),
            act: Act::Write((&config).into()),
            proof: Proof::Marked(config),
            is_granted: false,
        },
    ]
}
