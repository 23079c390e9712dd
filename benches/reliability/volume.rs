//! Very many cheap calls, each of which must be answered and logged, while nothing may grow.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::json;

use super::checks::files;
use super::soak::{Sample, compare, settled};
use super::tally::Tally;
use super::trial::STATE;
use crate::support::processes::Process;
use crate::support::site::{INSPECTED, Site};
use crate::support::{Paused, Scene};

const ROUNDS: usize = 20;

/// The descriptors and the private memory of all of `top`'s processes together.
fn measure(top: &Process) -> Sample {
    settled(top, |all| {
        let descriptors = all
            .iter()
            .flat_map(Process::descriptors)
            .map(|held| held.len());
        let memory = all.iter().filter_map(|each| {
            each.status("RssAnon")
                .strip_suffix(" kB")?
                .parse::<usize>()
                .ok()
        });
        vec![
            ("processes".into(), all.len()),
            ("descriptors".into(), descriptors.sum()),
            ("memory in KiB".into(), memory.sum()),
        ]
    })
}

fn lines_with(path: &Path, text: &str) -> usize {
    let lines = BufReader::new(File::open(path).unwrap()).lines();
    lines
        .map_while(Result::ok)
        .filter(|line| line.contains(text))
        .count()
}

/// Inspected HTTPS requests from one `cofferdam run`, each with a secret added.
pub fn requests(count: usize, tally: &mut Tally) {
    let (site, each) = (Site::start(|_, _| {}), count / ROUNDS);
    site.scene.write("../site/files/small", "small");
    let script = format!(
        "while echo ready && read go; do curl -sSf -o /dev/null \"$SITE/files/small?[1-{each}]\" || exit; done"
    );
    let (mut run, mut samples) = (
        Paused::start(&mut site.confined(INSPECTED, &script)),
        Vec::new(),
    );
    for _ in 0..ROUNDS {
        run = run.go_on();
        samples.push(measure(&Process::of(run.0.id())));
    }
    drop(run.0.stdin.take());
    assert!(run.0.wait().unwrap().success());
    site.scene.types("audit verify").succeeds();

    let logs = files(&site.scene.home.join(STATE).join("audit"));
    let logged = lines_with(&logs[0], r#""event":"allowed""#);
    let served = lines_with(&site.scene.home.join("site/access.log"), "GET /files/small");
    tally.figures.push(format!(
        "{} requests, {served} served, {logged} logged",
        each * ROUNDS
    ));
    if [served, logged] != [each * ROUNDS; 2] {
        tally
            .violations
            .push("a request was lost, repeated or not logged".into());
    }
    compare(&samples, tally);
}

/// Calls to two sandboxes of `cofferdam serve`: writing a file, reading it back, and now and then a command.
pub fn server_calls(count: usize, tally: &mut Tally) {
    let scene = Scene::new();
    let service = scene.serve(&["--prepared=0"]);
    let sandboxes = [(); 2].map(|()| service.client().create(json!({ "timeout": 3600 })));
    let pairs = count / ROUNDS / sandboxes.len() / 2;
    let work = |sandbox| {
        let mut client = service.client();
        for number in 0..pairs {
            let (text, file) = (number.to_string(), "/files?path=/tmp/number");
            let kind = "application/octet-stream";
            client
                .ask(sandbox, &format!("POST {file}"), kind, text.as_bytes())
                .is(200);
            let read = match number % 100 {
                0 => client.run(sandbox, "cat /tmp/number").out,
                _ => client
                    .ask(sandbox, &format!("GET {file}"), kind, b"")
                    .text(),
            };
            assert_eq!(read, text);
        }
    };
    let round = |_| {
        std::thread::scope(|scope| {
            sandboxes
                .iter()
                .for_each(|each| _ = scope.spawn(move || work(each)))
        });
        measure(&service.process())
    };
    let samples: Vec<Sample> = (0..ROUNDS).map(round).collect();
    tally
        .figures
        .push(format!("{} calls", pairs * 2 * sandboxes.len() * ROUNDS));
    compare(&samples, tally);
}
