//! Several `cofferdam serve` as one cluster. Each node has a home of its own, and all are on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::images::{Registry, system};
use crate::require;
use crate::support::service::{API_KEY, Client, Sandbox, Service};
use crate::support::{CANARY, Finish, Scene, eventually};

const CLUSTER_KEY: &str = "made-up-key-of-the-cluster-0123456789";
const OTHER_KEY: &str = "e2b_1111111111111111111111111111111made1up1";
const STORE: &str = "~/.local/state/cofferdam/service-1";

struct Node {
    /// Nothing, while it is stopped.
    service: Option<Service>,
    scene: Scene,
    policy: String,
    name: String,
    /// Where it listens for the others.
    address: String,
}

impl Node {
    fn new(policy: &str) -> Self {
        let scene = Scene::new();
        scene.write("other.key", OTHER_KEY);
        let policy = scene.policy(&format!(
            "serve.keys.other.from.file = 'other.key'\n{policy}"
        ));
        Self {
            service: None,
            scene,
            policy,
            name: String::new(),
            address: String::new(),
        }
    }

    fn command(&self, join: Option<&str>) -> Command {
        let mut command = self
            .scene
            .serving(&[&self.policy, "--prepared=0", "--node=127.0.0.1:0"]);
        command.args(join.map(|address| format!("--join={address}")));
        command.env("COFFERDAM_CLUSTER_KEY", CLUSTER_KEY);
        command
    }

    fn start_with(&mut self, command: &mut Command) {
        self.service = Some(Service::start(&self.scene, command));
        eventually("the node's first line", || {
            !self.logged("listening").is_empty()
        });
        let listening = &self.logged("listening")[0];
        [self.name, self.address] =
            ["node", "address"].map(|field| listening[field].as_str().unwrap().into());
    }

    /// Each time, it has another address, as a pod has.
    fn start(&mut self, join: Option<&str>) {
        self.start_with(&mut self.command(join));
        self.client().get("/healthz").is(200);
    }

    fn stop(&mut self, signal: Signal) {
        self.service.take().unwrap().stop(signal);
    }

    fn service(&self) -> &Service {
        self.service.as_ref().unwrap()
    }

    fn client(&self) -> Client {
        self.service().client()
    }

    fn logged(&self, event: &str) -> Vec<Value> {
        let log = self.service().log();
        let lines = log.lines().flat_map(serde_json::from_str::<Value>);
        lines.filter(|line| line["event"] == event).collect()
    }

    fn has(&self, sandbox: &Sandbox) -> bool {
        sandbox.id.starts_with(&self.name)
    }

    /// A sandbox of `template` that is on this node.
    fn create(&self, template: &str) -> Sandbox {
        let mut client = self.client();
        let mut made = (0..100).map(|number| {
            let (key, body) = (
                format!("{template} {} {number}", fastrand::u64(..)),
                json!({ "templateID": template }),
            );
            let headers = [("X-API-Key", API_KEY), ("Idempotency-Key", &key)];
            let sandbox = Sandbox::of(
                &client
                    .send("POST /v2/sandboxes", &headers, body.to_string().as_bytes())
                    .is(201)
                    .json(),
            );
            if !self.has(&sandbox) {
                client.kill(&sandbox);
            }
            sandbox
        });
        made.find(|sandbox| self.has(sandbox)).unwrap()
    }
}

impl Drop for Node {
    /// A node that is asked to stop first waits for load balancers.
    fn drop(&mut self) {
        if let Some(service) = self.service.take() {
            eprintln!("{}", service.log());
            service.stop(Signal::SIGKILL);
        }
    }
}

/// Each joins only the one before it.
fn cluster<const N: usize>(policy: &str) -> [Node; N] {
    let mut last = None::<String>;
    [(); N].map(|()| {
        let mut node = Node::new(policy);
        node.start(last.as_deref());
        last = Some(node.address.clone());
        node
    })
}

fn ids(list: &Value) -> Vec<String> {
    let each = list.as_array().unwrap().iter();
    each.map(|sandbox| sandbox["sandboxID"].as_str().unwrap().into())
        .collect()
}

fn running(command: &str) -> Value {
    json!({ "fromTemplate": "base", "steps": [{ "type": "RUN", "args": [command] }] })
}

#[track_caller]
fn build(node: &Node, name: &str, recipe: Value) {
    let status = node.client().build(name, recipe);
    assert_eq!(status["status"], "ready", "{status}");
}

