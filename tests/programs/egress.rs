//! A role reaches what its rules name, and nothing else.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::server::{Server, free_port, respond};
use crate::support::site::{INSPECTED, Site, TUNNELLED};
use crate::support::{Background, Finish, Scene, binary, eventually};
use crate::{require, require_site};

fn site() -> Site {
    Site::start(|_, client| respond(client, 200, &[], "served"))
}

#[test]
fn only_the_named_host_and_port_are_reached() {
    require_site!("curl");
    let site = site();
    site.run(TUNNELLED, "curl -sS $SITE/").gives("served");
    site.run(TUNNELLED, "curl -sS https://other.test:$PORT/")
        .exits(6)
        .says("denied: look up other.test");
    site.run("net = []", "curl -sS $SITE/")
        .exits(6)
        .says("--net site.test");
    site.run("net = ['site.test', 'other.test:PORT']", "curl -sS $SITE/")
        .prints("denied: connect to site.test")
        .says("--net site.test:");
    site.run(TUNNELLED, "curl -sSk https://127.0.0.1:$PORT/")
        .exits(7)
        .says("--net HOST:PORT")
        .never_shows("served");
    assert_eq!(site.behind.lines().len(), 1);
}

#[test]
fn a_wildcard_matches_whole_labels() {
    require_site!("curl");
    let (site, rule) = (site(), "net = ['*.wild.test:PORT']");
    site.run(rule, "curl -sS https://A.Wild.Test:$PORT/")
        .gives("served");
    for name in ["wild.test", "evilwild.test", "a.wild.test.other.test"] {
        site.run(rule, &format!("curl -sS https://{name}:$PORT/"))
            .exits(6);
    }
}

#[test]
fn the_name_dialled_the_hello_and_the_host_header_must_agree() {
    require_site!("curl");
    let site = site();
    for rules in [TUNNELLED, INSPECTED] {
        site.run(
            rules,
            "curl -sSk --connect-to ::site.test:$PORT https://other.test/",
        )
        .fails_with("named another host");
    }
    for version in ["--http1.1", "--http2"] {
        site.run(
            INSPECTED,
            &format!("curl -sS {version} -H 'Host: other.test' $SITE/"),
        )
        .prints("denied")
        .says("named another host");
    }
    assert_eq!(site.behind.lines().len(), 0);
}

#[test]
fn a_method_and_path_rule_holds_however_the_path_is_spelled() {
    require_site!("curl");
    let (site, rule) = (site(), "net = ['GET https://site.test:PORT/open/**']");
    let curl = |arguments: &str| {
        site.run(
            rule,
            &format!("curl -sS --path-as-is -w ' %{{http_code}}' {arguments}"),
        )
    };
    curl("-H 'X-HTTP-Method-Override: DELETE' $SITE/open/@scope%2Fname?a=../b").gives("served 200");
    curl("-d x $SITE/open/a")
        .prints("to allow it: --net 'POST https://site.test:")
        .prints(" 403");
    for path in [
        "shut",
        "opened",
        "open/../shut",
        "open/%2e%2E/shut",
        "open/..%2fshut",
        "open/..;/shut",
        "open/%252e%252e/shut",
        "open/..%5cshut",
    ] {
        curl(&format!("\"$SITE/{path}\"")).prints(" 403");
    }
    assert_eq!(site.behind.lines(), ["GET /open/@scope%2Fname?a=../b"]);
    assert_eq!(
        site.behind.requests()[0].header("x-http-method-override"),
        None
    );
}

#[test]
fn an_origins_certificate_is_always_verified() {
    require_site!("curl");
    let site = site();
    site.run(
        "net = ['GET https://wrong.test:PORT/**']",
        "curl -sSk https://wrong.test:$PORT/",
    )
    .prints("not valid for name");
    site.scene
        .outside("cd ~/site && openssl req -x509 -key ca.key -out ca.pem -subj /CN=another");
    site.run(INSPECTED, "curl -sSk $SITE/")
        .prints("network.roots");
    assert_eq!(site.behind.lines().len(), 0);
}

#[test]
fn a_loopback_rule_reaches_that_one_port_of_the_host() {
    require!("curl");
    let (scene, granted, other) = (
        Scene::new(),
        Server::serving("text/plain", "granted"),
        Server::serving("text/plain", "other"),
    );
    let script = format!(
        "curl -sS {} localhost:{} {}",
        granted.url(),
        granted.port,
        other.url()
    );
    scene
        .run(&["--net", &granted.address()], &script)
        .exits(7)
        .prints("grantedgranted");
    assert_eq!(other.lines().len(), 0);
}

