//! What HTTP asks of whoever stands between a client and an origin.

use std::io::Write;
use std::net::TcpStream;

use crate::support::server::{Server, free_port, respond};
use crate::support::site::{INSPECTED, Site};
use crate::support::{Background, Outcome, Scene, eventually};
use crate::{require, require_site};

const VERSIONS: [&str; 2] = ["--http1.1", "--http2-prior-knowledge"];

/// Runs curl with `server` as an inspected origin.
fn curl(server: &Server, arguments: &str) -> Outcome {
    let (url, rule) = (server.url(), format!("--net=GET,POST {}/**", server.url()));
    Scene::new().run(&[&rule], &format!("curl -sS {arguments} {url}/"))
}

fn saying(response: &'static str) -> Server {
    Server::start(move |_, client| _ = client.write_all(response.as_bytes()))
}

/// An inspected origin with a secret. It speaks HTTP/2, and `on_stream` is Node's handler for it.
struct Origin {
    site: Site,
    port: u16,
    _node: Background,
}

impl Origin {
    fn start(on_stream: &str) -> Self {
        let (site, port) = (Site::start(|_, _| {}), free_port());
        let program = format!(
            "const read = name => fs.readFileSync('../site/' + name), seen = [];
             http2.createSecureServer({{ key: read('key.pem'), cert: read('cert.pem') }})
                 .on('stream', (stream, head) => {{ stream.on('error', () => {{}}); {on_stream} }})
                 .listen({port}, '127.0.0.1')"
        );
        let node = Background(
            site.scene
                .program("node")
                .args(["-e", &program])
                .spawn()
                .unwrap(),
        );
        eventually("node", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self {
            site,
            port,
            _node: node,
        }
    }

    /// In `script`, `$URL` is this origin's.
    fn run(&self, script: &str) -> Outcome {
        let url = format!("https://site.test:{}", self.port);
        let secret = format!("[secrets.s]\nfrom = {{ env = 'TOKEN' }}\norigin = '{url}'");
        self.site.run(
            &format!("net = ['{url}/**']\nsecrets = ['s']\n{secret}"),
            &format!("export URL={url}; {script}"),
        )
    }

    /// Runs `program` with `call`, a POST that it is to finish.
    fn call(&self, program: &str) -> Outcome {
        let start = "const session = require('http2').connect(process.env.URL);
            const call = session.request({ ':method': 'POST' }, { waitForTrailers: true }).on('close', () => session.close());";
        self.site
            .scene
            .write("client.js", format!("{start}{program}"));
        self.run("node client.js")
    }
}

#[test]
fn cookies_that_were_sent_apart_reach_an_http1_origin_as_one_header() {
    require!("curl");
    let server = Server::serving("text/plain", "");
    curl(
        &server,
        "--http2-prior-knowledge -H 'Cookie: a=1' -H 'Cookie: b=2'",
    )
    .succeeds();
    assert_eq!(server.requests()[0].header("cookie"), Some("a=1; b=2"));
}

#[test]
fn headers_about_one_connection_go_no_further() {
    require!("curl");
    let server = Server::start(|_, client| {
        respond(
            client,
            200,
            &[("Connection", "X-Near"), ("X-Near", "1"), ("X-Far", "1")],
            "",
        )
    });
    curl(
        &server,
        "-i -H 'Connection: X-Near' -H 'X-Near: 1' -H 'Keep-Alive: 5' -H 'X-Far: 1'",
    )
    .prints("X-Far")
    .never_shows("X-Near");
    let request = &server.requests()[0];
    assert_eq!(
        ["x-near", "keep-alive", "x-far"].map(|name| request.header(name)),
        [None, None, Some("1")]
    );
}

#[test]
fn chunks_override_a_declared_length() {
    require!("curl");
    let server = saying(
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n",
    );
    VERSIONS
        .iter()
        .for_each(|version| _ = curl(&server, version).gives("whole"));
}

#[test]
fn an_old_servers_headers_are_mended() {
    require!("curl");
    let server = saying("HTTP/1.0 200 OK\r\nX-Folded: one\r\n two\r\nX-Spaced : three\r\n\r\nbody");
    curl(&server, "-i")
        .succeeds()
        .prints("X-Folded: one two\r\n")
        .prints("X-Spaced: three\r\n")
        .prints("body");
}

#[test]
fn an_interim_response_is_not_taken_for_the_last() {
    require!("curl");
    let server = saying(
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlast",
    );
    for version in VERSIONS {
        curl(
            &server,
            &format!("{version} -H 'Expect: 100-continue' -d sent"),
        )
        .gives("last");
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.body == b"sent")
    );
}

#[test]
fn a_response_that_has_no_body_is_given_none_even_when_it_is_a_denial() {
    require_site!("curl");
    let site = Site::start(|request, client| match request.line.as_str() {
        "GET /204" => _ = client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n"),
        "GET /304" => {
            _ = client.write_all(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n")
        }
        _ => _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n"),
    });
    for version in ["--http1.1", "--http2"] {
        let curl =
            format!("curl -sS {version} -w '%{{http_code}} %{{num_connects}} %{{exitcode}},'");
        site.run(INSPECTED, &format!("{curl} $SITE/204 $SITE/304 $SITE/204"))
            .gives("204 1 0,304 0 0,204 0 0,");
        site.run(
            "net = ['GET https://site.test:PORT/open']",
            &format!("{curl} -I $SITE/open $SITE/shut"),
        )
        .succeeds()
        .prints("ength: 7")
        .prints("200 1 0,")
        .prints("403 0 0,");
    }
}

#[test]
fn a_post_is_repeated_only_if_the_origin_says_that_it_did_nothing() {
    require_site!("curl", "node");
    let origin = Origin::start(
        "const path = head[':path'], isFirst = !seen.includes(path); seen.push(path);
         if (isFirst && path == '/refused') stream.close(http2.constants.NGHTTP2_REFUSED_STREAM);
         else if (isFirst && path == '/left-out') stream.session.goaway(0, stream.id - 2);
         else if (isFirst && path == '/reset') stream.close(http2.constants.NGHTTP2_NO_ERROR);
         else { stream.respond(); stream.resume().end(seen.join('')) }",
    );
    let script = "for path in warm refused left-out reset last; do curl -s -d x -o said -w '%{http_code} ' $URL/$path; done; cat said";
    origin
        .run(script)
        .gives("200 200 200 502 200 /warm/refused/refused/left-out/left-out/reset/last");
}

#[test]
fn a_grpc_status_in_the_head_still_ends_the_stream() {
    require_site!("node");
    let origin = Origin::start(
        "stream.resume().on('end', () => stream.respond({ 'grpc-status': 5 }, { endStream: true }))",
    );
    origin
        .call("call.on('wantTrailers', () => call.sendTrailers({})).on('response', (head, flags) => console.log(head['grpc-status'], flags & 1)).resume().end()")
        .gives("5 1");
}

#[test]
fn trailers_pass_both_ways_but_for_a_workers_own_credential() {
    require_site!("node");
    let origin = Origin::start(
        "stream.resume().on('trailers', sent => {
             stream.respond({}, { waitForTrailers: true });
             stream.on('wantTrailers', () => stream.sendTrailers({ got: Object.keys(sent).join() })).end('body')
         })",
    );
    origin
        .call("call.on('wantTrailers', () => call.sendTrailers({ sum: 1, 'x-api-key': 'own' })).on('trailers', last => console.log(last.got)).resume().end('body')")
        .gives("sum");
}
