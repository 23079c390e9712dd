//! Long runs, kills, full disks, too few descriptors and many connections. `docs/design/reliability.md` has the results.
//!
//! `cargo bench --bench reliability` runs every group, and `-- kills disk` only those.

#[path = "../../tests/support/mod.rs"]
mod support;

mod checks;
mod connections;
mod descriptors;
mod disk;
mod kills;
mod restoring;
mod server_kills;
mod soak;
mod tagged;
mod tally;
mod tmpfs;
mod trial;
mod volume;

use std::process::ExitCode;
use std::time::Duration;

use crate::restoring::Restoring;
use crate::tally::Tally;

type Group = fn(&mut Tally);

const GROUPS: [(&str, Group); 10] = [
    ("soak", |tally| soak::run(setting("calls", 100_000), tally)),
    ("requests", |tally| {
        volume::requests(setting("calls", 500_000), tally)
    }),
    ("server-calls", |tally| {
        volume::server_calls(setting("calls", 400_000), tally)
    }),
    ("kills", |tally| {
        kills::run(setting("kills", 2000), seed(), tally)
    }),
    ("apply-kills", |tally| {
        restoring::run(Restoring::Apply, setting("kills", 3000), seed(), tally)
    }),
    ("undo-kills", |tally| {
        restoring::run(Restoring::Undo, setting("kills", 3000), seed(), tally)
    }),
    ("server-kills", |tally| {
        server_kills::run(setting("kills", 2000), seed(), tally)
    }),
    ("disk", |tally| {
        disk::sweep(&(0..=24).collect::<Vec<_>>(), tally)
    }),
    ("descriptors", |tally| descriptors::sweep(4, 1, tally)),
    ("connections", |tally| {
        connections::run(setting("connections", 1000), Duration::from_secs(20), tally)
    }),
];

fn main() -> ExitCode {
    // Each trial's servers listen until this process ends.
    cofferdam_confine::process_kind::raise_open_files().unwrap();
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    if let Some(unknown) = wanted
        .iter()
        .find(|word| GROUPS.iter().all(|(name, _)| name != word))
    {
        eprintln!(
            "there is no group {unknown:?}; the groups are {:?}",
            GROUPS.map(|(name, _)| name)
        );
        return ExitCode::FAILURE;
    }
    let mut violations = 0;
    for (name, group) in GROUPS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|each| each == name))
    {
        println!("\n## {name}\n");
        let mut tally = Tally::default();
        group(&mut tally);
        print!("{tally}");
        violations += tally.violations.len();
    }
    if violations == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The number in `--NAME=NUMBER`.
fn setting(name: &str, default: usize) -> usize {
    let given =
        std::env::args().find_map(|word| Some(word.strip_prefix(&format!("--{name}="))?.parse()));
    given.map_or(default, |number| number.expect("a number"))
}

fn seed() -> u64 {
    setting("seed", 1) as u64
}
