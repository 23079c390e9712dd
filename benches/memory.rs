//! A sandbox's own memory while its command sleeps.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::row::row;
use crate::support::Background;
use crate::support::processes::Process;
use crate::{peers, start};

pub const SLEEP: [&str; 2] = ["sleep", "2"];

pub fn main() {
    let scene = start::project();
    let ours = |flags: &[&str]| scene.cofferdam(&[&["run"], flags, &["--"], &SLEEP].concat());
    row("Own memory under `run -- sleep`", own(ours(&[])), "MiB").print();
    row(
        "The same, with a network rule",
        own(ours(&["--net=example.test"])),
        "MiB",
    )
    .print();
    let each = total(
        (0..10)
            .map(|_| Background(ours(&[]).spawn().unwrap()))
            .collect(),
    ) / 10.0;
    row(
        "Each of ten such runs at once, with no network",
        each,
        "MiB",
    )
    .print();
    let bubblewrap = ("bubblewrap", peers::bubblewrap(&scene, &SLEEP));
    for (name, peer) in [bubblewrap]
        .into_iter()
        .chain(peers::installed(&scene, &SLEEP))
    {
        row(format!("{name}, for comparison"), own(peer), "MiB").print();
    }
}

/// The MiB of every process that `command` starts, but for `sleep` itself.
pub fn own(mut command: Command) -> f64 {
    total(vec![Background(command.spawn().unwrap())])
}

fn total(runs: Vec<Background>) -> f64 {
    let tops: Vec<Process> = runs.iter().map(|run| Process::of(run.0.id())).collect();
    tops.iter().for_each(|top| _ = top.wait_for("sleep"));
    sleep(Duration::from_millis(300));
    let all = tops
        .iter()
        .flat_map(Process::descendants)
        .chain(tops.clone());
    let total = all
        .filter(|process| process.name != "sleep")
        .map(|process| share(&process))
        .sum();
    runs.into_iter()
        .for_each(|mut run| assert!(run.0.wait().unwrap().success()));
    total
}

/// Its PSS in MiB. Only root may ask that of the broker, so others count all of its resident pages.
pub fn share(process: &Process) -> f64 {
    let summary =
        std::fs::read_to_string(format!("/proc/{}/smaps_rollup", process.id)).unwrap_or_default();
    let share = summary.lines().find_map(|line| line.strip_prefix("Pss:"));
    mebibytes(share.unwrap_or(&process.status("VmRSS")))
}

/// Reads a size from `/proc`. A process that has gone has none.
pub fn mebibytes(size: &str) -> f64 {
    size.trim_end_matches("kB").trim().parse().unwrap_or(0.0) / 1024.0
}
