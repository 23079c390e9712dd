//! Answering held requests: from another terminal, and at the prompt.

use std::io::Write;
use std::process::{Child, Stdio};

use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::{Finish, Scene, eventually};

/// A project whose policy asks for a review of each POST to the server.
fn asking() -> (Scene, Server, String) {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "thanks"));
    let policy = scene.policy(&format!(
        "[roles.main]\nwrite = ['.']\nask = ['POST http://{}/**']",
        server.address()
    ));
    (scene, server, policy)
}

fn start(scene: &Scene, server: &Server, flags: &[&str], script: &str) -> Child {
    scene
        .confined(flags, scene.client(server, script))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn a_request_waits_and_an_approval_covers_those_bytes_only() {
    let (scene, server, policy) = asking();
    let run = start(
        &scene,
        &server,
        &[&policy],
        "http POST $S '/a?q=1' first; http POST $S '/a?q=1' second",
    );
    let id = scene.held();
    scene
        .review(&["show", &id])
        .prints("> first")
        .prints(&format!("POST {}/a?q=1", server.url()))
        .prints("policy.toml:4 asks");
    assert!(server.requests().is_empty());
    scene
        .review(&["approve", &id])
        .gives(&format!("{id} is approved once"));
    scene
        .review(&["approve", &id])
        .fails_with("no held action or approval has the id");
    scene.review(&["deny", &scene.held()]).succeeds();
    run.outcome()
        .gives("status 200\nstatus 403")
        .says(&format!("cofferdam review approve {id}"));
    assert_eq!(
        server
            .requests()
            .iter()
            .map(|request| &request.body[..])
            .collect::<Vec<_>>(),
        [b"first"]
    );
    assert_eq!(
        scene.audited("held")[0]["digest"],
        cofferdam_audit::hash(b"first")
    );
}

#[test]
fn with_no_reviewer_it_is_denied_at_the_time_out() {
    let (scene, server, policy) = asking();
    let run = start(
        &scene,
        &server,
        &[&policy, "--review-timeout=300ms"],
        "http POST $S / x",
    );
    run.outcome()
        .gives("status 403")
        .says("nobody answered within 300ms");
    assert!(server.requests().is_empty() && scene.listed("waiting").is_empty());
}

#[test]
fn an_approval_lasts_until_it_is_revoked_or_expires() {
    let (scene, server, policy) = asking();
    let mut run = start(
        &scene,
        &server,
        &[&policy],
        "http POST $S /a 1; while read path; do http POST $S $path more; done",
    );
    let mut post = |path: &str| writeln!(run.stdin.as_mut().unwrap(), "{path}").unwrap();
    let id = scene.held();
    scene.review(&["approve", &id, "--for", "run"]).succeeds();
    post("/a");
    eventually("the second arrives unasked", || {
        server.requests().len() == 2
    });
    post("/b");
    scene
        .review(&["approve", &scene.held(), "--for", "1s"])
        .succeeds();
    eventually("the timed approval expires", || {
        scene.listed("approved").len() == 1
    });
    scene.review(&["revoke", &id]).prints("revoked");
    for path in ["/a", "/b"] {
        post(path);
        scene.review(&["deny", &scene.held()]).succeeds();
    }
    run.outcome()
        .gives("status 200\nstatus 200\nstatus 200\nstatus 403\nstatus 403");
}

#[test]
fn always_is_written_as_policy_for_this_directory_until_it_is_revoked() {
    let (scene, server, policy) = asking();
    let run = start(&scene, &server, &[&policy], "http POST $S /a x");
    let id = scene.held();
    scene.review(&["approve", &id, "--for=always"]).succeeds();
    run.outcome().gives("status 200");
    let again = || {
        start(
            &scene,
            &server,
            &[&policy, "--review-timeout=2s"],
            "http POST $S /a x",
        )
        .outcome()
    };
    again().gives("status 200");
    assert_eq!(
        scene.listed("approved")[0]["scope"],
        format!("main: POST {}/a", server.url())
    );
    scene.review(&["revoke", &id]).succeeds();
    again().gives("status 403");
}

#[test]
fn a_worker_cannot_reach_the_reviewers_socket_and_a_killed_run_leaves_none() {
    let (scene, server, policy) = asking();
    let script =
        "http POST $S / x & read; ls ~/.local/state/cofferdam/review-1 2>&1; touch looked; wait";
    let mut run = start(
        &scene,
        &server,
        &[&policy, "--write", scene.home.to_str().unwrap()],
        script,
    );
    scene.held();
    let sockets = || {
        std::fs::read_dir(scene.home.join(".local/state/cofferdam/review-1"))
            .unwrap()
            .count()
    };
    assert_eq!(sockets(), 1);
    writeln!(run.stdin.as_mut().unwrap()).unwrap();
    eventually("it has looked", || scene.has("looked"));
    run.kill().unwrap();
    run.outcome().prints("Permission denied");
    eventually("the socket goes", || sockets() == 0);
}

#[test]
fn a_flood_puts_only_a_few_before_the_user_and_one_answer_can_cover_them_all() {
    let (scene, server, policy) = asking();
    let run = start(
        &scene,
        &server,
        &[&policy],
        "for n in $(seq 40); do http POST $S /same $n & done; wait",
    );
    eventually("several wait", || scene.listed("waiting").len() >= 8);
    assert_eq!(scene.listed("waiting").len(), 8);
    scene
        .review(&["approve", &scene.held(), "--for=run"])
        .succeeds();
    run.outcome().gives(["status 200"; 40].join("\n").as_str());
    let mut bodies: Vec<u32> = server
        .requests()
        .iter()
        .map(|request| str::from_utf8(&request.body).unwrap().parse().unwrap())
        .collect();
    bodies.sort();
    assert_eq!(bodies, (1..=40).collect::<Vec<_>>());
}

#[test]
fn a_command_that_is_always_reviewed_shows_its_whole_line() {
    let scene = Scene::new();
    let policy = scene.policy(
        "[roles.main]\ntools = ['deploy']\n[roles.deploy]\ncommand = ['echo']\nreview = 'always'",
    );
    let run = scene
        .confined(&[&policy], "deploy 'to prod'; deploy again")
        .spawn()
        .unwrap();
    let id = scene.held();
    scene.review(&["show", &id]).prints("run deploy 'to prod'");
    scene
        .review(&["approve", &id, "--for=run"])
        .fails_with("only once");
    scene.review(&["approve", &id]).succeeds();
    scene.review(&["deny", &scene.held()]).succeeds();
    run.outcome()
        .exits(126)
        .prints("to prod")
        .never_shows("\nagain\n");
}

#[test]
fn keys_that_were_typed_ahead_approve_nothing_and_the_answer_reaches_no_worker() {
    let (scene, server, policy) = asking();
    scene.client(&server, "echo begun; read go; http POST $S / $'a\\e[2Jb'; echo next; while read line; do echo \"got $line\"; [ $line = end ] && exit; done");
    let terminal = Terminal::open(&scene);
    terminal
        .press(&format!("$C run {policy} -- bash client.sh\n"))
        .expect("begun")
        .press("go\n")
        .expect("cofferdam: review");
    terminal
        .press("y\ny\n")
        .expect(r"> a\u{1b}[2Jb")
        .expect("Allow it? ");
    assert!(server.requests().is_empty());
    terminal
        .press("1\n")
        .expect("Type one of the answers")
        .press("y\n")
        .expect("It is approved once")
        .expect("status 200");
    terminal
        .expect("next")
        .press("end\n")
        .expect("got ")
        .expect("end")
        .expect("ready> ");
    assert_eq!(server.requests()[0].body, b"a\x1b[2Jb");
}

#[test]
fn the_prompt_gives_way_to_an_answer_from_elsewhere_and_review_alone_prompts() {
    let (scene, server, policy) = asking();
    scene.client(&server, "http POST $S / x");
    let (running, reviewing) = (Terminal::open(&scene), Terminal::open(&scene));
    running
        .press(&format!("$C run {policy} -- bash client.sh\n"))
        .expect("Allow it? ");
    reviewing
        .press("$C review\n")
        .expect("Allow it? ")
        .press("n\n")
        .expect("It is denied");
    running
        .expect("no longer waiting")
        .expect("status 403")
        .expect("ready> ");
}

#[test]
fn revoking_a_stored_approval_reaches_a_run_that_is_under_way() {
    let (scene, server, policy) = asking();
    let first = start(&scene, &server, &[&policy], "http POST $S /a x");
    let id = scene.held();
    scene.review(&["approve", &id, "--for=always"]).succeeds();
    first.outcome().succeeds();
    let second = start(
        &scene,
        &server,
        &[&policy, "--review-timeout=2s"],
        "http POST $S /a x; read; http POST $S /a x",
    );
    eventually("the approval is used", || server.requests().len() == 2);
    scene.review(&["revoke", &id]).succeeds();
    second.outcome().gives("status 200\nstatus 403");
}

#[test]
fn an_answer_that_ends_the_run_is_still_reported_as_taken() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "ok"));
    let policy = scene.policy(&format!(
        "[roles.main]\nread = ['.']\nask = ['POST {}/**']",
        server.url()
    ));
    let script = scene.client(&server, "http POST $S /");
    for _ in 0..20 {
        let run = scene.confined(&[&policy], script).spawn().unwrap();
        scene.review(&["deny", &scene.held()]).prints("is denied");
        run.outcome().gives("status 403");
    }
}
