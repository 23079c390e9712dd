//! Each place that Cofferdam writes, on a disk with little or nothing left.

use std::fs;

use super::checks::{Fault, control, files, judge};
use super::tally::Tally;
use super::tmpfs::Room;
use super::trial::Work::{self, Agent, Parse, Run};
use super::trial::{PROJECT, STATE, Trial};

const FULL: &str = "No space left on device";

/// The name of each place, its directory, a run that writes there, and whether that is staged.
const PLACES: [(&str, &str, Work, bool); 8] = [
    ("state", STATE, Run, true),
    ("state", STATE, Agent, false),
    ("state", STATE, Parse, false),
    ("stage", ".local/state/cofferdam/stages", Run, true),
    ("stage", ".local/state/cofferdam/stages", Agent, true),
    ("cache", ".cache/cofferdam", Parse, false),
    ("project", "project", Run, false),
    ("project", "project", Agent, false),
];

/// Leaves each of `levels` pages, and then as many inodes. The control has the whole disk.
pub fn sweep(levels: &[u64], tally: &mut Tally) {
    let rooms = || {
        levels
            .iter()
            .flat_map(|level| [Room::Pages(*level), Room::Inodes(*level)])
    };
    for (name, place, work, is_staged) in PLACES {
        let new = || Trial {
            is_staged,
            ..Trial::with_disk(work, Some(place))
        };
        let trial = new();
        control(&trial, trial.command().spawn().unwrap(), tally);
        for room in rooms() {
            let trial = new();
            trial.disk.as_ref().unwrap().fill(room);
            // A cache is a convenience, so a full one is no reason to fail.
            let explanations: &[&str] = if name == "cache" {
                &[]
            } else {
                &[FULL, "is full"]
            };
            let fault = Fault {
                name,
                detail: format!("{room:?}"),
                explanations,
                code: None,
            };
            judge(&trial, trial.command().spawn().unwrap(), &fault, tally);
        }
    }
    for room in rooms() {
        match apply(room) {
            Ok(ending) => tally.count("apply", ending),
            Err(why) => tally.violations.push(format!("apply, {room:?}: {why}")),
        }
    }
}

/// Each file must be the old or the new, and applying again with room must finish the job.
fn apply(room: Room) -> Result<&'static str, String> {
    let trial = Trial::with_disk(Run, Some("project"));
    let (disk, text) = (trial.disk.as_ref().unwrap(), |word: &str| {
        Some(format!("{word}\n").repeat(3000))
    });
    let changes = [
        ("edited", text("old"), text("new")),
        ("made/added", None, text("new")),
        ("from", text("old"), None),
        ("to", None, text("old")),
    ];
    changes
        .iter()
        .for_each(|(name, old, _)| old.iter().for_each(|old| trial.write(name, old)));
    let script = "mkdir made; yes new | head -3000 | tee edited > made/added; mv from to";
    trial
        .cofferdam(&["run", "--stage", "--", "sh", "-c", script])
        .succeeds();
    let read = |name: &str| fs::read_to_string(trial.reach(name)).ok();
    let has_no_stray = || {
        files(&trial.reach("")).len()
            == PROJECT.len() + changes.iter().filter_map(|(name, ..)| read(name)).count()
    };

    disk.fill(room);
    let first = trial.cofferdam(&["changes", "apply"]);
    let is_whole = changes
        .iter()
        .all(|(name, old, new)| [old, new].contains(&&read(name)));
    if !is_whole || !has_no_stray() || read("from").or(read("to")).is_none() {
        return Err(format!(
            "it left {:?} after {first:?}",
            files(&trial.reach(""))
        ));
    }
    if first.code != 0 && !(first.code == 1 && first.err.contains(FULL)) {
        return Err(format!("it did not say why it failed: {first:?}"));
    }
    disk.make_room();
    let second = (first.code != 0).then(|| trial.cofferdam(&["changes", "apply"]));
    match changes.iter().all(|(name, _, new)| read(name) == *new) && has_no_stray() {
        true => Ok(second.map_or(
            "complete",
            |_| "refused for want of space, and then complete",
        )),
        false => Err(format!("a change was lost: {first:?}, {second:?}")),
    }
}
