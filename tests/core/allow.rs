//! `cofferdam ps`, `cofferdam allow` and `--ask`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::guard::{await_mask, let_the_guard_take_stock};
use crate::support::mcp::Client;
use crate::support::review::CLIENT;
use crate::support::server::{Server, free_port};
use crate::support::terminal::Terminal;
use crate::support::{CANARY, Finish, Paused, Scene, eventually};

fn bash(scene: &Scene, flags: &[&str], first: &str, then: &str) -> Paused {
    let script = format!("{CLIENT}{first}\necho ready; read go\n{then}");
    Paused::start(&mut scene.cofferdam(&[&["run"], flags, &["--", "bash", "-c", &script]].concat()))
}

#[test]
fn a_run_with_no_network_is_given_a_host_and_then_more() {
    let (scene, servers) = (
        Scene::new(),
        [(); 3].map(|()| Server::serving("text/plain", "hello")),
    );
    let policy = scene.policy("extends = 'default'\nnetwork.hosts.'docs.test' = '127.0.0.1'");
    let [named, local, other] = [
        format!("docs.test:{}", servers[0].port),
        servers[1].address(),
        servers[2].address(),
    ];
    let tries = format!("for each in {named} {local} {other}; do http GET $each /; done");
    let run = bash(&scene, &[&policy], &format!("({tries}) > before"), &tries);
    assert_eq!(scene.read("before"), "status none\n".repeat(3));
    eventually("the denial shows", || {
        scene.types("ps").out.contains("--net docs.test")
    });
    scene
        .types(&format!("allow --net {named}"))
        .succeeds()
        .prints("now has --net docs.test");
    scene.types(&format!("allow --net {local}")).succeeds();
    run.resume().gives("status 200\nstatus 200\nstatus none");
    assert_eq!(
        scene.audited("widened")[1]["action"],
        format!("--net {local}")
    );
    scene.types("audit verify").succeeds();
    scene
        .types("allow --net a.test")
        .fails_with("no run is going on");
    assert_eq!(scene.json("ps --json"), json!([]));
}

#[test]
fn a_run_that_has_a_gateway_gets_further_hosts_and_rules() {
    let (scene, [first, second]) = (
        Scene::new(),
        [(); 2].map(|()| Server::serving("text/plain", "hello")),
    );
    let policy = scene.policy("extends = 'default'\nnetwork.hosts.'docs.test' = '127.0.0.1'");
    let later = format!("docs.test:{}", second.port);
    let run = bash(
        &scene,
        &[&policy, "--net", &first.address()],
        &format!("http GET {} / > before", first.address()),
        &format!(
            "http GET {later} /a; http GET {later} /b; http GET {} /",
            first.address()
        ),
    );
    scene
        .cofferdam(&["allow", "--net", "GET https://docs.test/a"])
        .outcome()
        .fails_with("needs a certificate");
    scene
        .cofferdam(&["allow", "--net", &format!("GET http://{later}/a")])
        .outcome()
        .succeeds();
    run.resume().gives("status 200\nstatus 403\nstatus 200");
}

#[test]
fn a_port_is_published_while_its_server_runs() {
    crate::require!("perl");
    let (scene, port) = (Scene::new(), free_port());
    let server = r#"exec perl -MIO::Socket::INET -e '$|=1; $s=IO::Socket::INET->new(LocalAddr=>"127.0.0.1:8000",Listen=>1); print "ready\n"; $c=$s->accept; print $c "inside"'"#;
    let run = Paused::start(&mut scene.confined(&[], server));
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    scene
        .types(&format!("allow --publish {port}:8000"))
        .succeeds();
    scene
        .types(&format!("allow --always --publish {port}:8000"))
        .succeeds();
    let mut answer = String::new();
    TcpStream::connect(("127.0.0.1", port))
        .unwrap()
        .read_to_string(&mut answer)
        .unwrap();
    assert_eq!(answer, "inside");
    run.resume().succeeds();
}

