//! The limits of `cofferdam serve`. A sandbox that reaches one costs only itself.

use std::io::Write;
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::serve::{OTHER_KEY, with_two_keys};
use crate::support::service::{Sandbox, Service};
use crate::support::{Scene, eventually};

/// A server with this policy, a sandbox that is to misbehave, and another.
fn pair(scene: &Scene, policy: &str) -> (Service, Sandbox, Sandbox) {
    let service = scene.serve(&[&scene.policy(policy), "--prepared=0"]);
    let [greedy, bystander] = [(); 2].map(|()| service.client().create(json!({})));
    (service, greedy, bystander)
}

#[test]
fn too_much_memory_costs_only_the_program() {
    let scene = Scene::new();
    let (service, greedy, bystander) = pair(&scene, "roles.main.limits.memory = '128MiB'");
    let mut client = service.client();
    let take = |megabytes: u32| {
        format!(
            "python3 -c 'import time; x = b\"x\" * ({megabytes} << 20); time.sleep({}); print(\"done\")'",
            megabytes / 10 - 3
        )
    };
    client
        .run(&greedy, &take(600))
        .never_shows("done")
        .says("SIGKILL");
    client.run(&greedy, &take(30)).gives("done");
    client.run(&bystander, &take(30)).gives("done");
    client
        .call("POST /sandboxes", json!({ "memoryMB": 256 }))
        .says(400, "limit of 128MiB");
}

#[test]
fn too_many_processes_cost_only_their_sandbox() {
    let scene = Scene::new();
    let (service, greedy, bystander) = pair(&scene, "roles.main.limits.processes = 30");
    let mut client = service.client();
    let start = |count: u32| {
        format!(
            "python3 -c 'import subprocess as s; all = [s.Popen([\"sleep\", \"60\"], stdout=s.DEVNULL, stderr=s.DEVNULL) for _ in range({count})]'"
        )
    };
    client
        .run(&greedy, &start(100))
        .fails_with("Resource temporarily unavailable");
    client.run(&bystander, &start(10)).succeeds();
    client.kill(&greedy);
}

#[test]
fn too_much_output_ends_the_command() {
    let scene = Scene::new();
    let (service, greedy, _) = pair(&scene, "roles.main.limits.output = '1MiB'");
    let mut client = service.client();
    client
        .run(&greedy, "yes")
        .fails_with("the output limit of 1MiB");
    assert_eq!(
        client
            .run(&greedy, "yes | head -c 1000000")
            .succeeds()
            .out
            .len(),
        1_000_000
    );
}

#[test]
fn a_sandbox_over_its_disk_limit_cannot_write_until_it_makes_room() {
    let scene = Scene::new();
    let (service, greedy, bystander) = pair(&scene, "serve.disk = '20MiB'");
    let mut client = service.client();
    // It takes no room, so the sandbox is still under its limit afterwards.
    client
        .run(&greedy, "truncate --size 30M sparse")
        .fails_with("File too large");

    // Even where its owner cannot look.
    let hidden = "mkdir d; exec 3> d/a 4> d/b; chmod 0 d; head -c 15M /dev/zero >&3; head -c 15M /dev/zero >&4; sleep 100";
    eventually("the limit", || {
        client
            .run(&greedy, hidden)
            .err
            .contains("limit on disk space")
    });
    client
        .run(&greedy, "echo more > more")
        .fails_with("File too large");
    client
        .ask(
            &greedy,
            "POST /files?path=more",
            "application/octet-stream",
            b"more",
        )
        .is(507);
    client.run(&bystander, "echo more > more").succeeds();
    client.run(&greedy, "chmod 700 d; rm -r d").succeeds();
    eventually("room", || client.run(&greedy, "echo more > more").code == 0);

    let oversized = vec![0; 21 << 20];
    client
        .ask(
            &bystander,
            "POST /files?path=one",
            "application/octet-stream",
            &oversized,
        )
        .is(507);
}

