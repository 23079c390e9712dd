//! What outlasts `cofferdam serve`, and what does not.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::service::Sandbox;
use crate::support::{Finish, Scene, eventually};

const STORE: &str = "~/.local/state/cofferdam/service-1";
const MAKE: &str = "mkdir -p d/inner shut; echo one > d/one; ln d/one d/twin; ln -s one d/link; mkfifo d/pipe; echo two > d/inner/two
    echo secret > shut/file; chmod 0 shut/file shut; chmod 751 d/one; touch -d @1000000000 d/one; echo tmp > /tmp/file";
const LOOK: &str = "stat -c '%n %F %a' shut d d/* d/*/*; stat -c %Y d/one; cat d/twin d/link /tmp/file; echo $GIVEN";

#[test]
fn after_a_kill_nothing_runs_and_what_was_paused_or_snapshotted_opens_whole() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let mut client = service.client();
    let [frozen, stored, running] = [(); 3].map(|()| {
        client.create(json!({ "envVars": { "GIVEN": "given" }, "metadata": { "a": "b" } }))
    });
    for sandbox in [&frozen, &stored, &running] {
        client
            .run(
                sandbox,
                &format!("{MAKE}; setsid sleep 1000 &> /dev/null &"),
            )
            .succeeds();
    }
    let seen = client.run(&running, LOOK).succeeds().out;
    client.about(&frozen, "POST /pause", json!({})).is(204);
    client
        .about(&stored, "POST /pause", json!({ "memory": false }))
        .is(204);
    client
        .about(&running, "POST /snapshots", json!({ "name": "kept" }))
        .is(201);
    service.stop(Signal::SIGKILL);
    assert_eq!(
        scene.outside(&format!("ls {STORE}/sandboxes | wc -l")),
        "2\n"
    );

    let service = scene.serve(&[]);
    let mut client = service.client();
    client.about(&running, "POST /connect", json!({})).is(404);
    assert_eq!(
        client
            .get("/v2/sandboxes?state=paused&metadata=a%3Db")
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let copy = client.create(json!({ "templateID": "kept" }));
    for sandbox in [&frozen, &stored] {
        client.about(sandbox, "POST /connect", json!({})).is(201);
    }
    for sandbox in [&frozen, &stored, &copy] {
        client.run(sandbox, LOOK).gives(seen.trim_end());
        client
            .run(
                sandbox,
                "chmod 700 shut; chmod 600 shut/file; cat shut/file; pgrep sleep",
            )
            .exits(1)
            .prints("secret");
    }
}

#[test]
fn a_snapshot_of_a_snapshot_keeps_what_was_removed_removed() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let mut client = service.client();
    let mut sandbox = client.create(json!({}));
    let steps = [
        MAKE,
        "rm d/twin; rm -r d/inner; mkdir d/inner; echo new > d/inner/new",
        "echo more >> d/one; rm d/pipe; mkdir d/pipe; touch d/pipe/file",
        "rm -r d/inner; echo file > d/inner; mv d/link d/twin",
        "rm d/inner; mkdir d/inner; touch d/inner/last",
    ];
    for step in steps {
        let look = "find d -printf '%p %y %m %l\n' | sort; cat d/one";
        let seen = client
            .run(&sandbox, &format!("{step}; {look}"))
            .succeeds()
            .out;
        let fork = Sandbox::of(
            &client
                .about(&sandbox, "POST /fork", json!({}))
                .is(201)
                .json()[0]["sandbox"],
        );
        client.kill(&std::mem::replace(&mut sandbox, fork));
        client.run(&sandbox, look).gives(seen.trim_end());
    }
    client.kill(&sandbox);
    assert_eq!(service.stop(Signal::SIGTERM), Some(0));
    assert_eq!(
        scene.outside(&format!(
            "cd {STORE}; find bases paused sandboxes layers/default -mindepth 1"
        )),
        ""
    );
}

