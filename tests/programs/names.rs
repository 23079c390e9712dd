//! The resolver inside: other records than addresses, `*.localhost`, TCP, and a change of network.

use crate::require;
use crate::support::server::Server;
use crate::support::{Finish, Outcome, Scene, binary};

/// Runs `script` in a network namespace of its own, whose name server is on loopback, and in which
/// `/etc` can be changed. `$RUN` starts a sandbox that may reach `db.test`.
fn with_name_server(scene: &Scene, script: &str) -> Outcome {
    scene.write("dns.py", include_str!("scripts/dns.py"));
    let setup = "set -e; busybox ip link set lo up
        mkdir ../layer; mount -t tmpfs layer ../layer; mkdir ../layer/upper ../layer/work
        echo nameserver 127.0.0.1 > ../layer/upper/resolv.conf
        mount -t overlay -o lowerdir=/etc,upperdir=$HOME/layer/upper,workdir=$HOME/layer/work etc /etc
        python3 dns.py serve 127.0.0.1 first";
    let run = format!(
        "{} run --net db.test:27017 --net *.db.test:27017",
        binary().display()
    );
    let mut shell = scene.program("unshare");
    shell.args([
        "-Urmnpf",
        "--mount-proc",
        "sh",
        "-fc",
        &format!("{setup}\n{script}"),
    ]);
    shell.env("RUN", run).outcome()
}

#[test]
fn records_of_an_allowed_name_are_fetched_and_no_other_name_is_asked_about() {
    require!("unshare", "mount", "busybox", "python3");
    let scene = Scene::new();
    let cases = [
        ("udp SRV _mongodb._tcp.db.test", "ok 1 ionedbtest"),
        ("udp TXT db.test", "ok 1 first"),
        ("udp TXT long.db.test", "truncated 0"),
        ("tcp TXT long.db.test", "ok 40 firstfirst"),
        ("tcp A db.test", "ok 1"),
        ("udp AAAA db.test", "ok 0"),
        ("udp A other.test", "no such name 0"),
        ("udp AAAA other.test", "no such name 0"),
        ("tcp SRV _a._tcp.other.test", "no such name 0"),
    ];
    scene.write(
        "queries",
        cases
            .map(|(query, _)| format!("python3 dns.py {query}\n"))
            .concat(),
    );
    with_name_server(&scene, "$RUN -- sh queries")
        .gives(&cases.map(|(_, answer)| answer).join("\n"))
        .says("denied: look up the SRV records of _a._tcp.other.test")
        .says("--net other.test");
    let asked = std::fs::read(scene.project.join("asked")).unwrap();
    assert!(!String::from_utf8_lossy(&asked).contains("other"));
    assert_eq!(scene.audited("denied").len(), 2);
    assert_eq!(
        scene.audited("allowed")[1]["action"],
        "look up the TXT records of db.test"
    );
}

#[test]
fn a_run_follows_the_host_to_a_new_name_server() {
    require!("unshare", "mount", "busybox", "python3");
    let script = "python3 dns.py serve 127.0.0.2 second
        $RUN --timeout 1m -- sh -c 'python3 dns.py udp TXT db.test; touch begun
            until python3 dns.py udp TXT db.test | grep second; do sleep 0.2; done' &
        until [ -e begun ]; do sleep 0.05; done
        echo nameserver 127.0.0.2 > /etc/new; mv /etc/new /etc/resolv.conf; wait $!";
    with_name_server(&Scene::new(), script).gives("ok 1 first\nok 1 second");
}

#[test]
fn a_name_beneath_localhost_is_the_sandboxs_own_unless_a_rule_names_it() {
    require!("python3");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "the host's"));
    let program = format!(
        "import socket, urllib.request
print(socket.gethostbyname('app.localhost') == '127.0.0.1')
try: print(urllib.request.urlopen('http://app.localhost:{}').read())
except OSError: print('not reached')",
        server.port
    );
    for flags in [
        &[][..],
        &[format!("--net=*:{}", server.port).as_str()],
        &["--ask"],
    ] {
        let outcome = scene.python(flags, &program).gives("True\nnot reached");
        outcome.never_shows("look up");
    }
    assert!(server.lines().is_empty());
    scene
        .python(&[&format!("--net=app.localhost:{}", server.port)], &program)
        .gives("False\nb\"the host's\"");
}
