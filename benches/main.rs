//! Cofferdam beside its baselines and peers, in the same run. `docs/reference/performance.md` has the figures.
//!
//! `cargo bench --bench peers` prints the table. Words after `--` choose groups instead.

#[path = "../tests/support/mod.rs"]
mod support;

mod agent;
mod calls;
mod cluster;
mod containers;
mod growth;
mod machine;
mod memory;
mod network;
mod parse;
mod peers;
mod row;
mod scripts;
mod serve;
mod start;
mod suites;

use std::process::{Command, Stdio};
use std::time::Instant;

const TABLE: [(&str, fn()); 6] = [
    ("start", start::small),
    ("calls", calls::main),
    ("network", network::main),
    ("suites", suites::main),
    ("memory", memory::main),
    ("growth", growth::main),
];

const OTHERS: [(&str, fn()); 9] = [
    ("scripts", scripts::main),
    ("large", start::large),
    ("checkpoint", start::checkpoint),
    ("parse", parse::main),
    ("vm", machine::main),
    ("serve", serve::start),
    ("idle", serve::idle),
    ("cycles", serve::cycles),
    ("cluster", cluster::main),
];

fn main() {
    drop(agent::app().enter());
    let words = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'));
    let find = |word: String| {
        let group = TABLE
            .into_iter()
            .chain(OTHERS)
            .find(|(name, _)| *name == word);
        group.unwrap_or_else(|| panic!("there is no group {word:?}"))
    };
    let chosen: Vec<_> = words.map(find).collect();
    row::heading();
    for (_, group) in if chosen.is_empty() {
        &TABLE[..]
    } else {
        &chosen
    } {
        group();
    }
}

/// The median of each measure. They take turns, so that a busy moment falls on all alike.
fn medians<const N: usize>(rounds: usize, mut measures: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..=rounds {
        measures
            .iter_mut()
            .zip(&mut samples)
            .for_each(|(measure, samples)| samples.push(measure()));
    }
    // The first only warms the caches.
    samples.map(|samples| percentile(50, samples[1..].into()))
}

fn percentile(which: usize, mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * which / 100]
}

fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

/// How long `command` takes, in milliseconds.
fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let status = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert!(status.success(), "{command:?}: {status}");
    milliseconds(start)
}
