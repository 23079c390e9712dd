//! Many tool calls in one run, each in a fresh worker, while nothing may grow.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::time::Instant;

use serde_json::json;

use super::checks::files;
use super::tagged::{cgroups_of, in_time};
use super::tally::Tally;
use super::trial::{PARSED, STATE, Trial, Work};
use crate::support::mcp::Client;
use crate::support::processes::Process;

/// Calls in a round. Each round leaves the run as the last did.
const ROUND: usize = 20;

/// The first rounds start the workers that last, and their spares.
const WARM_UP: usize = 3;

const SAMPLES: usize = 100;

/// An allocator's slack. Over 100,000 calls, a leak of 8 bytes in each exceeds it.
const SLACK_KIB: usize = 512;

/// Each measure's name and value.
pub type Sample = Vec<(String, usize)>;

pub fn run(calls: usize, tally: &mut Tally) {
    let trial = Trial::new(Work::Agent);
    let (page, net) = (
        format!("{}/got", trial.site.url()),
        format!("--net=GET {}", trial.site.url()),
    );
    let mut client = Client::start(&trial.scene, &[&trial.policy(), &net, "--task", &page]);
    let (supervisor, start) = (Process::of(client.id()), Instant::now());
    let unusual = [
        (
            "write_file",
            json!({ "path": "notes", "content": "text" }),
            "wrote 4 bytes",
        ),
        ("shell", json!({ "command": "echo ran" }), "ran"),
        ("fetch", json!({ "url": page }), PARSED),
        ("read_file", json!({ "path": ".env" }), "denied"),
    ];
    let usual = ("read_file", json!({ "path": "page.txt" }), "a page");

    let (rounds, mut samples) = (calls / ROUND, Vec::new());
    for round in 1..=rounds {
        for (tool, arguments, expected) in
            unusual.iter().chain(std::iter::repeat(&usual)).take(ROUND)
        {
            let result = client.call(tool, arguments.clone());
            assert!(
                result.contains(expected),
                "round {round}: {tool} gave {result:?}"
            );
        }
        if round >= WARM_UP && round % rounds.div_ceil(SAMPLES) == 0 {
            samples.push(settled(&supervisor, |all| measure(&supervisor, all)));
        }
    }
    let (all, seconds) = (supervisor.descendants(), start.elapsed().as_secs());
    client.close().succeeds();
    let (verified, launched) = (
        trial.cofferdam(&["audit", "verify"]).succeeds(),
        tools_launched(&trial),
    );
    let records = verified.out.split([':', ',']).nth(1).unwrap();
    tally.figures.push(format!(
        "{} calls in {seconds} s, {launched} tool workers,{records}",
        rounds * ROUND
    ));
    if launched != rounds * ROUND
        || all.iter().any(Process::is_alive)
        || !cgroups_of(supervisor.id).is_empty()
    {
        tally
            .violations
            .push("a call had no worker of its own, or the run left a process or a cgroup".into());
    }
    compare(&samples, tally);
}

/// The highest of the first tenth of the samples, against the highest of the last.
pub fn compare(samples: &[Sample], tally: &mut Tally) {
    let tenth = samples.len().div_ceil(10);
    tally
        .figures
        .push(format!("{:28} {:>8} {:>8}", "", "early", "late"));
    for (index, (name, _)) in samples[0].iter().enumerate() {
        let [early, late] = [&samples[..tenth], &samples[samples.len() - tenth..]]
            .map(|part| part.iter().map(|sample| sample[index].1).max().unwrap());
        tally.figures.push(format!("{name:28} {early:8} {late:8}"));
        if late > early + if name.ends_with("KiB") { SLACK_KIB } else { 0 } {
            tally
                .violations
                .push(format!("{name} grew from {early} to {late}"));
        }
    }
}

/// Waits until the last call's worker has gone and the spares are ready, and measures all of the processes.
pub fn settled(supervisor: &Process, measure: impl Fn(&[Process]) -> Sample) -> Sample {
    let (mut last, mut unchanged) = (Sample::new(), 0);
    let has_settled = in_time(|| {
        let all = [supervisor.descendants(), vec![supervisor.clone()]].concat();
        let is_asleep = all
            .iter()
            .all(|process| process.status("State").starts_with('S'));
        let now = measure(&all);
        unchanged = if is_asleep && now == last {
            unchanged + 1
        } else {
            0
        };
        last = now;
        unchanged == 3
    });
    assert!(
        has_settled,
        "the run never came to rest: {:?}",
        supervisor.descendants()
    );
    last
}

fn measure(supervisor: &Process, all: &[Process]) -> Sample {
    let mut sample = vec![
        ("processes".into(), all.len()),
        ("cgroups".into(), cgroups_of(supervisor.id).len()),
    ];
    for kind in [
        "supervisor",
        "zygote",
        "broker",
        "agent",
        "inspector",
        "courier",
        "dialer",
    ] {
        // A new worker has the zygote's name at first, and is listed before it.
        let process = all
            .iter()
            .rfind(|process| process.name.strip_prefix("cd:") == Some(kind));
        let process = if kind == "supervisor" {
            supervisor
        } else {
            process.expect(kind)
        };
        let number = |key| {
            process
                .status(key)
                .trim_end_matches("kB")
                .trim()
                .parse()
                .unwrap()
        };
        // Only root may count the descriptors of a process that holds secrets.
        sample.extend(
            process
                .descriptors()
                .map(|all| (format!("{kind}, descriptors"), all.len())),
        );
        let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", process.id))
            .unwrap()
            .lines()
            .count();
        sample.extend([
            (format!("{kind}, mounts"), mounts),
            (format!("{kind}, memory in KiB"), number("RssAnon")),
        ]);
    }
    sample
}

fn tools_launched(trial: &Trial) -> usize {
    let log = File::open(&files(&trial.scene.home.join(STATE).join("audit"))[0]).unwrap();
    let is_launch =
        |line: &String| line.contains(r#""event":"launched""#) && line.contains(r#""kind":"tool""#);
    BufReader::new(log)
        .lines()
        .map_while(Result::ok)
        .filter(is_launch)
        .count()
}