#[test]
fn a_full_server_or_key_says_so_at_once() {
    let scene = Scene::new();
    let service = with_two_keys(
        &scene,
        "sandboxes = 1\nstored = 1\n[serve]\nsandboxes = 2",
        &[],
    );
    let (mut owner, mut other) = (service.client(), service.client_with(OTHER_KEY));
    let first = other.create(json!({}));
    let refused = other
        .call("POST /sandboxes", json!({}))
        .says(429, "the key has reached its limit of 1 sandboxes");
    assert_eq!(refused.header("should-retry"), Some("false"));
    owner.create(json!({}));
    owner
        .call("POST /sandboxes", json!({}))
        .says(429, "the server is full");

    other
        .about(&first, "POST /pause", json!({ "memory": false }))
        .is(204);
    let second = other.create(json!({}));
    other.about(&first, "POST /connect", json!({})).is(429);
    other
        .about(&second, "POST /snapshots", json!({}))
        .says(429, "1 paused sandboxes, snapshots and builds");
    other.kill(&first);
    other.about(&second, "POST /snapshots", json!({})).is(201);
}

#[test]
fn requests_that_come_together_get_no_more_than_the_quota() {
    let scene = Scene::new();
    let service = with_two_keys(&scene, "sandboxes = 3", &["--prepared=1"]);
    let create = |name: &str| {
        let headers = [("X-API-Key", OTHER_KEY), ("Idempotency-Key", name)];
        service
            .client()
            .send("POST /sandboxes", &headers, b"")
            .json()["sandboxID"]
            .as_str()
            .map(String::from)
    };
    let together = |names: [&'static str; 6]| {
        let made = std::thread::scope(|scope| {
            names
                .map(|name| scope.spawn(move || create(name)))
                .map(|each| each.join().unwrap())
        });
        std::collections::BTreeSet::from_iter(made.into_iter().flatten()).len()
    };
    assert_eq!(together(["same"; 6]), 1);
    assert_eq!(together(["a", "b", "c", "d", "e", "f"]), 2);
}

#[test]
fn a_key_that_asks_too_fast_slows_no_other() {
    let scene = Scene::new();
    let service = with_two_keys(&scene, "rate = 2", &[]);
    let (mut owner, mut other) = (service.client(), service.client_with(OTHER_KEY));
    eventually("the limit", || {
        other.get("/sandboxes").header("retry-after") == Some("1")
    });
    owner.get("/sandboxes").is(200);
    eventually("its end", || other.get("/sandboxes").status == 200);
}

#[test]
fn a_bad_or_long_body_is_refused_with_its_cause() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let create = |body: Value| service.client().call("POST /sandboxes", body);
    create(json!({ "metadata": { "a": "x".repeat(1_050_000) } })).says(413, "limit of 1 MiB");
    create(json!({ "metadata": { "a": "x".repeat(300_000) } })).says(413, "limit of 256 KiB");
    let rules = |host: String, count| {
        let headers = Value::from_iter((0..count).map(|number: u32| (format!("h{number}"), "v")));
        json!({ "network": { "rules": { host: [{ "transform": { "headers": headers } }] } } })
    };
    create(rules("x".repeat(400_000), 40_000)).says(400, "300 bytes for a host");
    create(rules("a.test".into(), 40_000)).says(400, "256 headers");
    create(json!({ "timeout": -1 })).says(400, "JSON is wrong");
    create(json!({ "timeout": u64::MAX })).says(400, "limit of 86400 seconds");
    create(json!({ "envVars": { "A=B": "c" } })).says(400, "variable");
    create(json!({ "volumeMounts": [{ "name": "a" }] })).says(501, "volumeMounts");
    create(json!({ "metadata": { "a": "x".repeat(200_000) }, "volumeMounts": [] })).is(201);
}

#[test]
fn a_sandbox_whose_processes_die_takes_no_other_with_it() {
    for name in ["cd:daemon", "cd:broker", "cd:zygote", "cd:sandbox"] {
        let scene = Scene::new();
        let (service, first, second) = pair(&scene, "");
        let mut client = service.client();
        let victim = || {
            service
                .process()
                .descendants()
                .into_iter()
                .filter(|each| each.name == name)
                .collect::<Vec<_>>()
        };
        eventually("only these two", || victim().len() == 2);
        victim()[0].signal(Signal::SIGKILL);
        eventually("its end", || {
            client.get("/sandboxes").json().as_array().unwrap().len() == 1
        });
        let survivor = if client.about(&first, "GET", Value::Null).status == 200 {
            first
        } else {
            second
        };
        client.run(&survivor, "echo alive").gives("alive");
        eventually("its files have gone", || {
            scene
                .outside("ls ~/.local/state/cofferdam/service-1/sandboxes")
                .trim()
                == survivor.id
        });
    }
}