#[test]
fn plain_tcp_works_over_ipv6_when_the_server_speaks_first_and_the_client_half_closes() {
    require!("python3");
    let listener = TcpListener::bind("[::1]:0")
        .or_else(|_| TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        client.write_all(b"hello").unwrap();
        let length = std::io::copy(&mut client, &mut std::io::sink()).unwrap();
        write!(client, "{length}").unwrap();
    });
    let connect = format!(
        "import socket; s = socket.create_connection(('{}', {}))",
        address.ip(),
        address.port()
    );
    let program = format!(
        "{connect}; print(s.recv(5)); s.sendall(bytes(5000000)); s.shutdown(1); print(s.recv(9))"
    );
    Scene::new()
        .python(&[&format!("--net={address}")], &program)
        .gives("b'hello'\nb'5000000'");
}

#[test]
fn a_name_with_a_private_address_is_refused_unless_it_is_pinned() {
    require!("curl", "unshare", "mount");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", "private"));
    let hosts = scene.write("../hosts", "127.0.0.1 inner.test\n");
    let run = |policy: &str| {
        let (policy, port) = (scene.policy(policy), server.port);
        let run = format!(
            "{} run {policy} --net inner.test:{port} -- curl -sS inner.test:{port}",
            binary().display()
        );
        scene
            .program("unshare")
            .args([
                "-Urm",
                "sh",
                "-c",
                &format!("mount --bind {} /etc/hosts && {run}", hosts.display()),
            ])
            .outcome()
    };
    run("")
        .prints("denied")
        .says("127.0.0.1")
        .says("network.hosts");
    assert_eq!(server.lines().len(), 0);
    run("[network]\nhosts = { 'inner.test' = '127.0.0.1' }").gives("private");
}

#[test]
fn the_users_proxy_is_used_with_its_login() {
    require_site!("curl");
    let site = site();
    let (port, heads) = site.proxy();
    let mut command = site.confined(
        "net = ['b.wild.test']",
        "curl -sS https://b.wild.test/; env",
    );
    command
        .env("HTTPS_PROXY", format!("http://me:p%40ss@127.0.0.1:{port}"))
        .outcome()
        .prints("served")
        .never_shows("p%40ss");
    assert_eq!(
        *heads.lock().unwrap(),
        [
            "CONNECT b.wild.test:443 HTTP/1.1\nHost: b.wild.test:443\nProxy-Authorization: Basic bWU6cEBzcw=="
        ]
    );
}

#[test]
fn a_server_inside_is_reached_only_when_published() {
    require!("python3");
    for is_published in [true, false] {
        let (scene, port) = (Scene::new(), free_port());
        let flag = if is_published {
            format!("--publish={port}")
        } else {
            "--env=NOTHING".into()
        };
        let serve = format!(
            "import socket; s = socket.create_server(('127.0.0.1', {port})); open('up', 'w'); s.accept()[0].send(b'inside'); s.accept()"
        );
        let _run = Background(
            scene
                .cofferdam(&["run", &flag, "--", "python3", "-c", &serve])
                .spawn()
                .unwrap(),
        );
        eventually("the server", || scene.has("up"));
        let mut answer = String::new();
        _ = TcpStream::connect(("127.0.0.1", port))
            .and_then(|mut server| server.read_to_string(&mut answer));
        assert_eq!(answer, if is_published { "inside" } else { "" });
    }
}

#[test]
fn a_bad_client_costs_only_its_own_connection() {
    require!("python3");
    let server = Server::start(|request, client| respond(client, 200, &[], &request.body));
    let program = format!(
        r#"
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
connect = lambda: socket.create_connection(('127.0.0.1', {}))
def status(rest):
    s = connect()
    s.sendall(b'POST / HTTP/1.1\r\n' + rest)
    return s.recv(12)[9:].decode()
idle = [connect() for _ in range(1000)]
idle[0].send(b'POST / HTTP/1.1\r\nStalled')
idle[1].send(b'POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\ncut')
idle[1].close()
print(status(b'X: ' + b'x' * 70000 + b'\r\n\r\n'), status(b'Content-Length: 1\r\nContent-Length: 2\r\n\r\nab'))
print(status(b'Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n'))"#,
        server.port
    );
    Scene::new()
        .python(&[&format!("--net=POST {}/", server.url())], &program)
        .gives("431 400\n200");
    let requests = server.requests();
    assert!(
        requests.len() == 1
            && requests[0].body == b"ab"
            && requests[0].header("content-length").is_none(),
        "{requests:?}"
    );
}
