//! Cofferdam beside a peer, in the same run. `docs/performance.md` has the figures.
//!
//! `cargo bench` runs every group, and `cargo bench -- start network` only those.

#[path = "../tests/support/mod.rs"]
mod support;

mod calls;
mod network;
mod parse;
mod start;
mod suites;

use std::process::{Command, Stdio};
use std::time::Instant;

const GROUPS: [(&str, fn()); 7] = [
    ("start", start::small),
    ("large", start::large),
    ("calls", calls::main),
    ("memory", calls::memory),
    ("network", network::main),
    ("parse", parse::main),
    ("suites", suites::main),
];

fn main() {
    drop(calls::app().enter());
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, group) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|each| each == name))
    {
        println!("\n## {name}\n");
        group();
    }
}

/// The median of each measure. They take turns, so that a busy moment falls on all alike.
fn medians<const N: usize>(rounds: usize, mut measures: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..=rounds {
        measures.iter_mut().zip(&mut samples).for_each(|(measure, samples)| samples.push(measure()));
    }
    samples.map(|mut samples| {
        // The first only warms the caches.
        samples.remove(0);
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

/// How long `command` takes, in milliseconds.
fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
    assert!(status.success(), "{command:?}: {status}");
    start.elapsed().as_secs_f64() * 1000.0
}

fn compare(what: &str, unit: &str, ours: f64, peer: &str, theirs: f64) {
    println!("{what:44} {ours:9.2} {unit:5} {peer:>10} {theirs:9.2}   ratio {:.2}", ours / theirs);
}
