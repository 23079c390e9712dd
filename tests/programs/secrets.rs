//! A credential that a worker can use, and never holds.

use std::io::Write;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::processes::Process;
use crate::support::server::{Server, respond};
use crate::support::site::{INSPECTED, Site};
use crate::support::{Background, Finish, KEY, Scene, eventually};
use crate::{require, require_site};

/// A policy that sends the secret `from` to `server`, which is plain HTTP on loopback.
fn bound_to(scene: &Scene, server: &Server, from: &str) -> String {
    let (url, address) = (server.url(), server.address());
    scene.policy(&format!("[secrets.s]\norigin = '{url}'\n{from}\n[roles.main]\nwrite = ['.']\nnet = ['{address}']\nsecrets = ['s']"))
}

#[test]
fn the_origin_gets_the_secret_and_no_worker_or_gateway_ever_has_it() {
    require_site!("curl");
    let site = Site::start(|request, client| {
        respond(client, 200, &[], request.header("authorization").unwrap())
    });
    let script = r#"curl -sS -H "Authorization: Bearer $TOKEN" -H 'X-Api-Key: attackers' -b id=attackers $SITE/ > echoed; exec sleep 600"#;
    let run = Background(site.confined(INSPECTED, script).spawn().unwrap());
    let supervisor = Process::of(run.0.id());
    for name in ["sleep", "cd:init", "cd:gateway", "cd:dialer", "cd:zygote"] {
        assert!(!supervisor.wait_for(name).remembers(KEY).unwrap(), "{name}");
    }
    assert!(
        supervisor
            .wait_for("sleep")
            .remembers("TOKEN=cofferdam-placeholder")
            .unwrap()
    );
    let request = site.behind.requests().remove(0);
    assert_eq!(
        (
            request.header("authorization"),
            request.header("x-api-key"),
            request.header("cookie")
        ),
        (Some(&*format!("Bearer {KEY}")), None, None)
    );
    assert_eq!(
        site.scene.read("echoed"),
        format!("Bearer {}", "*".repeat(KEY.len()))
    );
    assert_eq!(
        site.scene
            .outside(&format!("grep -rl {KEY} ~/.local ~/.cache; true")),
        ""
    );
}

#[test]
fn a_redirect_to_another_origin_carries_no_secret() {
    require_site!("curl");
    let site = Site::start(
        |request, client| match request.line.strip_prefix("GET /to/") {
            Some(port) => respond(
                client,
                302,
                &[("Location", &format!("https://other.test:{port}/landed"))],
                "",
            ),
            None => respond(client, 200, &[], "landed"),
        },
    );
    site.run(
        "net = ['site.test:PORT', 'GET https://other.test:PORT/**']\nsecrets = ['token']",
        "curl -sSL $SITE/to/$PORT",
    )
    .gives("landed");
    assert_eq!(
        site.behind
            .requests()
            .iter()
            .map(|request| request.header("authorization").is_some())
            .collect::<Vec<_>>(),
        [true, false]
    );
}

#[test]
fn a_secret_is_bound_to_its_scheme() {
    require_site!("curl");
    let site = Site::start(|_, client| respond(client, 200, &[], ""));
    let plain = Server::serving("text/plain", "");
    let secret = format!(
        "[secrets.s]\nfrom = {{ env = 'TOKEN' }}\norigin = 'https://site.test:{}'",
        plain.port
    );
    site.run(
        &format!(
            "net = ['site.test:{0}']\nsecrets = ['s']\n{secret}",
            plain.port
        ),
        &format!("curl -sS http://site.test:{}/", plain.port),
    );
    assert!(
        plain
            .requests()
            .iter()
            .all(|request| request.header("authorization").is_none())
    );
    site.run(
        "[secrets.s]\nfrom = { env = 'TOKEN' }\norigin = 'http://far.test'",
        "true",
    )
    .exits(125)
    .says("in the clear");
}

