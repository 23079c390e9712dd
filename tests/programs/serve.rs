//! What `cofferdam serve` keeps apart. `tests/sdk` has what it offers, through E2B's own SDKs.

use serde_json::{Value, json};

use crate::images::{Registry, installing, packages, system};
use crate::support::debian;
use crate::support::processes::Process;
use crate::support::server::{Server, respond};
use crate::support::service::{API_KEY, Client, Sandbox, Service};
use crate::support::{CANARY, Finish, KEY, Scene, eventually, is_root};
use crate::{require, require_vm};

pub const OTHER_KEY: &str = "e2b_1111111111111111111111111111111made0up";

/// A server with a second key, which has these further `keys`.
pub fn with_two_keys(scene: &Scene, keys: &str, flags: &[&str]) -> Service {
    scene.write("../other.key", format!("\u{feff}{OTHER_KEY}\r\n"));
    let policy = scene.policy(&format!(
        "[serve.keys.other]\nfrom.file = '~/other.key'\n{keys}"
    ));
    scene.serve(&[&[&*policy], flags].concat())
}

#[test]
fn the_server_makes_a_key_and_keeps_it() {
    let scene = Scene::new();
    let start = || {
        let mut child =
            crate::support::Background(scene.cofferdam(&["serve", "--listen=0"]).spawn().unwrap());
        let lines =
            std::io::BufRead::lines(std::io::BufReader::new(child.0.stdout.take().unwrap()));
        lines.take(3).map(Result::unwrap).last().unwrap()
    };
    let line = start();
    assert!(
        line.starts_with("export E2B_API_KEY=e2b_") && line.len() == 63,
        "{line}"
    );
    assert_eq!(start(), line);
    assert_eq!(
        scene.outside("stat -c %a ~/.local/state/cofferdam/service-1/key"),
        "600\n"
    );
}

#[test]
fn every_route_but_the_health_check_needs_a_key() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let sandbox = service.client().create(json!({}));
    let own = format!("/sandboxes/{}", sandbox.id);
    let routes = [
        "POST /sandboxes",
        "GET /v2/sandboxes",
        "GET /snapshots",
        "GET /v2/templates",
        "POST /v3/templates",
        "GET /templates/base",
        "GET /templates/base/files/a",
        "DELETE /templates/tags",
        "PUT /uploads/a",
        "GET /metrics",
        "GET /volumes",
        "GET /",
        "GET /files?path=/etc/passwd",
        "GET OWN",
        "DELETE OWN",
        "POST OWN/connect",
        "POST OWN/pause",
        "POST OWN/fork",
        "PUT OWN/network",
        "GET OWN/audit",
    ];
    for key in [
        "",
        "e2b_00",
        &API_KEY[..API_KEY.len() - 1],
        &sandbox.access_token,
    ] {
        let mut client = service.client_with(key);
        client.get("/healthz").is(200);
        for route in routes {
            client
                .call(&route.replace("OWN", &own), Value::Null)
                .is(401);
        }
    }
    service.client().get(&own).is(200);
    service
        .client()
        .get("/volumes")
        .says(501, "does not support GET /volumes");
}

#[test]
fn a_key_sees_only_its_own_sandboxes_and_templates() {
    let scene = Scene::new();
    let service = with_two_keys(&scene, "", &[]);
    let (mut owner, mut other) = (service.client(), service.client_with(OTHER_KEY));
    let sandbox = owner.create(json!({}));
    let snapshot = owner
        .about(&sandbox, "POST /snapshots", json!({ "name": "mine" }))
        .is(201)
        .json();
    for request in [
        "GET",
        "POST /connect",
        "POST /timeout",
        "POST /pause",
        "POST /fork",
        "POST /snapshots",
        "GET /metrics",
        "GET /audit",
        "DELETE",
    ] {
        other
            .about(&sandbox, request, json!({ "timeout": 1 }))
            .is(404);
    }
    assert_eq!(
        (
            other.get("/v2/sandboxes").json(),
            other.get("/snapshots").json()
        ),
        (json!([]), json!([]))
    );
    other
        .call(
            "POST /sandboxes",
            json!({ "templateID": snapshot["snapshotID"] }),
        )
        .is(404);
    other.call("DELETE /templates/mine", Value::Null).is(404);
    assert_eq!(
        other.build("copy", json!({ "fromTemplate": "mine" }))["status"],
        "error"
    );
    other.call("DELETE /templates/base", Value::Null).is(403);
    other.get("/metrics").is(403);

    owner.create(json!({ "templateID": snapshot["snapshotID"] }));
    owner.run(&sandbox, "echo alive").gives("alive");
    owner.get("/metrics").says(
        200,
        r#"cofferdam_sandboxes{key="default",state="running"} 2"#,
    );
}

