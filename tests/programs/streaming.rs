//! Bodies stream both ways through an inspected origin, and a cut is never taken for an end.

use std::io::{Read, Write};
use std::sync::mpsc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::require_site;
use crate::support::processes::Process;
use crate::support::server::respond;
use crate::support::site::{INSPECTED, Site, TUNNELLED};
use crate::support::{Background, Finish, eventually};

const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

#[test]
fn large_bodies_arrive_intact_in_both_directions() {
    require_site!("curl");
    let site = Site::start(|request, client| respond(client, 200, &[], &request.body));
    site.scene.outside("head -c 9M /dev/urandom > data");
    for rules in [TUNNELLED, INSPECTED] {
        for version in VERSIONS {
            site.run(rules, &format!("curl -sS {version} -T - $SITE/ < data | cmp - data && curl -sS {version} -T data $SITE/ | cmp - data")).succeeds();
        }
    }
    assert!(site.scene.read("../site/access.log").contains("HTTP/2.0"));
}

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    require_site!("curl");
    for version in VERSIONS {
        let (go_on, told) = mpsc::channel::<()>();
        let told = std::sync::Mutex::new(told);
        let site = Site::start(move |_, client| {
            write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\ndata: one\n\n"
            )
            .unwrap();
            _ = told.lock().unwrap().recv();
            write!(client, "data: two\n\n").unwrap();
        });
        site.scene.write("events", "");
        let run = site
            .confined(INSPECTED, &format!("curl -sSN {version} $SITE/ > events"))
            .spawn()
            .unwrap();
        eventually("the first event", || {
            site.scene.read("events") == "data: one\n\n"
        });
        drop(go_on);
        run.outcome().succeeds();
        assert!(site.scene.read("events").ends_with("two\n\n"));
    }
}

#[test]
fn a_websocket_carries_messages_both_ways() {
    require_site!("node");
    let site = Site::start(|request, client| {
        let proof = format!(
            "{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
            request.header("sec-websocket-key").unwrap()
        );
        let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, proof.as_bytes()));
        write!(client, "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n").unwrap();
        let mut frame = [0; 10];
        client.read_exact(&mut frame).unwrap();
        let reversed = (0..4)
            .rev()
            .map(|index| frame[6 + index] ^ frame[2 + index]);
        client
            .write_all(&[0x81, 4].into_iter().chain(reversed).collect::<Vec<u8>>())
            .unwrap();
    });
    let program = "const s = new WebSocket(process.env.SITE); s.onopen = () => s.send('ping'); s.onmessage = m => { console.log(m.data); process.exit() }";
    site.run(INSPECTED, &format!("node -e \"{program}\""))
        .gives("gnip");
    assert!(site.behind.requests()[0].header("authorization").is_some());
}

#[test]
fn a_cut_stream_is_an_error_for_that_request_alone() {
    require_site!("curl");
    let site = Site::start(|request, client| match request.line.as_str() {
        "GET /cut" => {
            _ = client
                .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
        }
        "GET /stalled" => _ = client.read(&mut [0]),
        _ => respond(client, 200, &[], "whole"),
    });
    for version in VERSIONS {
        let script = format!(
            "curl -sf {version} $SITE/cut > /dev/null || echo failed; curl -s $SITE/stalled & sleep 0.2; curl -sS $SITE/"
        );
        site.run(INSPECTED, &script).gives("failed\nwhole");
    }
}

#[test]
fn connections_to_the_origin_are_used_again() {
    require_site!("curl");
    let site = Site::start(|_, _| {});
    site.scene.write("../site/files/small", "x");
    let (port, dialled) = site.proxy();
    let mut command = site.confined(
        "net = ['GET https://b.wild.test/**']",
        "for i in 1 2 3 4 5; do curl -sS https://b.wild.test/files/small; done",
    );
    command
        .env("HTTPS_PROXY", format!("127.0.0.1:{port}"))
        .outcome()
        .gives("xxxxx");
    assert_eq!(dialled.lock().unwrap().len(), 1);
}

#[test]
fn a_slow_reader_holds_the_origin_back_instead_of_filling_memory() {
    require_site!("curl");
    let site = Site::start(|_, _| {});
    site.scene.outside("truncate -s 1G ~/site/files/large");
    let script =
        "curl -s $SITE/files/large | { head -c 50M > /dev/null; sleep 2; exec tail -f /dev/null; }";
    let run = Background(site.confined(INSPECTED, script).spawn().unwrap());
    let supervisor = Process::of(run.0.id());
    supervisor.wait_for("tail");
    for name in ["cd:gateway", "cd:courier"] {
        let kibibytes: u64 = supervisor
            .wait_for(name)
            .status("RssAnon")
            .trim_end_matches(" kB")
            .parse()
            .unwrap();
        assert!(kibibytes < 24 << 10, "{name}: {kibibytes}");
    }
}
