//! Unmodified clients, with no proxy settings, through a tunnel and through a courier.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::git_server::git_backend;
use crate::support::server::{free_port, respond};
use crate::support::site::{INSPECTED, Site, TUNNELLED};
use crate::support::{Background, Finish, KEY, Scene, eventually, is_root};
use crate::{require, require_site};

/// `script` fetches `$SITE/` and prints the body.
#[track_caller]
fn works(files: &[(&str, &str)], script: &str) {
    let site = Site::start(|request, client| {
        respond(
            client,
            200,
            &[],
            if request.header("authorization").is_some() {
                "known"
            } else {
                "stranger"
            },
        )
    });
    files
        .iter()
        .for_each(|(name, text)| _ = site.scene.write(name, text));
    site.run(TUNNELLED, script).gives("stranger");
    site.run(INSPECTED, script).gives("known");
}

#[test]
fn node_fetch_works() {
    require_site!("node");
    works(
        &[],
        "node -e 'fetch(process.env.SITE).then(r => r.text()).then(console.log)'",
    );
}

#[test]
fn pythons_strict_ssl_requests_and_httpx_work() {
    require_site!("python3");
    let strict = "c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT";
    works(
        &[],
        &format!(
            "python3 -c \"import ssl, urllib.request as u; {strict}; print(u.urlopen('$SITE', context=c).read().decode())\""
        ),
    );
    require!(Scene::new().program("python3").args(["-c", "import requests, httpx"]).outcome().code == 0 => "requests and httpx");
    for library in ["requests", "httpx"] {
        works(
            &[],
            &format!("python3 -c \"import {library}; print({library}.get('$SITE').text)\""),
        );
    }
}

#[test]
fn java_works() {
    require_site!("java");
    let program = "import java.net.http.*; class Get { public static void main(String[] a) throws Exception {
        var request = HttpRequest.newBuilder(java.net.URI.create(a[0])).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()); } }";
    works(&[("Get.java", program)], "java Get.java $SITE/");
}

#[test]
fn go_works() {
    require_site!("go");
    let program = r#"package main; import ("io"; "net/http"; "os")
        func main() { reply, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, reply.Body) }"#;
    works(
        &[("get.go", program)],
        "{ test -e get || CGO_ENABLED=0 go build -o get get.go; } && ./get $SITE/",
    );
}

