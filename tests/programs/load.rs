//! The gateway and its couriers under load, and with peers that misbehave.

#[path = "../../benches/reliability/connections.rs"]
mod connections;
#[path = "../../benches/reliability/tally.rs"]
mod tally;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use self::tally::Tally;
use crate::support::processes::Process;
use crate::support::server::{Server, respond};
use crate::support::site::Site;
use crate::support::terminal::Terminal;
use crate::support::{Finish, KEY, Paused, Scene, binary, eventually};
use crate::{require, require_site};

#[test]
fn mixed_connections_are_all_answered_in_little_memory() {
    require_site!("python3");
    let mut tally = Tally::default();
    connections::run(120, Duration::from_secs(2), &mut tally);
    assert!(
        tally.has_results() && tally.violations.is_empty(),
        "{tally}"
    );
}

/// Leads to `port`. Once `switch` exists, the connections that are older than it carry nothing.
fn relay_that_goes_silent(port: u16, switch: PathBuf) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, is_old) = (
                TcpStream::connect(("127.0.0.1", port)).unwrap(),
                !switch.exists(),
            );
            let copies = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), copies] {
                let (switch, mut bytes) = (switch.clone(), vec![0; 1 << 16]);
                std::thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut bytes) {
                        if !(is_old && switch.exists()) {
                            _ = to.write_all(&bytes[..length]);
                        }
                    }
                });
            }
        }
    });
    own
}

#[test]
fn a_connection_that_has_gone_silent_is_replaced() {
    require_site!("curl");
    // A client that waits is served in the end, and one that gives up is served on its next try.
    for after in ["get -m 60", "! get -m 4 && get -m 10"] {
        let site = Site::start(|_, client| respond(client, 200, &[], "served\n"));
        let port = relay_that_goes_silent(site.port, site.scene.project.join("silent"));
        let script = format!(
            "get() {{ curl -sS $@ https://site.test:{port}/; }}; get; touch silent; {after}"
        );
        site.run(
            &format!("net = ['GET https://site.test:{port}/**']"),
            &script,
        )
        .gives("served\nserved");
    }
}

#[test]
fn streams_beyond_an_origins_limit_get_another_connection() {
    require_site!("python3");
    let site = Site::start(|_, client| {
        _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\ndata: x\n\n");
        _ = client.read(&mut [0]);
    });
    // nginx allows 128.
    site.scene.write(
        "client.py",
        "import http.client, os, ssl
held, context = [], ssl.create_default_context()
for _ in range(150):
    connection = http.client.HTTPSConnection('site.test', int(os.environ['PORT']), timeout=60, context=context)
    connection.request('GET', '/')
    held.append(connection.getresponse())
print({response.status == 200 or response.read() for response in held})",
    );
    site.run(
        "net = ['GET https://site.test:PORT/**']",
        "python3 client.py",
    )
    .gives("{True}");
}

#[test]
fn a_client_that_has_finished_sending_is_answered_and_one_that_has_gone_is_not_waited_for() {
    require!("python3");
    let scene = Scene::new();
    let cut = scene.project.join("cut");
    let server = Server::start(move |request, client| match request.line.as_str() {
        "GET /gone" => {
            std::fs::write(cut.with_file_name("asked"), "").unwrap();
            _ = client.read(&mut [0]);
            std::fs::write(&cut, "").unwrap();
        }
        _ => {
            std::thread::sleep(Duration::from_secs(1));
            respond(client, 200, &[], "served")
        }
    });
    let program = format!(
        "import os, socket, time
def ask(path):
    client = socket.create_connection(('127.0.0.1', {}))
    client.sendall(b'GET %s HTTP/1.1\\r\\nHost: 127.0.0.1\\r\\n\\r\\n' % path)
    return client
for pause in [0, 0.5]:
    client = ask(b'/'); time.sleep(pause); client.shutdown(socket.SHUT_WR)
    answer = client.makefile('rb').read(); print(answer[:12], answer[-6:])
client = ask(b'/gone')
while not os.path.exists('asked'): time.sleep(0.02)
client.close()
while not os.path.exists('cut'): time.sleep(0.02)",
        server.port
    );
    scene
        .python(
            &[&format!("--net=GET {}/**", server.url()), "--timeout=40s"],
            &program,
        )
        .gives("b'HTTP/1.1 200' b'served'\nb'HTTP/1.1 200' b'served'");
}