#[test]
fn an_echo_is_masked_across_pieces_in_headers_and_under_compression() {
    require!("curl");
    let server = Server::start(|request, client| {
        let (head, tail) = KEY.split_at(9);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        write!(encoder, "<{KEY}>").unwrap();
        match request.line.as_str() {
            "GET /gzip" => respond(
                client,
                200,
                &[("Content-Encoding", "gzip"), ("X-Echo", KEY)],
                encoder.finish().unwrap(),
            ),
            _ => {
                write!(
                    client,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<{head}"
                )
                .unwrap();
                std::thread::sleep(std::time::Duration::from_millis(200));
                write!(client, "{tail}>").unwrap();
            }
        }
    });
    let scene = Scene::new();
    let policy = bound_to(&scene, &server, "from = { env = 'TOKEN' }");
    for path in ["gzip", "pieces"] {
        let outcome = scene
            .confined(
                &[&policy],
                &format!("curl -sSi --compressed {}/{path}", server.url()),
            )
            .env("TOKEN", KEY)
            .outcome();
        outcome
            .succeeds()
            .prints(&format!("<{}>", "*".repeat(KEY.len())))
            .never_shows(KEY);
    }
}

#[test]
fn a_secret_is_read_again_after_a_401_and_the_request_is_repeated() {
    require!("curl");
    let server = Server::start(|request, client| match request.header("x-key") {
        Some("token-number-2") => respond(client, 200, &[], &request.body),
        _ => respond(client, 401, &[], ""),
    });
    let scene = Scene::new();
    scene.script(
        "../bin/mint",
        "echo >> ~/minted; echo token-number-$(wc -l < ~/minted)",
    );
    let policy = bound_to(
        &scene,
        &server,
        "from = { command = ['mint'] }\nheader = 'X-Key: {}'",
    );
    scene
        .run(
            &[&policy],
            &format!("curl -sSf -d sent {0} {0}", server.url()),
        )
        .gives("sentsent");
    assert_eq!(server.lines().len(), 3);
}

#[test]
fn a_secret_in_a_file_is_out_of_reach_and_read_again_when_it_is_due() {
    require!("curl");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let server = Server::start(move |request, client| {
        noted
            .lock()
            .unwrap()
            .push(request.header("authorization").unwrap().to_owned());
        respond(client, 200, &[], "");
    });
    let scene = Scene::new();
    scene.write("../token", "\u{feff}first-value\r\n");
    let policy = bound_to(
        &scene,
        &server,
        "from = { file = '~/token' }\nrefresh = '1ms'",
    );
    let script = format!(
        "cat ~/token; curl -s {0}; touch asked; until test -e changed; do :; done; curl -s {0}",
        server.url()
    );
    let run = scene.confined(&[&policy], &script).spawn().unwrap();
    eventually("the first request", || scene.has("asked"));
    scene.outside("echo second-value > ~/token; touch changed");
    run.outcome().succeeds().never_shows("first-value");
    assert_eq!(
        *seen.lock().unwrap(),
        ["Bearer first-value", "Bearer second-value"]
    );
}

#[test]
fn a_missing_secret_or_a_command_that_a_worker_could_change_stops_the_run() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    scene
        .run(
            &[&bound_to(&scene, &server, "from = { env = 'TOKEN' }")],
            "true",
        )
        .exits(125)
        .says("TOKEN is not set");
    scene.script("mint", "touch ~/ran");
    for command in ["'./mint'", "'sh', './mint'", "'sh', 'mint'"] {
        scene
            .run(
                &[&bound_to(
                    &scene,
                    &server,
                    &format!("from = {{ command = [{command}] }}"),
                )],
                "true",
            )
            .exits(125);
    }
    assert!(!scene.has("../ran"));
}

#[test]
fn a_command_role_has_a_secret_that_its_caller_cannot_use() {
    require_site!("curl");
    let site = Site::start(|_, client| respond(client, 200, &[], "served"));
    let roles = format!(
        "tools = ['api']\n[roles.api]\ncommand = ['curl', '-sS', 'https://site.test:PORT/']\nargs = ['']\n{INSPECTED}"
    );
    site.run(&roles, "api; curl -sS $SITE/")
        .prints("served")
        .exits(6);
    assert_eq!(site.behind.lines().len(), 1);
}