#[test]
fn a_token_opens_only_its_own_sandbox() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let mut client = service.client();
    let (own, other) = (client.create(json!({})), client.create(json!({})));
    let mut status = |port: &str, line: &str, name: &str, token: &str| {
        client
            .send(
                line,
                &[
                    ("E2b-Sandbox-Id", &own.id),
                    ("E2b-Sandbox-Port", port),
                    (name, token),
                ],
                b"",
            )
            .status
    };
    for (port, line, allowed, refused) in [
        ("49983", "GET /health", 204, 401),
        ("49999", "GET /contexts", 200, 401),
        ("8000", "GET /", 502, 403),
    ] {
        assert_eq!(
            status(port, line, "X-Access-Token", &own.access_token),
            allowed
        );
        assert_eq!(
            status(port, line, "X-Access-Token", &other.access_token),
            refused
        );
        assert_eq!(
            status(port, line, "E2B-Traffic-Access-Token", &other.traffic_token),
            refused
        );
        assert_eq!(status(port, line, "X-API-Key", API_KEY), refused);
    }
    for (port, line, expected) in [
        ("49983", "GET /health", 401),
        ("49999", "POST /execute", 401),
        ("49999", "GET /contexts", 200),
    ] {
        assert_eq!(
            status(port, line, "E2B-Traffic-Access-Token", &own.traffic_token),
            expected
        );
    }
    client
        .call(
            "POST /v2/sandboxes",
            json!({ "network": { "allowPublicTraffic": true } }),
        )
        .says(403, "private");
}

#[test]
fn a_signed_url_is_good_for_one_file_until_it_expires() {
    require!("openssl");
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    client
        .run(&sandbox, "echo '<b>one' > one; echo two > two")
        .succeeds();
    let query = |expiry: u64| {
        let signed = format!("one:read::{}:{expiry}", sandbox.access_token);
        let digest = scene.outside(&format!(
            "printf {signed} | openssl sha256 -binary | base64 | tr -d '=\n' | sed s/+/%2B/g"
        ));
        format!("signature=v1_{digest}&signature_expiration={expiry}")
    };
    let (good, old) = (query(4_000_000_000), query(1_000_000_000));
    let reply = client
        .send(&format!("GET /files?path=one&{good}"), &[], b"")
        .says(200, "<b>one");
    assert_eq!(reply.header("content-security-policy"), Some("sandbox"));
    client
        .send(&format!("GET /files?path=one&{old}"), &[], b"")
        .says(401, "expired");
    for line in [
        format!("GET /files?path=two&{good}"),
        format!("POST /files?path=one&{good}"),
        format!("GET /files?path=one&{good}1"),
    ] {
        client.send(&line, &[], b"").is(401);
    }
    client
        .send(
            &format!("POST /process.Process/List?path=one&{good}"),
            &[("E2b-Sandbox-Id", &sandbox.id)],
            b"",
        )
        .is(401);
}

#[test]
fn a_sandbox_has_nothing_of_the_hosts_but_its_system() {
    let scene = Scene::new();
    scene.write("../.gitconfig", format!("[user]\nname = {CANARY}"));
    scene.write("notes", CANARY);
    let mut command = scene.serving(&["--policy=python"]);
    let service = Service::start(
        &scene,
        command.env("EDITOR", CANARY).env("PIP_INDEX_URL", CANARY),
    );
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    let script = format!(
        "env; cat /proc/[0-9]*/environ /.cofferdam/gitconfig {}/notes; ls -d /opt /etc/shadow /etc/hostname /etc/ssh {}",
        scene.project.display(),
        scene.home.display()
    );
    let seen = client
        .run(&sandbox, &script)
        .never_shows(CANARY)
        .never_shows(API_KEY)
        .prints("E2B_SANDBOX=true");
    assert_eq!(seen.err.matches("ls: cannot access").count(), 5, "{seen:?}");
    client
        .run(&sandbox, "ls /home; cut -d: -f1 /etc/passwd")
        .gives("user\nuser\nroot\nnobody");
}