fn template_names(node: &Node) -> Vec<String> {
    let list = node.client().get("/templates").is(200).json();
    let own = list
        .as_array()
        .unwrap()
        .iter()
        .filter(|each| each["public"] == false);
    own.map(|each| each["names"][0].as_str().unwrap().into())
        .collect()
}

#[test]
fn sandboxes_spread_until_every_node_is_full_and_any_node_reaches_each() {
    let nodes = cluster::<3>("serve.sandboxes = 2");
    let mut client = nodes[0].client();
    let sandboxes = [(); 6].map(|()| client.create(json!({})));
    for node in &nodes {
        assert_eq!(sandboxes.iter().filter(|each| node.has(each)).count(), 2);
    }
    client
        .call("POST /v2/sandboxes", json!({}))
        .says(429, "the server is full");

    for (node, sandbox) in nodes.iter().cycle().skip(1).zip(&sandboxes) {
        let mut client = node.client();
        client
            .run(sandbox, "echo $E2B_SANDBOX_ID")
            .gives(&sandbox.id);
        client
            .about(sandbox, "GET", Value::Null)
            .says(200, &sandbox.id);
    }
    for limit in [1, 2, 4, 6] {
        let (mut listed, mut token) = (Vec::new(), Some(String::new()));
        while let Some(query) = token {
            let page = nodes[1]
                .client()
                .get(&format!("/v2/sandboxes?order=asc&limit={limit}{query}"));
            token = page
                .header("x-next-token")
                .map(|token| format!("&nextToken={token}"));
            listed.extend(ids(&page.json()));
        }
        assert_eq!(listed, sandboxes.clone().map(|sandbox| sandbox.id));
    }
    let last = sandboxes.iter().find(|each| nodes[2].has(each)).unwrap();
    client.kill(last);
    assert!(nodes[2].has(&client.create(json!({}))));
    client.get("/sandboxes/nonexistent").is(404);
}

#[test]
fn a_repeated_create_gives_the_same_sandbox_through_any_node() {
    let nodes = cluster::<3>("");
    let headers = [("X-API-Key", API_KEY), ("Idempotency-Key", "once")];
    let create = |node: &Node| {
        Sandbox::of(
            &node
                .client()
                .send("POST /v2/sandboxes", &headers, b"{}")
                .is(201)
                .json(),
        )
        .id
    };
    assert_eq!(BTreeSet::from_iter(nodes.iter().map(create)).len(), 1);
}

#[test]
fn a_node_that_stops_takes_no_sandbox_and_its_own_come_back_with_their_files() {
    let [first, mut second] = cluster("");
    let mut client = first.client();
    let (stays, leaves) = (first.create("base"), second.create("base"));
    for sandbox in [&stays, &leaves] {
        client.run(sandbox, "echo kept > file").succeeds();
    }
    second.service().process().signal(Signal::SIGTERM);
    eventually("it is stopping", || !second.logged("draining").is_empty());
    for _ in 0..3 {
        assert!(first.has(&client.create(json!({}))));
    }
    second.stop(Signal::SIGTERM);

    let silent = format!("the node {} does not answer", second.name);
    client
        .about(&leaves, "DELETE", Value::Null)
        .says(503, &silent);
    client
        .ask(&leaves, "GET /health", "text/plain", b"")
        .says(502, &silent);
    client.run(&stays, "cat file").gives("kept");
    let list = client.get("/v2/sandboxes").is(200);
    assert_eq!(
        (
            list.header("cofferdam-silent-nodes"),
            ids(&list.json()).len()
        ),
        (Some(&*second.name), 4)
    );

    second.start(Some(&first.address));
    client
        .about(&leaves, "GET", Value::Null)
        .says(200, "paused");
    client.about(&leaves, "POST /connect", json!({})).is(201);
    client.run(&leaves, "cat file").gives("kept");
    assert_eq!(
        client.get("/v2/sandboxes").header("cofferdam-silent-nodes"),
        None
    );
}