#[test]
fn an_answer_that_cannot_be_searched_for_the_secret_becomes_an_error_that_says_so() {
    require!("curl");
    let scene = Scene::new();
    let server = Server::start(|request, client| {
        respond(
            client,
            200,
            &[("Content-Encoding", &request.line[5..])],
            "not really compressed",
        )
    });
    let url = server.url();
    let policy = scene.policy(&format!(
        "[secrets.s]\nfrom = {{ env = 'TOKEN' }}\norigin = '{url}'\n[roles.main]\nsecrets = ['s']\nnet = ['{url}']"
    ));
    let get = |coding: &str| {
        let script = format!("curl -sS -w '%{{http_code}}' {url}/{coding}");
        scene
            .confined(&[&policy], &script)
            .env("TOKEN", KEY)
            .outcome()
    };
    get("identity").gives("not really compressed200");
    for coding in ["br", "zstd", "gzip", "deflate", "gzip,gzip"] {
        get(coding)
            .succeeds()
            .prints("searched for the secret")
            .prints("\n502");
    }
}

#[test]
fn many_small_headers_pass_both_ways() {
    require!("curl");
    let scene = Scene::new();
    let server = Server::start(|request, client| {
        let echoed = request
            .headers
            .iter()
            .filter(|(name, _)| name.starts_with('x'));
        let echoed: Vec<_> = echoed
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        respond(client, 200, &echoed, "")
    });
    scene.write(
        "headers",
        (0..2000)
            .map(|number| format!("x{number}: 1\n"))
            .collect::<String>(),
    );
    let script = format!(
        "curl -sSi -H @headers {}/ | grep -c '^X[0-9]*: 1'",
        server.url()
    );
    scene
        .run(&[&format!("--net=GET {}/**", server.url())], &script)
        .gives("2000");
}

#[test]
fn a_proxy_that_refuses_a_tunnel_to_port_80_is_sent_whole_urls() {
    require!("curl");
    let scene = Scene::new();
    let proxy = Server::start(|request, client| match request.line.as_str() {
        line if line.starts_with("CONNECT") => respond(client, 403, &[], ""),
        "GET http://plain.test/error" => respond(
            client,
            503,
            &[("X-Squid-Error", "x")],
            format!("{request:?}"),
        ),
        _ => respond(
            client,
            200,
            &[],
            [&request.body, &b" served\n"[..]].concat(),
        ),
    });
    let script = "curl -sS -d sent 'http://plain.test/a?b' http://plain.test/c
        curl -sS http://plain.test/error; curl -sS --request-target http://other.test/ http://plain.test/";
    let mut command = scene.confined(&["--net=plain.test"], script);
    command
        .env("http_proxy", format!("http://me:pass@{}", proxy.address()))
        .outcome()
        .prints("sent served\nsent served\ncofferdam: the proxy answered 503")
        .says("named another host")
        .never_shows("bWU6cGFzcw");
    let mut requests = proxy.requests();
    assert!(
        requests
            .iter()
            .all(|each| each.header("proxy-authorization") == Some("Basic bWU6cGFzcw=="))
    );
    requests.retain(|request| !request.line.starts_with("CONNECT"));
    assert_eq!(
        Vec::from_iter(requests.into_iter().map(|request| request.line)),
        [
            "POST http://plain.test/a?b",
            "POST http://plain.test/c",
            "GET http://plain.test/error"
        ]
    );
}

#[test]
fn idle_tunnels_keep_no_pipes() {
    require!("python3");
    let scene = Scene::new();
    let server = Server::start(|_, client| {
        _ = client.write_all(&vec![b'x'; 1 << 20]);
        _ = client.read(&mut [0]);
    });
    let program = format!(
        "import socket
held = [socket.create_connection(('127.0.0.1', {})) for _ in range(20)]
for each in held: each.sendall(b'GET / HTTP/1.1\\r\\n\\r\\n'); assert len(each.makefile('rb').read(1 << 20)) == 1 << 20
print('ready', flush=True); input()",
        server.port
    );
    let net = format!("--net={}", server.address());
    let run = Paused::start(&mut scene.cofferdam(&["run", &net, "--", "python3", "-c", &program]));
    let gateway = Process::of(run.0.id()).wait_for("cd:gateway");
    let count = |kind| {
        gateway
            .descriptors()
            .unwrap()
            .iter()
            .filter(|name| name.starts_with(kind))
            .count()
    };
    eventually("no pipe is left", || count("pipe:") == 0);
    assert!(count("socket:") >= 40);
    run.resume().succeeds();
}

