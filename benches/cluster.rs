//! `cofferdam serve` as a cluster: what it costs to go through another node, and what grows with their number.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::row::row;
use crate::support::processes::Process;
use crate::support::service::Service;
use crate::support::{Scene, eventually};
use crate::{medians, milliseconds};

const MEGABYTES: usize = 200;
const IDLE: Duration = Duration::from_secs(10);

/// The service is dropped first.
type Node = (Service, Scene);

fn nodes(count: usize) -> Vec<Node> {
    let mut join = None;
    let start = |_| {
        let scene = Scene::new();
        let mut command = scene.serving(&["--prepared=0", "--node=0"]);
        command
            .args(&join)
            .env("COFFERDAM_CLUSTER_KEY", "made-up".repeat(5));
        let service = Service::start(&scene, &mut command);
        service.client().get("/healthz").is(200);
        eventually("its first line", || service.log().contains('\n'));
        let listening: Value = serde_json::from_str(service.log().lines().next().unwrap()).unwrap();
        join.get_or_insert(format!("--join={}", listening["address"].as_str().unwrap()));
        (service, scene)
    };
    (0..count).map(start).collect()
}

fn stop(nodes: Vec<Node>) {
    for (service, _scene) in nodes {
        service.stop(nix::sys::signal::Signal::SIGKILL);
    }
}

fn timed(mut work: impl FnMut()) -> impl FnMut() -> f64 {
    move || {
        let start = Instant::now();
        work();
        milliseconds(start)
    }
}

fn creating(service: &Service) -> impl FnMut() -> f64 {
    let mut client = service.client();
    timed(move || {
        let sandbox = client.create(json!({}));
        client.run(&sandbox, "true").succeeds();
        client.kill(&sandbox);
    })
}

fn listing(service: &Service) -> impl FnMut() -> f64 {
    let mut client = service.client();
    timed(move || _ = client.get("/v2/sandboxes").is(200))
}

/// Of a node's server and its front.
fn processor_milliseconds(service: &Service) -> f64 {
    let used = |process: &Process| {
        let counts = fs::read_to_string(format!("/proc/{}/schedstat", process.id)).unwrap();
        counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
    };
    [service.process(), service.process().wait_for("cd:api")]
        .iter()
        .map(used)
        .sum()
}

pub fn main() {
    let scene = Scene::new();
    let alone = scene.serve(&["--prepared=0"]);
    let pair = nodes(2);
    // Among equals, a node prefers itself.
    let (own, other) = (&pair[0].0, &pair[1].0);
    let sandbox = &own.client().create(json!({ "timeout": 3600 }));
    own.client()
        .run(sandbox, &format!("head -c {MEGABYTES}MB /dev/zero > file"))
        .succeeds();
    for (what, rounds, request) in [
        ("A small request through another node", 1001, "GET /health"),
        ("A download through another node", 7, "GET /files?path=file"),
    ] {
        let [mut relayed, mut direct] = [other, own].map(|service| {
            let mut client = service.client();
            timed(move || assert!(client.ask(sandbox, request, "text/plain", b"").status < 300))
        });
        let [relayed, direct] = medians(rounds, [&mut relayed, &mut direct]);
        row(what, relayed, "ms")
            .beside("its own node", direct)
            .print();
    }
    stop(pair);

    for count in [3, 30] {
        let nodes = nodes(count);
        let first = &nodes[0].0;
        let [ours, theirs] = medians(61, [&mut creating(first), &mut creating(&alone)]);
        let what = format!("Create, run and kill among {count} nodes");
        row(what, ours, "ms").beside("one server", theirs).print();
        let [ours, theirs] = medians(201, [&mut listing(first), &mut listing(&alone)]);
        row(format!("A list of {count} nodes"), ours, "ms")
            .beside("one server", theirs)
            .print();
        let before = processor_milliseconds(first);
        sleep(IDLE);
        let used = (processor_milliseconds(first) - before) / IDLE.as_secs_f64();
        row(format!("An idle node's second, among {count}"), used, "ms").print();
        stop(nodes);
    }
}