#[test]
fn sudo_gives_nothing() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    client.run(&sandbox, "whoami; pwd; sudo -E whoami; sudo grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status")
        .gives("user\n/home/user\nroot\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2");
    client
        .run(&sandbox, "sudo touch /usr/planted")
        .fails_with("Read-only file system");
    client
        .run(&sandbox, "sudo unshare --user true")
        .fails_with("Operation not permitted");
    client
        .run(&sandbox, "sudo -u postgres true")
        .fails_with("only root");
    client
        .run(
            &sandbox,
            "sudo kill -9 1; sudo kill -STOP 1; sudo touch /etc/own; ls /etc/own",
        )
        .gives("/etc/own");
}

#[test]
fn one_sandbox_reaches_neither_another_nor_the_api() {
    require!("curl");
    let (scene, allowed) = (Scene::new(), Server::serving("text/plain", "allowed"));
    let port = crate::support::server::free_port();
    let policy = scene.policy(&format!(
        "roles.main.net = ['{}', 'localhost:{port}', '*.boxes.test:{}']
        network.hosts = {{ 'api.boxes.test' = '127.0.0.1' }}",
        allowed.address(),
        allowed.port
    ));
    let listen = format!("--listen={port}");
    let mut command = scene.cofferdam(&["serve", &policy, &listen, "--domain=boxes.test"]);
    let service = Service::start(&scene, command.env("COFFERDAM_API_KEY", API_KEY));
    let mut client = service.client();
    let (own, other) = (client.create(json!({})), client.create(json!({})));
    client.run(&other, "echo theirs > /tmp/file; cd /tmp; python3 -m http.server 8000 &> log & until curl -s localhost:8000/file; do sleep .05; done").gives("theirs");
    client.run(&own, "curl -sS localhost:8000/file").exits(7);
    client
        .run(&own, "cat /tmp/file; pgrep python3")
        .exits(1)
        .never_shows("theirs");
    client
        .run(&own, &format!("curl -s {}", allowed.url()))
        .gives("allowed");
    client
        .run(&own, &format!("curl -s localhost:{port}/healthz"))
        .prints("the sandbox's own server");
    client
        .run(&own, &format!("curl -s api.boxes.test:{}", allowed.port))
        .prints("the sandbox's own server");
    client
        .about(&own, "GET /denials", Value::Null)
        .says(200, "the sandbox's own server");
}