#[test]
fn a_new_directory_comes_with_its_secrets_hidden_and_its_hooks_protected() {
    let scene = Scene::new();
    scene.outside(&format!("mkdir -p ~/lib/.git/hooks ~/docs; cd ~/lib; echo code > a; echo {CANARY} | tee .env > b.key; echo hook > .git/hooks/pre-commit; echo text > ~/docs/a; echo one > ~/one.txt"));
    let then = "cat ~/docs/a ~/one.txt; cd ~/lib; cat a; echo new > c
        cat .env b.key .env.late /.cofferdam/private/allowed-*$HOME/lib/.env ~/private/canary.txt
        echo x > .git/hooks/pre-commit; mv .git moved; echo x > ~/docs/a; true";
    let run = scene.paused(
        &["--checkpoint"],
        "cat ~/lib/a ~/docs/a > before 2>&1",
        then,
    );
    assert!(!scene.read("before").contains("code"));
    scene
        .types("allow --write ../lib --read ../docs --read ../one.txt")
        .succeeds();
    // The guard looks after it too.
    let_the_guard_take_stock(&run);
    scene.outside(&format!(
        "cd ~/lib; echo {CANARY} > new; mv new .env; echo {CANARY} > .env.late"
    ));
    for path in ["../lib/.env", "../lib/.env.late"] {
        await_mask(&run, &scene, path);
    }
    run.resume()
        .gives("text\none\ncode")
        .never_shows(CANARY)
        .never_shows("own directories");
    assert_eq!(
        scene.outside("cat ~/lib/c ~/lib/.git/hooks/pre-commit ~/docs/a"),
        "new\nhook\ntext\n"
    );
    scene.types("undo").succeeds();
    assert!(!scene.has("../lib/c") && scene.has("../lib/.env.late"));
}

#[test]
fn the_directory_above_the_project_can_be_allowed_and_the_project_stays_as_it_was() {
    let scene = Scene::new();
    scene.outside(&format!(
        "mkdir app lib; echo code > lib/a; echo {CANARY} > app/.env"
    ));
    let mut command = scene.confined(&[], "echo ready; read go; cat ../lib/a; cd $PWD/../app; echo mine > made; cat .env; echo x > ../lib/a; true");
    let run = Paused::start(command.current_dir(scene.project.join("app")));
    let id = scene.json("ps --json")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    scene.types(&format!("allow {id} --read .")).succeeds();
    run.resume().gives("code").never_shows(CANARY);
    assert_eq!(
        [scene.read("app/made"), scene.read("lib/a")],
        ["mine\n", "code\n"]
    );
}

#[test]
fn a_directory_outside_home_and_tmp_can_be_allowed() {
    let (scene, elsewhere) = (
        Scene::new(),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .or_else(|_| tempfile::tempdir_in("/run/lock"))
            .unwrap(),
    );
    let path = elsewhere
        .path()
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    scene.outside(&format!(
        "echo data > {path}/a; echo {CANARY} > {path}/.env"
    ));
    let run = scene.paused(
        &[],
        "",
        &format!("cat {path}/a {path}/.env; echo x > {path}/a; true"),
    );
    scene.types(&format!("allow --read {path}")).succeeds();
    run.resume().gives("data").never_shows(CANARY);
    assert_eq!(scene.read(format!("{path}/a")), "data\n");
}

#[test]
fn a_secrets_command_takes_nothing_from_a_tree_that_has_become_writable() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "ok"));
    scene.script("../tools/bin/a", "true");
    let (url, port, tools) = (server.url(), server.port, scene.home.join("tools"));
    let policy = scene.policy(&format!(
        "extends = 'default'\n[secrets.s]\nfrom.command = ['sh', '-c', 'echo $PATH $OPTION >> ~/seen; echo made-up-secret']\n\
         origin = '{url}'\nrefresh = '1ms'\n[roles.main]\nsecrets = 's'\nnet = 'GET {url}/**'"
    ));
    let script = format!(
        r"echo ready; read go; exec 3<> /dev/tcp/127.0.0.1/{port}
        printf 'GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n' >&3; cat <&3"
    );
    let path = format!("{}/bin:/usr/bin", tools.display());
    let mut command = scene.cofferdam(&["run", &policy, "--", "bash", "-c", &script]);
    let run = Paused::start(command.env("PATH", &path).env("OPTION", &tools));
    scene.types("allow --write ../tools").succeeds();
    run.resume().prints("200");
    let seen = scene.read("../seen");
    assert_eq!(
        seen.lines().next(),
        Some(&*format!("{path} {}", tools.display()))
    );
    assert_eq!(seen.lines().last(), Some("/usr/bin"));
}

#[test]
fn a_tree_on_a_command_roles_path_cannot_be_made_writable() {
    let scene = Scene::new();
    scene.script("../tools/bin/a", "true");
    scene.write("../other/a", "");
    let policy = scene.policy(
        "extends = 'default'\nroles.main.tools = ['uname']\nroles.uname.command = ['uname']",
    );
    let path = format!("{}/tools/bin:/usr/bin:/bin", scene.home.display());
    let run = Paused::start(
        scene
            .confined(&[&policy], "echo ready; read go; uname")
            .env("PATH", path),
    );
    scene
        .types("allow --write ../tools")
        .fails_with("takes programs from there");
    scene.types("allow --write ../other").succeeds();
    run.resume().gives("Linux");
}