#[test]
fn without_descriptors_connections_are_refused_with_a_message_and_later_ones_work() {
    require!("python3", "prlimit");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "served"));
    let program = format!(
        "import socket, time
def answer(client):
    try: client.sendall(b'GET / HTTP/1.1\\r\\nHost: 127.0.0.1\\r\\nConnection: close\\r\\n\\r\\n'); return client.recv(12)
    except ConnectionError: return b''
    finally: client.close()
connect = lambda: socket.create_connection(('127.0.0.1', {}), timeout=60)
held = [connect() for _ in range(120)]
time.sleep(2)
print({{answer(each) == b'HTTP/1.1 200' for each in held}})
while answer(connect()) != b'HTTP/1.1 200': time.sleep(0.1)",
        server.port
    );
    for rule in [server.address(), format!("GET {}/**", server.url())] {
        let mut limited = scene.program("prlimit");
        limited
            .arg("--nofile=128")
            .arg(binary())
            .args(["run", "--timeout=90s", "--net", &rule]);
        let outcome = limited.args(["--", "python3", "-c", &program]).outcome();
        outcome.gives("{False, True}").says("Too many open files");
    }
}

#[test]
fn a_flood_of_denials_is_counted_in_a_log_of_bounded_size() {
    require!("python3");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "served"));
    let program = format!(
        "import http.client, socket
client = http.client.HTTPConnection('127.0.0.1', {})
def ask(method, path):
    client.request(method, path); response = client.getresponse(); response.read(); return response.status
print(ask('PUT', '/' + 'x' * 8000))
resolver = socket.socket(type=socket.SOCK_DGRAM); resolver.connect(('127.0.0.1', 53))
for _ in range(300):
    for _ in range(100): resolver.send(b'id\\1\\0\\0\\1' + bytes(6) + b'\\1a\\4test\\0\\0\\1\\0\\1')
    for _ in range(100): resolver.recv(512)
print(ask('GET', '/'))",
        server.port
    );
    scene
        .python(&[&format!("--net=GET {}/**", server.url())], &program)
        .gives("403\n200")
        .says("some denials are only counted");
    let recorded = scene.audited("denied");
    assert!(recorded[0].to_string().len() < 1024);
    let count = |warning: &serde_json::Value| {
        warning["text"]
            .as_str()?
            .split(' ')
            .next()?
            .parse::<usize>()
            .ok()
    };
    let counted: usize = scene.audited("warned").iter().filter_map(count).sum();
    assert!(counted > 0);
    assert_eq!(recorded.len() + counted, 30_001);
    scene.types("audit verify").succeeds();
}

#[test]
fn shared_memory_counts_against_the_limit_once() {
    require!("python3");
    let scene = Scene::new();
    let fill = |mapping: &str, mebibytes: u32| {
        let program = format!(
            "import ctypes, mmap, os, time
size = {mebibytes} << 20
file = {mapping}
if file >= 0: os.ftruncate(file, size)
memory = mmap.mmap(file, size)
for place in range(0, size, 4096): memory[place] = 1
for _ in range(3):
    if not os.fork(): sum(memory[::4096]); break
time.sleep(60 if {mebibytes} > 128 else 2)"
        );
        scene.python(&["--memory=128MiB"], &program)
    };
    for mapping in [
        "-1",
        "ctypes.CDLL(None).memfd_create(b'm', 0)",
        "os.open('/dev/shm/m', os.O_RDWR | os.O_CREAT)",
    ] {
        fill(mapping, 80).succeeds().never_shows("limit");
        fill(mapping, 256)
            .exits(137)
            .says("the memory limit of 128MiB");
    }
}

#[test]
fn node_and_java_start_under_a_memory_limit_far_below_what_they_reserve() {
    require!("node", "java");
    let script = "node -e 'console.log(1)' && java -Xms1g -version 2> /dev/null";
    Scene::new().run(&["--memory=200MiB"], script).gives("1");
}

#[test]
fn node_gets_a_typed_line_though_it_waits_in_epoll() {
    require!("node");
    let scene = Scene::new();
    Terminal::open(&scene)
        .press("$C run -- node -e 'process.stdin.on(`data`, line => { console.log(`got-${line}`); process.exit() })'\n")
        .press("one\n")
        .expect("got-one");
}