#[test]
fn a_clients_rules_cannot_reach_or_redirect_the_operators_secrets() {
    require!("curl");
    let scene = Scene::new();
    let echo = || {
        Server::start(|request, client| respond(client, 200, &[], format!("{:?}", request.headers)))
    };
    let (operators, clients) = (echo(), echo());
    let policy = scene.policy(&format!(
        "network.hosts = {{ 'api.test' = '127.0.0.1', 'mine.test' = '127.0.0.1' }}
         secrets.token = {{ from.env = 'TOKEN', origin = 'http://api.test:{0}', placeholder = 'TOKEN' }}
         roles.main = {{ net = ['api.test:{0}', 'mine.test:{1}'], secrets = ['token'] }}",
        operators.port, clients.port
    ));
    let service = Service::start(&scene, scene.serving(&[&policy]).env("TOKEN", KEY));
    let mut client = service.client();
    let with_header = |host: &str, name: &str, value: &str| json!({ "rules": { host: [{ "transform": { "headers": { name: value } } }] } });
    let sandbox =
        client.create(json!({ "network": with_header("mine.test", "X-Own", "{} $TOKEN token") }));
    let both = format!(
        "curl -s api.test:{} mine.test:{}; env",
        operators.port, clients.port
    );
    client
        .run(&sandbox, &both)
        .succeeds()
        .never_shows(KEY)
        .never_shows("$TOKEN token");
    assert_eq!(
        operators.requests()[0].header("authorization"),
        Some(&*format!("Bearer {KEY}"))
    );
    assert_eq!(
        clients.requests()[0].header("x-own"),
        Some("{} $TOKEN token")
    );
    assert!(!format!("{:?}", clients.requests()).contains(KEY));

    let mut update = |rules: Value| client.about(&sandbox, "PUT /network", rules);
    update(with_header("api.test", "X-Redirect", "mine.test")).says(403, "its own credentials");
    update(with_header("mine.test", "Host", "api.test")).says(400, "cannot be set");
    update(with_header("mine.test", "X-Own", "a\r\nHost: api.test")).says(400, "one line");
    update(with_header("mine.test", "X-Own", "${e2b.secrets.token}")).is(501);
    update(json!({ "allowOut": ["elsewhere.test"], "denyOut": ["0.0.0.0/0"] }))
        .says(403, "does not allow elsewhere.test");
    update(json!({ "egressProxy": { "address": "mine.test:1080" } })).is(501);
    update(json!({ "denyOut": ["127.0.0.0/8"], "allowOut": ["mine.test"] })).is(204);
    client
        .run(&sandbox, &both)
        .prints("its client denies 127.0.0.1");
    assert_eq!(
        (
            operators.requests().len(),
            clients.requests()[1].header("x-own")
        ),
        (1, None)
    );

    let inside = service
        .process()
        .descendants()
        .into_iter()
        .filter(|each| ["cd:daemon", "cd:api", "cd:zygote"].contains(&&*each.name));
    for process in inside.filter(|_| is_root()) {
        assert!(!process.remembers(KEY).unwrap_or_default(), "{process:?}");
    }
}

/// The sandbox makes the file `ended` when its connection closes.
fn end_internet_access_and_await_the_cut(client: &mut Client, sandbox: &Sandbox) {
    let rules = json!({ "allow_internet_access": false });
    client.about(sandbox, "PUT /network", rules).is(204);
    eventually("the cut", || client.run(sandbox, "ls ended").code == 0);
}

#[test]
fn narrower_rules_cut_the_connections_that_are_open() {
    require!("curl");
    let scene = Scene::new();
    let endless = Server::start(|_, client| {
        std::io::Write::write_all(client, b"HTTP/1.1 200 OK\r\n\r\nbegun").unwrap();
        _ = std::io::Read::read(client, &mut [0]);
    });
    let service =
        scene.serve(&[&scene.policy(&format!("roles.main.net = ['{}']", endless.address()))]);
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    let start = format!(
        "(curl -sN {} > got; touch ended) &> /dev/null & until grep -s begun got; do sleep .05; done; ls",
        endless.url()
    );
    client.run(&sandbox, &start).gives("begun\ngot");
    end_internet_access_and_await_the_cut(&mut client, &sandbox);
    client
        .run(&sandbox, &format!("curl -s {}", endless.url()))
        .prints("denied");
}

#[test]
fn narrower_rules_cut_a_websocket_whose_courier_has_made_way_for_others() {
    require!("curl");
    let scene = Scene::new();
    let endless = Server::start(|_, client| {
        let head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n";
        std::io::Write::write_all(client, head).unwrap();
        _ = std::io::Read::read(client, &mut [0]);
    });
    let others: Vec<_> = (0..64).map(|_| Server::serving("text/plain", "")).collect();
    let urls: Vec<_> = others.iter().map(Server::url).collect();
    let rules = urls
        .iter()
        .cloned()
        .chain([endless.url()])
        .map(|url| format!("GET {url}/**"));
    let service =
        scene.serve(&[&scene.policy(&format!("roles.main.net = {:?}", Vec::from_iter(rules)))]);
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    let start = format!(
        r"exec 3<> /dev/tcp/127.0.0.1/{port}
        printf 'GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n' >&3
        (cat <&3 > got; touch ended) &> /dev/null & until grep -qs 101 got; do sleep .05; done; curl -fsS {}; ls",
        urls.join(" "),
        port = endless.port
    );
    client.run(&sandbox, &start).gives("got");
    end_internet_access_and_await_the_cut(&mut client, &sandbox);
}