#[test]
fn npm_pip_and_cargo_use_an_inspected_registry() {
    require_site!("npm", "python3");
    let site = Site::start(|_, client| respond(client, 404, &[], ""));
    let (scene, files) = (
        &site.scene,
        format!("https://site.test:{}/files", site.port),
    );
    scene.write(
        "../package/package.json",
        r#"{"name":"@scope/library","version":"1.0.0"}"#,
    );
    scene.write("../package/index.js", "console.log('loaded')");
    scene.outside("tar -C ~ -czf ~/site/files/library.tgz package && echo {} > package.json");
    let version = format!(
        r#"{{"name":"@scope/library","version":"1.0.0","dist":{{"tarball":"{files}/library.tgz"}}}}"#
    );
    scene.write(
        "../site/files/@scope/library",
        format!(
            r#"{{"name":"@scope/library","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{version}}}}}"#
        ),
    );
    let rules = "net = ['GET https://site.test:PORT/files/**']\nsecrets = ['token']";
    site.run(
        rules,
        "npm install -s --no-audit --registry $SITE/files/ @scope/library && node -r @scope/library -e 0",
    )
    .gives("loaded");
    assert!(
        scene
            .read("../site/access.log")
            .contains("/files/@scope%2flibrary")
    );

    scene.write(
        "../site/files/made_up-1.0-py3-none-any.whl",
        crate::everyday::wheel(scene),
    );
    scene.write(
        "../site/files/made-up/index.html",
        "<a href='../made_up-1.0-py3-none-any.whl'>made_up-1.0-py3-none-any.whl</a>",
    );
    site.run(rules, "python3 -m pip install -q --target lib -i $SITE/files/ made-up && cd lib && python3 -c 'import made_up'").gives("loaded");

    require!("cargo");
    scene.write(
        "../site/files/config.json",
        format!(r#"{{"dl":"{files}"}}"#),
    );
    scene.write(
        "../site/files/3/o/own",
        format!(
            r#"{{"name":"own","vers":"1.0.0","deps":[],"cksum":"{}","features":{{}}}}"#,
            "0".repeat(64)
        ),
    );
    scene.write("Cargo.toml", "[package]\nname = 'user'\n[lib]\npath = 'lib.rs'\n[dependencies]\nown = { version = '1', registry = 'site' }");
    let mut cargo = site.confined(
        rules,
        "CARGO_REGISTRIES_SITE_INDEX=sparse+$SITE/files/ cargo generate-lockfile && cat Cargo.lock",
    );
    cargo
        .env("RUSTUP_HOME", crate::everyday::rustup_home())
        .outcome()
        .succeeds()
        .prints("name = \"own\"");
}

#[test]
fn git_clones_under_the_github_preset_and_pushes_once_that_is_granted() {
    require_site!("git");
    let root = Arc::new(OnceLock::new());
    let (served, login) = (
        root.clone(),
        format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("x-access-token:{KEY}"))
        ),
    );
    let site = Site::start(
        move |request, client| match request.header("authorization") {
            Some(given) if given == login => {
                _ = client.write_all(&git_backend(served.get().unwrap(), request))
            }
            _ => respond(client, 401, &[], ""),
        },
    );
    let scene = &site.scene;
    root.set(scene.home.join("remote")).unwrap();
    scene.write(
        "../.gitconfig",
        "[user]\nname = Made Up\nemail = made-up@example.test\n",
    );
    scene.outside("git init -q --bare -b main ~/remote/acme/app.git");
    let network = scene.policy(&format!(
        "[network]\nroots = ['~/site/ca.pem']\nproxy = 'http://127.0.0.1:{}'",
        site.proxy().0
    ));
    let run = |flags: &[&str], script: &str| {
        scene
            .confined(&[&["--policy=github", &network], flags].concat(), script)
            .env("GITHUB_TOKEN", KEY)
            .outcome()
    };

    let work = "git clone -q https://github.com/acme/app.git && cd app && head -c 6M /dev/urandom > data && git add . && git commit -qm sent";
    run(&[], work).succeeds();
    let push = "git -C app push -q origin HEAD:main";
    run(&[], push).fails_with("denied: POST https://github.com/acme/app.git/git-receive-pack");
    run(
        &["--net=POST https://github.com/acme/app.git/git-receive-pack"],
        push,
    )
    .succeeds();
    assert_eq!(
        scene.outside("git -C ~/remote/acme/app.git log --format=%s"),
        "sent\n"
    );
}

#[test]
fn psql_reaches_a_granted_database() {
    require!("initdb", "postgres", "psql", "unshare");
    let (scene, port) = (Scene::new(), free_port().to_string());
    // The server refuses to be root.
    let server = |arguments: &[&str]| {
        let mut command = scene.program(if is_root() { "unshare" } else { "env" });
        command
            .args(is_root().then_some("--map-user=65534"))
            .args(arguments);
        command
    };
    server(&["initdb", "--no-sync", "-U", "made_up", "../data"])
        .outcome()
        .succeeds();
    let _server = Background(
        server(&[
            "postgres",
            "-D",
            "../data",
            "-p",
            &port,
            "-k",
            "",
            "-h",
            "127.0.0.1",
        ])
        .spawn()
        .unwrap(),
    );
    let query =
        |host: &str| format!("psql -h {host} -p {port} -U made_up -Atc 'select 6 * 7' postgres");
    eventually("the database", || {
        scene
            .program("sh")
            .args(["-c", &query("127.0.0.1")])
            .outcome()
            .code
            == 0
    });

    let pinned = scene.policy(&format!(
        "[network]\nhosts = {{ 'db.test' = '127.0.0.1' }}\n[roles.main]\nnet = ['db.test:{port}']"
    ));
    scene.run(&[&pinned], &query("db.test")).gives("42");
    scene
        .run(&[&format!("--net=127.0.0.1:{port}")], &query("127.0.0.1"))
        .gives("42");
    scene
        .run(&[&format!("--net=localhost:{port}")], &query("localhost"))
        .gives("42");
    scene
        .run(&[], &query("127.0.0.1"))
        .fails_with("Connection refused")
        .says("--net 127.0.0.1:PORT");
}