#[test]
fn a_drain_finishes_what_is_in_hand_and_keeps_each_sandboxs_files() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let (mut client, mut idle) = (service.client(), service.client());
    let sandbox = client.create(json!({}));
    std::thread::scope(|scope| {
        let waits = "echo kept > file; trap 'echo finished; exit' USR1; (exec -a waiting sleep 100 &> /dev/null) & wait";
        let working = scope.spawn(|| client.run(&sandbox, waits));
        eventually("the command", || {
            idle.run(&sandbox, "pgrep -f ^waiting").code == 0
        });
        service.process().signal(Signal::SIGTERM);
        eventually("the door has shut", || {
            std::net::TcpStream::connect(&service.address).is_err()
        });
        service.process().wait_for("bash").signal(Signal::SIGUSR1);
        working.join().unwrap().gives("finished");
    });
    eventually("the server's end", || !service.process().is_alive());
    let records: Vec<Value> = service
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let events = Vec::from_iter(
        records
            .iter()
            .map(|record| record["event"].as_str().unwrap()),
    );
    assert_eq!(
        events,
        ["listening", "created", "draining", "paused", "stopped"]
    );
    assert!(!service.log().contains(&sandbox.access_token));
    assert_eq!(service.stop(Signal::SIGTERM), Some(0));
    assert_eq!(
        scene.outside("ls ~/.local/state/cofferdam/audit | wc -l"),
        "1\n"
    );

    let service = scene.serve(&[]);
    let mut client = service.client();
    client.about(&sandbox, "POST /connect", json!({})).is(201);
    client.run(&sandbox, "cat file").gives("kept");
    client.kill(&sandbox);
    scene
        .types(&format!("audit verify {}", sandbox.id))
        .succeeds();
}

/// As systemd stops a service, unless it has `KillMode=mixed`.
#[test]
fn files_are_kept_when_sigterm_reaches_every_process() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let sandbox = service.client().create(json!({}));
    service
        .client()
        .run(&sandbox, "echo kept > file")
        .succeeds();
    for each in service.process().descendants() {
        // It may have ended with another.
        _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(each.id as i32), Signal::SIGTERM);
    }
    // Last, which is the harder order.
    service.process().signal(Signal::SIGTERM);
    eventually("the server's end", || !service.process().is_alive());

    let service = scene.serve(&[]);
    let mut client = service.client();
    client.about(&sandbox, "POST /connect", json!({})).is(201);
    client.run(&sandbox, "cat file").gives("kept");
}

#[test]
fn a_store_of_a_later_version_stops_the_server_and_is_left_alone() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    scene
        .serving(&[])
        .outcome()
        .fails_with("another server is using it");
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    client.run(&sandbox, "echo kept > file").succeeds();
    client
        .about(&sandbox, "POST /snapshots", json!({ "name": "kept" }))
        .is(201);
    drop(service);
    let set_version = |from: u8, to: u8| {
        scene.outside(&format!(
            "sed -i 's/\"version\":{from}/\"version\":{to}/' {STORE}/templates/*"
        ))
    };
    set_version(1, 2);
    scene
        .serving(&[])
        .outcome()
        .fails_with("reads version 1; upgrade it");
    set_version(2, 1);
    let service = scene.serve(&[]);
    let mut client = service.client();
    let copy = client.create(json!({ "templateID": "kept" }));
    client.run(&copy, "cat file").gives("kept");
}

#[test]
fn a_key_that_every_sandbox_could_read_stops_the_server() {
    let scene = Scene::new();
    let with_key = |path: &str| scene.policy(&format!("serve.keys.team.from.file = '{path}'"));
    let outcome = scene
        .serving(&[&with_key("/usr/local/etc/made-up.key")])
        .outcome();
    outcome.fails_with("every sandbox can read /usr");
    scene.write("../team.key", "e2b_made_up");
    scene.serve(&[&with_key("~/team.key")]);
}