#[test]
fn a_command_on_a_node_that_hangs_ends_with_an_error() {
    let [first, second] = cluster("");
    let sandbox = second.create("base");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| first.client().run(&sandbox, "touch begun; sleep 1000"));
        eventually("the command", || {
            second.client().run(&sandbox, "ls begun").code == 0
        });
        let processes = second.service().process().descendants();
        let front = processes.iter().find(|process| process.name == "cd:api");
        front.unwrap().signal(Signal::SIGSTOP);
        waiting
            .join()
            .unwrap()
            .says("ended before the stream completed");
    });
    assert!(first.has(&first.client().create(json!({}))));
}

#[test]
fn a_template_reaches_every_node_and_outlasts_the_one_that_built_it() {
    let mut nodes = cluster::<3>("");
    let make = "mkdir -p d/inner shut; echo one > d/one; ln d/one d/twin; ln -s ../../.. d/link; mkfifo d/pipe
        echo secret > shut/file; chmod 0 shut/file shut; touch -d @1000000000.5 d/one d/gone";
    build(&nodes[0], "first", running(make));
    let recipe = json!({ "fromTemplate": "first", "steps": [
        { "type": "RUN", "args": ["rm -r d/inner; mkdir d/inner; rm d/gone"] }, { "type": "ENV", "args": ["GIVEN", "given"] }] });
    build(&nodes[1], "second", recipe);
    let builder = nodes
        .iter()
        .position(|node| !node.logged("built").is_empty())
        .unwrap();
    let look = "find d shut -printf '%p %y %m %T@ %l\n' 2>&1 | sort; [ d/one -ef d/twin ] && echo $GIVEN; chmod 700 shut; chmod 600 shut/file; cat shut/file";
    let look_on = |node: &Node| {
        node.client()
            .run(&node.create("second"), look)
            .succeeds()
            .out
    };
    let seen = look_on(&nodes[builder]);
    assert!(
        seen.contains("given\nsecret")
            && seen.contains("d/twin f 644 1000000000.5")
            && !seen.contains("gone"),
        "{seen}"
    );

    nodes[builder].stop(Signal::SIGKILL);
    let others = Vec::from_iter(nodes.iter().filter(|node| node.service.is_some()));
    let mut late = Node::new("");
    late.start(Some(&others[0].address));
    for node in others.into_iter().chain([&late]) {
        assert_eq!(look_on(node), seen);
        assert_eq!(template_names(node), ["second", "first"]);
    }
}

#[test]
fn a_node_that_was_away_brings_back_no_old_or_removed_template() {
    let [first, mut second] = cluster("");
    for name in ["changed", "removed"] {
        build(&first, name, running("echo old > file"));
    }
    second.stop(Signal::SIGKILL);
    build(&first, "changed", running("echo new > file"));
    first
        .client()
        .call("DELETE /templates/removed", Value::Null)
        .is(204);

    second.start(Some(&first.address));
    assert_eq!(template_names(&second), ["changed"]);
    second
        .client()
        .run(&second.create("changed"), "cat file")
        .gives("new");
    second
        .client()
        .call("POST /v2/sandboxes", json!({ "templateID": "removed" }))
        .is(404);
    eventually("only one layer is left", || {
        second
            .scene
            .outside(&format!("ls {STORE}/layers/default | wc -l"))
            == "1\n"
    });
    build(&second, "removed", running("echo again > file"));
    first
        .client()
        .run(&first.create("removed"), "cat file")
        .gives("again");
}

#[test]
fn a_build_that_fails_on_a_node_that_is_alone_outdates_nothing() {
    let [first] = cluster("");
    build(&first, "kept", running("echo kept > file"));
    let mut second = Node::new("");
    second.start(None);
    assert_eq!(
        second.client().build("kept", running("false"))["status"],
        "error"
    );
    second.stop(Signal::SIGKILL);
    second.start(Some(&first.address));
    for node in [&second, &first] {
        node.client()
            .run(&node.create("kept"), "cat file")
            .gives("kept");
    }
}

#[test]
fn a_build_that_nobody_waits_for_is_copied_too() {
    let nodes = cluster::<2>("");
    let mut client = nodes[0].client();
    let made = client
        .call("POST /v3/templates", json!({ "name": "unwatched" }))
        .json();
    let start = format!(
        "POST /v2/templates/unwatched/builds/{}",
        made["buildID"].as_str().unwrap()
    );
    client.call(&start, running("sleep 1")).is(202);
    eventually("the copy", || {
        nodes.iter().any(|node| !node.logged("copied").is_empty())
    });
    let named = json!({ "name": "unwatched:tag" });
    client
        .about(&nodes[0].create("base"), "POST /snapshots", named)
        .says(409, "cannot share the name");
}