#[test]
fn a_front_that_dies_is_replaced_and_no_sandbox_is_lost() {
    let scene = Scene::new();
    let (service, sandbox, _) = pair(&scene, "");
    service
        .client()
        .run(&sandbox, "sleep 100 &> /dev/null &")
        .succeeds();
    service.process().wait_for("cd:api").signal(Signal::SIGKILL);
    eventually("its end", || service.log().contains("front failed"));
    service.client().run(&sandbox, "pgrep -c sleep").gives("1");
}

#[test]
fn a_sandbox_that_runs_while_it_is_paused_keeps_only_its_files() {
    let scene = Scene::new();
    let (service, restless, still) = pair(&scene, "");
    let mut client = service.client();
    let spins = "echo kept > file; cp /bin/yes spin; ./spin &> /dev/null &";
    client.run(&restless, spins).succeeds();
    client.run(&still, "sleep 100 &> /dev/null &").succeeds();
    let program = service.process().wait_for("spin");
    for sandbox in [&restless, &still] {
        client.about(sandbox, "POST /pause", json!({})).is(204);
    }
    // As a timer of its own could.
    program.signal(Signal::SIGCONT);
    eventually("its end", || !program.is_alive());
    eventually("its record", || service.log().contains("ran while paused"));
    assert_eq!(service.log().matches("ran while paused").count(), 1);
    for sandbox in [&restless, &still] {
        client.about(sandbox, "POST /connect", json!({})).is(201);
    }
    client.run(&restless, "cat file").gives("kept");
    client.run(&still, "pgrep -c sleep").gives("1");
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let (mut client, body) = (service.client(), vec![b'a'; 1 << 20]);
    let sandbox = client.create(json!({}));
    // All on one connection, which would close if a body were left unread.
    for _ in 0..5 {
        client
            .ask(&sandbox, "POST /unknown", "text/plain", &body)
            .says(501, "/unknown");
        client.send("POST /v2/sandboxes", &[], &body).is(401);
    }
}

#[test]
fn snapshots_of_snapshots_cannot_pile_up_variables() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let (mut client, mut template) = (service.client(), json!("base"));
    for (round, status) in [201, 201, 413].into_iter().enumerate() {
        let variables =
            Value::from_iter((0..2).map(|each| (format!("V{round}{each}"), "x".repeat(110_000))));
        let sandbox = client.create(json!({ "templateID": template, "envVars": variables }));
        let snapshot = client
            .about(&sandbox, "POST /snapshots", json!({}))
            .is(status);
        template = snapshot.json()["snapshotID"].clone();
    }
}

#[test]
fn an_upload_that_is_under_way_counts_in_full() {
    let scene = Scene::new();
    let service = scene.serve(&[&scene.policy("serve.disk = '1GiB'"), "--prepared=0"]);
    let mut client = service.client();
    client
        .call("POST /v3/templates", json!({ "name": "t" }))
        .is(202);
    let mut request = |hash: &str| {
        let offered = client.get(&format!("/templates/t/files/{hash}")).json();
        let (_, token) = offered["url"].as_str().unwrap().rsplit_once('/').unwrap();
        format!("PUT /uploads/{token}")
    };
    let mut slow = TcpStream::connect(&service.address).unwrap();
    let head = "HTTP/1.1\r\nHost: a\r\nContent-Length: 1073741824\r\n\r\n";
    write!(slow, "{} {head}start", request("large")).unwrap();
    let mut small = || service.client().send(&request("small"), &[], b"x").status;
    eventually("the limit", || small() != 200);
    drop(slow);
    eventually("its end", || small() == 200);
}