#[test]
fn a_grant_that_could_not_be_mounted_is_tried_afresh() {
    let scene = Scene::new();
    scene.write("../shared/a", "data");
    let run = scene.paused(
        &[],
        "touch ~/shared",
        "rm ~/shared; echo ready; read go; cat ~/shared/a",
    );
    for _ in 0..2 {
        scene.types("allow --read ../shared").fails_with("shared");
    }
    let run = run.go_on();
    scene.types("allow --read ../shared").succeeds();
    run.resume().gives("data");
}

#[test]
fn what_a_start_would_refuse_is_refused_and_the_run_goes_on() {
    let scene = Scene::new();
    scene.write("../keys/token", CANARY);
    scene.write("../other/a", "");
    symlink(scene.home.join("private"), scene.project.join("planted")).unwrap();
    let policy = scene.policy("extends = 'default'\nsecrets.token = { from = { file = '~/keys/token' }, origin = 'https://api.test' }\nroles.main = { secrets = ['token'], net = ['api.test'] }");
    let run = scene.paused(
        &[&policy, "--stage"],
        "",
        "cat planted/* ~/keys/token ~/.local/state/cofferdam/runs/*; echo on",
    );
    scene.types("allow --read planted").fails_with("link");
    scene.types("allow --read ../keys").fails_with("secret");
    scene
        .types("allow --read ../.local/state/cofferdam")
        .fails_with("own state");
    scene
        .types("allow --read ..")
        .fails_with("its own directory there");
    scene
        .types("allow --write ../other")
        .fails_with("would not be staged");
    scene.types("allow --read ../absent").fails_with("absent");
    scene
        .types("allow --net a..b")
        .fails_with("not a network rule");
    run.resume().gives("on").never_shows(CANARY);
    assert!(scene.audited("widened").is_empty());
}

#[test]
fn a_worker_cannot_widen_its_own_run_even_with_all_of_home() {
    let (scene, binary) = (Scene::new(), crate::support::binary().display().to_string());
    let script = format!(
        "ls ~/.local/state/cofferdam/live-1; env -u COFFERDAM_SANDBOX {binary} allow --always --net a.test; {binary} allow --net a.test"
    );
    scene
        .run(&["--write", "..", "--read", &binary], &script)
        .fails_with("cannot be widened from inside")
        .never_shows(".socket");
    assert!(scene.audited("widened").is_empty() && scene.listed("approved").is_empty());
}

#[test]
fn always_reaches_the_projects_later_runs_until_it_is_revoked() {
    let scene = Scene::new();
    scene.outside("mkdir .git sub ~/docs; echo text > ~/docs/a");
    scene.types("allow --always --read ../docs").succeeds();
    scene
        .confined(&[], "cat ~/docs/a")
        .current_dir(scene.project.join("sub"))
        .outcome()
        .gives("text");
    scene
        .review(&[
            "revoke",
            scene.listed("approved")[0]["id"].as_str().unwrap(),
        ])
        .succeeds();
    scene.run(&[], "cat ~/docs/a").fails_with("No such file");
}

#[test]
fn a_new_directory_raises_the_labels_as_it_would_at_the_start() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    scene.write("../inbox/mail", "");
    let policy = scene.policy("extends = 'default'\nflow.paths.'~/inbox' = 'untrusted'");
    let post = format!("http POST {} / data", server.address());
    let run = bash(
        &scene,
        &[
            &policy,
            "--review-timeout=200ms",
            "--net",
            &server.address(),
        ],
        &format!("{post} > before"),
        &post,
    );
    scene.types("allow --read ../inbox").succeeds();
    run.resume()
        .says("untrusted from here on")
        .never_shows("status 200");
    assert_eq!(
        (scene.read("before"), server.requests().len()),
        ("status 200\n".into(), 1)
    );
}

#[test]
fn an_agents_tools_have_it_from_their_next_call() {
    let (scene, server) = (
        Scene::new().with_parsers(),
        Server::serving("text/plain", "from the server"),
    );
    let note = scene.write("../docs/a", "the note");
    let mut client = Client::start(&scene, &["--task", &server.url()]);
    let mut both = || {
        client.call("fetch", json!({ "url": server.url() }))
            + &client.call("read_file", json!({ "path": note }))
    };
    assert_eq!(both().matches("denied").count(), 2);
    scene
        .types(&format!("allow --read ../docs --net {}", server.address()))
        .succeeds();
    let results = both();
    assert!(
        results.contains("from the server") && results.contains("the note"),
        "{results}"
    );
}