#[test]
fn an_image_that_a_build_has_pulled_goes_with_its_template() {
    require!("docker-registry", "skopeo", "busybox");
    let scene = Scene::new();
    let registry = Registry::start(&scene, "");
    scene.make_image("1", json!([system()]));
    let name = registry.push(&scene, "1", "tool", "");
    let nodes = cluster::<2>(&format!("roles.main.net = ['{}']", registry.address));
    build(&nodes[0], "tool", json!({ "fromImage": name }));
    drop(registry);
    let check = json!({ "fromTemplate": "tool", "steps": [{ "type": "RUN", "args": ["test $FROM_IMAGE = yes"] }] });
    for number in 0..3 {
        build(&nodes[1], &format!("on-top-{number}"), check.clone());
    }
    for node in &nodes {
        let trees =
            "cd ~/.local/state/cofferdam/images-1/trees; ls */work/root/bin/busybox | wc -l";
        assert_eq!(node.scene.outside(trees), "1\n");
    }
}

#[test]
fn a_snapshot_is_used_on_the_node_that_has_it() {
    let mut nodes = cluster::<2>("");
    let mut client = nodes[0].client();
    for (node, tag, text) in [(0, "b", "old"), (1, "b", "b"), (0, "a", "a")] {
        let sandbox = nodes[node].create("base");
        client
            .run(&sandbox, &format!("echo {text} > file"))
            .succeeds();
        client
            .about(
                &sandbox,
                "POST /snapshots",
                json!({ "name": format!("kept:{tag}") }),
            )
            .is(201);
    }
    assert_eq!(client.get("/snapshots").json().as_array().unwrap().len(), 2);
    for (node, tag) in nodes.iter().zip(["a", "b"]) {
        let copy = client.create(json!({ "templateID": format!("kept:{tag}") }));
        assert!(node.has(&copy));
        client.run(&copy, "cat file").gives(tag);
    }
    let only_there = client
        .about(&nodes[1].create("base"), "POST /snapshots", json!({}))
        .json();
    client.call("DELETE /templates/kept", Value::Null).is(204);
    assert_eq!(client.get("/snapshots").json(), json!([only_there]));

    nodes[1].stop(Signal::SIGKILL);
    let create = json!({ "templateID": only_there["snapshotID"] });
    client
        .call("POST /v2/sandboxes", create)
        .says(404, "it may be on a node that does not answer");
}

#[test]
fn a_tenant_gets_no_more_through_another_node() {
    let nodes = cluster::<2>("");
    let sandbox = nodes[1].create("base");
    build(&nodes[0], "mine", running("true"));
    let mut other = nodes[0].service().client_with(OTHER_KEY);
    other.about(&sandbox, "GET", Value::Null).is(404);
    other
        .call("POST /v2/sandboxes", json!({ "templateID": "mine" }))
        .is(404);
    other.call("DELETE /templates/mine", Value::Null).is(404);
    assert_eq!(other.get("/v2/sandboxes").json(), json!([]));
    let stolen = Sandbox {
        access_token: other.create(json!({})).access_token,
        ..sandbox.clone()
    };
    other.ask(&stolen, "GET /health", "text/plain", b"").is(401);
    other
        .ask(&sandbox, "GET /health", "text/plain", b"")
        .is(204);

    let mut stranger = nodes[0].service().client_with("");
    for path in [
        "/v2/sandboxes",
        "/templates",
        "/templates/mine",
        &format!("/sandboxes/{}", sandbox.id),
    ] {
        stranger.get(path).is(401);
    }
    nodes[0].client().get("/cluster-1/versions").is(501);
}

