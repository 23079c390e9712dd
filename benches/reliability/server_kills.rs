//! SIGKILL for any process of `cofferdam serve`, while it pauses, snapshots or deletes a sandbox.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::checks::files;
use super::tagged::{Tag, in_time};
use super::tally::Tally;
use super::trial::STATE;
use crate::support::service::{API_KEY, Sandbox, Service};
use crate::support::{Scene, binary};

const WRITE: &str = "mkdir d; for n in {1..20}; do echo $n > d/$n; done";
const READ: &str = "cat d/* | wc -l";
const WHOLE: &str = "20\n";

/// Each is a method, what follows the sandbox's path, and a body.
const REQUESTS: [(&str, &str, &str); 3] = [
    ("POST", "/pause", r#"{"memory":false}"#),
    ("POST", "/snapshots", r#"{"name":"kept"}"#),
    ("DELETE", "", ""),
];

/// About as long as the slowest of those takes.
const LONGEST_DELAY: Duration = Duration::from_millis(25);

/// The server and its front, with no sandbox.
const PROCESSES_AT_REST: usize = 2;

/// The one base that the built-in templates share.
const STORED_AT_REST: usize = 1;

struct Served {
    service: Service,
    tag: Tag,
    scene: Scene,
}

fn start(scene: &Scene, tag: &Tag) -> Service {
    let mut command = scene.program("prlimit");
    command.arg(tag.option()).arg(binary());
    command.args(["serve", "--listen=127.0.0.1:0", "--prepared=0"]);
    Service::start(scene, command.env("COFFERDAM_API_KEY", API_KEY))
}

/// Goes on until `count` kills have landed.
pub fn run(count: usize, seed: u64, tally: &mut Tally) {
    let (scene, tag) = (Scene::new(), Tag::new());
    let service = start(&scene, &tag);
    let mut served = Served {
        service,
        tag,
        scene,
    };
    let (mut random, mut landed, mut created) = (fastrand::Rng::with_seed(seed), 0, 0);
    while landed < count {
        let sandbox = served.service.client().create(json!({}));
        served.service.client().run(&sandbox, WRITE).succeeds();
        created += 1;

        let request = REQUESTS[random.usize(..REQUESTS.len())];
        let answer = served.begin(&sandbox, request);
        sleep(LONGEST_DELAY.mul_f64(random.f64().powi(2)));
        let server = served.service.process();
        let all = [server.descendants(), vec![server.clone()]].concat();
        let victim = &all[random.usize(..all.len())];
        let has_landed = served.tag.kill(victim);
        landed += usize::from(has_landed);
        let status = status_of(answer);
        if victim.id == server.id {
            let has_ended = in_time(|| served.tag.processes().is_empty());
            assert!(
                has_ended,
                "these outlived the server: {:?}",
                served.tag.processes()
            );
            served.service = start(&served.scene, &served.tag);
        }

        let is_promised = matches!(status, Some(200..300));
        let mut found = served.check_files(&sandbox, request.1, is_promised);
        found.extend(served.clear());
        let what = format!("{} {}", request.0, request.1);
        let name = if has_landed { &victim.name } else { "too late" };
        tally.count(name, &format!("{what}: {status:?}"));
        if !found.is_empty() {
            let found = found.join("; ");
            return tally
                .violations
                .push(format!("{name} during {what}, {status:?}: {found}"));
        }
    }
    let logs = files(&served.scene.home.join(STATE).join("audit")).len();
    tally.figures.push(format!(
        "{count} kills with seed {seed}, {created} sandboxes, {logs} audit logs"
    ));
    if logs < created {
        tally.violations.push("a sandbox has no audit log".into());
    }
}

/// Nothing, if the connection was cut.
fn status_of(mut answer: TcpStream) -> Option<u16> {
    let mut text = String::new();
    if let Err(error) = answer.read_to_string(&mut text) {
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "the request hangs"
        );
    }
    text.split(' ').nth(1)?.parse().ok()
}

impl Served {
    /// Sends a request, and does not wait for its answer.
    fn begin(&self, sandbox: &Sandbox, (method, rest, body): (&str, &str, &str)) -> TcpStream {
        let mut stream = TcpStream::connect(&self.service.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let head = format!(
            "{method} /sandboxes/{}{rest} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {API_KEY}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            sandbox.id,
            body.len()
        );
        stream.write_all((head + body).as_bytes()).unwrap();
        stream
    }

    /// What was promised must be there. What was not may be missing, but never there in part.
    fn check_files(&self, sandbox: &Sandbox, rest: &str, is_promised: bool) -> Vec<String> {
        let mut client = self.service.client();
        let opened = match rest {
            "/snapshots" => client.call("POST /v2/sandboxes", json!({ "templateID": "kept" })),
            // Only then are its processes known to be gone, and its files stored.
            "/pause" if is_promised => client.about(sandbox, "POST /connect", json!({})),
            _ => return Vec::new(),
        };
        if opened.status != 201 {
            return Vec::from_iter(is_promised.then(|| format!("it is lost: {}", opened.text())));
        }
        let read = client.run(&Sandbox::of(&opened.json()), READ);
        Vec::from_iter((read.out != WHOLE).then(|| format!("its files are not whole: {read:?}")))
    }

    /// Deletes all that the server lists, and says what is left all the same.
    fn clear(&self) -> Option<String> {
        let mut left = (Vec::new(), String::new());
        let is_clear = in_time(|| {
            let mut client = self.service.client();
            for listed in client.get("/v2/sandboxes").json().as_array().unwrap() {
                let id = listed["sandboxID"].as_str().unwrap();
                client.call(&format!("DELETE /sandboxes/{id}"), Value::Null);
            }
            client.call("DELETE /templates/kept", Value::Null);
            let stored = format!(
                "cd ~/{STATE}/service-1; find bases paused sandboxes templates layers/* -mindepth 1 2> /dev/null; true"
            );
            left = (self.tag.processes(), self.scene.outside(&stored));
            left.0.len() == PROCESSES_AT_REST && left.1.lines().count() == STORED_AT_REST
        });
        (!is_clear).then(|| format!("it left {left:?}"))
    }
}