#[test]
fn ps_allow_review_and_the_audit_log_work_as_for_any_run() {
    require!("curl");
    let (scene, site) = (Scene::new(), Server::serving("text/plain", "hello"));
    let held = format!("[roles.asking]\nask = ['POST {}/**']", site.url());
    let service = scene.serve(&[&scene.policy(&held)]);
    let mut client = service.client();
    let sandbox = client.create(json!({}));
    client.run(&sandbox, "curl -sS elsewhere.test").exits(6);
    eventually("the denial", || {
        scene.json("ps --json")[0]["denials"][0]["text"]
            .to_string()
            .contains("elsewhere.test")
    });
    assert_eq!(scene.json("ps --json").as_array().unwrap().len(), 1);
    assert_eq!(
        client.about(&sandbox, "GET /denials", Value::Null).json()[0]["action"],
        "look up elsewhere.test"
    );

    let data = scene.write(scene.home.join("data/table"), "rows");
    let fetch = format!("curl -sS {}; cat {}", site.url(), data.display());
    client.run(&sandbox, &fetch).exits(1).never_shows("hello");
    scene
        .types(&format!(
            "allow {} --net {} --read ../data",
            sandbox.id,
            site.address()
        ))
        .succeeds();
    client.run(&sandbox, &fetch).gives("hellorows");

    let asking = client.create(json!({ "templateID": "asking" }));
    std::thread::scope(|scope| {
        let posting = scope.spawn(|| {
            service
                .client()
                .run(&asking, &format!("curl -s -d body {}/x", site.url()))
        });
        let mut id = None;
        eventually("the held request", || {
            id = scene.json("ps --json")[0]["held"][0]["id"]
                .as_str()
                .map(String::from);
            id.is_some()
        });
        assert_eq!(site.lines(), ["GET /"]);
        let (id, place) = (
            id.unwrap(),
            format!("{}, a sandbox of asking for the key default", asking.id),
        );
        scene.types("review list").prints(&place);
        scene
            .types(&format!("review approve {id} --for always"))
            .says("from a server's sandbox");
        scene.types(&format!("review approve {id}")).succeeds();
        posting.join().unwrap().gives("hello");
    });

    let log = client
        .about(&sandbox, "GET /audit", Value::Null)
        .says(200, "widened")
        .text();
    client.kill(&sandbox);
    scene
        .types(&format!("audit verify {}", sandbox.id))
        .succeeds();
    assert!(
        scene
            .types(&format!("audit show --json {}", sandbox.id))
            .out
            .starts_with(&log)
    );
}

#[test]
fn a_template_cannot_have_what_only_a_user_has() {
    let scene = Scene::new();
    for (keys, cause) in [
        ("publish = [8000]", "cannot have `publish`"),
        ("home = 'kept'", "cannot have `home`"),
        ("read = ['absent']", "absent"),
    ] {
        scene
            .serving(&[&scene.policy(&format!("[roles.main]\n{keys}"))])
            .outcome()
            .exits(1)
            .says(cause);
    }
    scene
        .serving(&[&scene.policy(&format!("serve.keys.a = '{KEY}'"))])
        .outcome()
        .says("from = { env")
        .never_shows(KEY);
}