#[test]
fn a_denial_waits_while_a_program_has_the_screen_and_an_expected_one_is_never_shown() {
    let scene = Scene::new();
    scene.write("screen.sh", "stty -icanon; getent hosts wanted.test; getent hosts noise.test; until grep wanted.test /.cofferdam/denials; do sleep .02; done; cat /.cofferdam/denials; /.cofferdam/explain Hook > told; /.cofferdam/explain Hook >> told; echo drawn; read go; echo leaving");
    let (terminal, policy) = (
        Terminal::open(&scene),
        scene.policy(
            "extends = 'default'\nroles.main = { quiet = ['noise.test'], denial_log = true }",
        ),
    );
    terminal
        .press(&format!("$C run {policy} -- sh screen.sh\n"))
        .expect("drawn");
    scene
        .types("ps")
        .prints("look up wanted.test")
        .never_shows("noise.test");
    terminal
        .press("\n")
        .expect("leaving")
        .expect("cofferdam: denied: look up wanted.test")
        .expect("ready> ");
    let told: serde_json::Value = serde_json::from_str(&scene.read("told")).unwrap();
    assert!(
        told["hookSpecificOutput"]["additionalContext"]
            .as_str()
            .unwrap()
            .ends_with("--net wanted.test\n"),
        "{told}"
    );
    scene
        .types("policy suggest")
        .prints("wanted.test")
        .never_shows("noise.test");
    scene.types("audit show").prints("noise.test");
}

/// A proxy that answers for every host itself, so that nothing leaves the machine.
fn stand_in_for_the_web() -> Server {
    Server::start(|_, client| {
        _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        _ = client.read(&mut [0; 1000]);
        _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    })
}

#[test]
fn ask_puts_each_unnamed_host_to_the_user_and_the_answer_lasts_as_they_say() {
    let (scene, proxy) = (Scene::new(), stand_in_for_the_web());
    let policy = scene.policy(&format!(
        "extends = 'default'\nnetwork.proxy = '{}'\nflow.model = ['https://model.test']",
        proxy.url()
    ));
    let script = format!(
        "{CLIENT}for host in once once run run no no always model; do http GET $host.test:80 /; done"
    );
    let run = scene
        .cofferdam(&["run", "--ask", &policy, "--", "bash", "-c", &script])
        .spawn()
        .unwrap();
    for (host, answer) in [
        ("once", "approve"),
        ("once", "approve"),
        ("run", "approve --for=run"),
        ("no", "deny"),
        ("always", "approve --for=always"),
    ] {
        let id = scene.held();
        scene
            .types("ps")
            .prints(&format!("held for review: connect to {host}.test:80"));
        scene.types(&format!("review {answer} {id}")).succeeds();
    }
    let statuses = run.outcome().out.replace("status ", "").replace('\n', " ");
    assert_eq!(statuses, "200 200 200 200 403 403 200 none ");
    let script = format!("{CLIENT}http GET always.test:80 /; http GET run.test:80 /");
    scene
        .cofferdam(&["run", &policy, "--", "bash", "-c", &script])
        .outcome()
        .prints("status 200\nstatus none");
}

#[test]
fn a_live_grant_uncovers_nothing_through_a_link() {
    let scene = Scene::new();
    scene.outside(&format!(
        "mkdir ../shared; echo plain > ../shared/a; echo {CANARY} | tee ../shared/production > b.key; ln -s ../shared/production .env"
    ));
    let run = scene.paused(&[], "ln -s b.key notes", "cat notes ../shared/*; true");
    scene
        .types("allow --read notes")
        .fails_with("a link that a worker may have made");
    scene.types("allow --read ../shared").succeeds();
    run.resume().gives("plain").never_shows(CANARY);
}

#[test]
fn a_denial_is_shown_at_a_shells_prompt() {
    let scene = Scene::new();
    Terminal::open(&scene)
        .press("$C run --env 'PS1=in''ner> ' -- bash --norc -i\n")
        .expect("inner> ")
        .press("(sleep 0.5; getent hosts a.test) &\r")
        .expect("denied: look up a.test");
}

#[test]
fn a_stored_grant_does_not_depend_on_where_it_was_typed() {
    let scene = Scene::new();
    scene.outside("mkdir -p .git/objects .git/refs src; echo 'ref: refs/heads/main' > .git/HEAD");
    scene
        .cofferdam(&["allow", "--always", "--read", "../../private"])
        .current_dir(scene.project.join("src"))
        .outcome()
        .succeeds();
    scene.outside("rmdir src");
    scene.run(&[], "cat ~/private/*").gives(CANARY);
}