#[test]
fn only_a_node_with_the_clusters_key_is_let_in() {
    require!("curl");
    let [first] = cluster("");
    let mut stranger = Node::new("");
    let mut command = stranger.command(Some(&first.address));
    stranger.start_with(command.env(
        "COFFERDAM_CLUSTER_KEY",
        "another-made-up-key-0123456789abcdef",
    ));
    eventually("it says why it is alone", || {
        stranger
            .service()
            .log()
            .contains("it has another COFFERDAM_CLUSTER_KEY")
    });
    let sandbox = first.create("base");
    assert_eq!(stranger.client().get("/v2/sandboxes").json(), json!([]));

    // With an API key, but with no certificate of the cluster's.
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://{}/v2/sandboxes", first.address);
        let mut curl = first.scene.program("curl");
        let outcome = curl
            .args([
                "--insecure",
                "--fail",
                "--header",
                &format!("X-API-Key: {API_KEY}"),
                &url,
            ])
            .outcome();
        assert_ne!(outcome.never_shows(&sandbox.id).code, 0);
    }
    let mut member = Node::new("");
    member.start(Some(&first.address));
    assert_eq!(
        ids(&member.client().get("/v2/sandboxes").json()),
        [sandbox.id]
    );
    eventually("its record", || !first.logged("node up").is_empty());
    let up = first.logged("node up");
    assert_eq!(
        Vec::from_iter(up.iter().map(|line| &line["node"])),
        [&json!(member.name)]
    );
}

#[test]
fn a_node_that_lacks_a_tenants_key_is_passed_over() {
    let [first] = cluster("");
    let mut second = Node::new("");
    second.start_with(
        second
            .command(Some(&first.address))
            .env("COFFERDAM_API_KEY", OTHER_KEY.replace('1', "2")),
    );
    eventually("it has joined", || !first.logged("node up").is_empty());
    for _ in 0..3 {
        assert!(first.has(&first.client().create(json!({}))));
    }
    assert_eq!(
        ids(&first.client().get("/v2/sandboxes").is(200).json()).len(),
        3
    );
}

#[test]
fn a_copy_of_a_node_does_not_take_its_place() {
    let [first, second] = cluster("");
    let sandbox = second.create("base");
    let mut copy = Node::new("");
    copy.scene.outside(&format!(
        "mkdir -p {STORE} && echo {} > {STORE}/node",
        second.name
    ));
    copy.start(Some(&first.address));
    eventually("it says why it is alone", || {
        copy.service().log().contains("state directory copied")
    });
    first.client().run(&sandbox, "true").succeeds();
}

#[test]
fn what_is_behind_join_learns_nothing_unless_it_is_a_node() {
    let impostor = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut node = Node::new("");
    node.start_with(&mut node.command(Some(&impostor.local_addr().unwrap().to_string())));
    let (mut connection, mut heard): (TcpStream, _) = (impostor.accept().unwrap().0, Vec::new());
    connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n{}").unwrap();
    // It may end with a reset.
    _ = connection.read_to_end(&mut heard);
    drop(impostor);
    let heard = String::from_utf8_lossy(&heard);
    assert!(
        heard.contains("cluster.invalid") && !heard.contains(&node.name),
        "{heard}"
    );
    assert!(node.has(&node.client().create(json!({}))));
}

#[test]
fn the_clusters_key_reaches_no_other_process() {
    let mut node = Node::new("");
    let key = format!("{CANARY}-{CANARY}");
    node.start_with(node.command(None).env("COFFERDAM_CLUSTER_KEY", &key));
    let sandbox = node.create("base");
    node.client()
        .run(&sandbox, "env; cat /proc/*/environ")
        .never_shows(CANARY);
    let environments = BTreeMap::from_iter(
        node.service()
            .process()
            .descendants()
            .into_iter()
            .filter_map(|process| {
                Some((
                    process.id,
                    std::fs::read(format!("/proc/{}/environ", process.id)).ok()?,
                ))
            }),
    );
    assert!(
        environments
            .values()
            .all(|bytes| !String::from_utf8_lossy(bytes).contains(CANARY))
    );
    assert!(!node.service().log().contains(CANARY));
}

#[test]
fn a_node_that_lacks_a_setting_says_which() {
    let scene = Scene::new();
    let start = |flags: &[&str], key: &str| {
        let mut command = scene.serving(flags);
        command.env("COFFERDAM_CLUSTER_KEY", key);
        command
    };
    start(&["--node=0"], "short")
        .outcome()
        .fails_with("32 characters or more in COFFERDAM_CLUSTER_KEY");
    start(&["--node=[0.0.0.0]:0"], CLUSTER_KEY)
        .outcome()
        .fails_with("give the address by which they reach this one");
    start(&["--node=0", "--join=first.test"], CLUSTER_KEY)
        .outcome()
        .fails_with("write it like");
    start(&["--node=0"], CLUSTER_KEY)
        .env_remove("COFFERDAM_API_KEY")
        .outcome()
        .fails_with("every node needs the same API keys");
}