#[test]
fn a_build_pulls_and_runs_only_as_the_operators_policy_allows() {
    require!("docker-registry", "skopeo", "busybox");
    let scene = Scene::new();
    let (registry, other) = (
        Registry::start(&scene, ""),
        Server::serving("text/plain", "other"),
    );
    scene.make_image("1", json!([system()]));
    let name = registry.push(&scene, "1", "tool", "");
    let step = |command: &str| json!({ "fromImage": name, "steps": [{ "type": "RUN", "args": [command] }] });
    scene.types(&format!("image pull {name}")).succeeds();
    let refused = scene.serve(&[]).client().build("tool", step("true"));
    assert!(
        refused["reason"]["message"].to_string().contains("denied"),
        "{refused}"
    );

    let service =
        scene.serve(&[&scene.policy(&format!("roles.main.net = ['{}']", registry.address))]);
    let mut client = service.client();
    let built = client.build("tool", step("echo $FROM_IMAGE"));
    assert!(
        built["status"] == "ready" && built["logs"].as_array().unwrap().contains(&"yes".into()),
        "{built}"
    );
    let failed = client.build("tool", step(&format!("busybox wget {}", other.url())));
    assert_eq!(
        (&failed["reason"]["step"], other.requests().len()),
        (&"1".into(), 0),
        "{failed}"
    );
    let sandbox = client.create(json!({ "templateID": "tool" }));
    client.run(&sandbox, "true").says("has no /bin/bash");
}

#[test]
fn sudo_installs_system_packages_in_an_image() {
    require!("dpkg-deb");
    require!(debian().is_some() => "a Debian image");
    let scene = Scene::new();
    let packages = packages(&scene);
    scene
        .types(&format!(
            "image import {} debian",
            debian().unwrap().display()
        ))
        .succeeds();
    let policy = scene.policy(&format!("roles.main.net = ['{}']", packages.address()));
    let service = scene.serve(&[&policy, "--template=debian=debian", "--prepared=0"]);
    let mut client = service.client();
    let [first, second] = [(); 2].map(|()| client.create(json!({ "templateID": "debian" })));
    client
        .run(&first, &installing(&packages.url(), "sudo"))
        .gives("from apt\nfrom pip");
    client
        .run(&second, "whoami; greet")
        .exits(127)
        .prints("user");
    let fork =
        Sandbox::of(&client.about(&first, "POST /fork", json!({})).is(201).json()[0]["sandbox"]);
    client
        .run(&fork, "greet; sudo dpkg --remove greet > /dev/null; greet")
        .exits(127)
        .prints("from apt");
}

#[test]
fn the_front_is_confined_and_holds_no_key() {
    let scene = Scene::new();
    let service = scene.serve(&[]);
    let front = service.process().wait_for("cd:api");
    assert_eq!(
        (
            &*front.status("Seccomp"),
            &*front.status("NoNewPrivs"),
            &*front.status("CapEff")
        ),
        ("2", "1", "0000000000000000")
    );
    if is_root() {
        assert_eq!(
            std::fs::read_dir(format!("/proc/{}/root", front.id))
                .unwrap()
                .count(),
            0
        );
        let holds_key = |process: Process| process.remembers(API_KEY).unwrap();
        assert!(
            holds_key(service.process())
                && !holds_key(front)
                && !holds_key(service.process().wait_for("cd:sandbox"))
        );
    }
}

mod vm {
    use super::*;

    #[test]
    fn a_template_can_have_a_kernel_of_its_own() {
        require_vm!();
        let (scene, site) = (Scene::new(), Server::serving("text/plain", "hello"));
        let policy = scene.policy(&format!(
            "[roles.walled]\nwall = 'vm'\nnet = ['{}']",
            site.address()
        ));
        let service = scene.serve(&[&policy, "--prepared=1"]);
        let mut client = service.client();
        let (plain, walled) = (
            client.create(json!({})),
            client.create(json!({ "templateID": "walled" })),
        );
        let boot = "cat /proc/cmdline";
        client.run(&plain, boot).gives(scene.outside(boot).trim());
        client
            .run(&walled, boot)
            .succeeds()
            .never_shows(scene.outside(boot).trim());
        client
            .run(
                &walled,
                &format!(
                    "whoami; sudo whoami; echo kept > file; curl -s {}",
                    site.url()
                ),
            )
            .gives("user\nroot\nhello");
        client
            .about(&walled, "PUT /network", json!({ "denyOut": ["0.0.0.0/0"] }))
            .is(204);
        client
            .about(&walled, "POST /pause", json!({ "memory": false }))
            .is(204);
        client.about(&walled, "POST /connect", json!({})).is(201);
        client
            .run(&walled, &format!("cat file; curl -s {}", site.url()))
            .prints("kept")
            .prints("denied");
    }
}
