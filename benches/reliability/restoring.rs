//! SIGKILL for `changes apply` and for `undo`, at a random moment. Doing it again must finish the job.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::tally::Tally;
use crate::support::project::{LISTING, WORK, project};
use crate::support::{Finish, Scene};

/// The checksum and size of each file, but not its name, since files move. One that has a spare name
/// may be half written, and the second try removes it.
const CONTENTS: &str =
    "find . -type f -perm -400 ! -name '.cofferdam-*' -exec cksum {} + | cut -d ' ' -f 1,2";

#[derive(Clone, Copy, Debug)]
pub enum Restoring {
    Apply,
    Undo,
}

/// What a project must come to, and what it may hold on the way.
struct Expected {
    listing: String,
    contents: BTreeSet<String>,
}

fn contents(scene: &Scene) -> BTreeSet<String> {
    scene.outside(CONTENTS).lines().map(String::from).collect()
}

impl Restoring {
    /// From the same work with no sandbox.
    fn expected(self) -> Expected {
        let scene = project();
        let (before, mut all) = (scene.outside(LISTING), contents(&scene));
        scene.outside(WORK);
        all.extend(contents(&scene));
        let listing = match self {
            Self::Apply => scene.outside(LISTING),
            Self::Undo => before,
        };
        Expected {
            listing,
            contents: all,
        }
    }

    /// Does the work in `scene`, and returns the command that applies or undoes it.
    fn prepare(self, scene: &Scene) -> Command {
        match self {
            Self::Apply => {
                scene.run(&["--stage"], WORK).succeeds();
                scene.cofferdam(&["changes", "apply"])
            }
            Self::Undo => {
                scene.run(&["--checkpoint"], WORK).succeeds();
                let runs = scene.json("runs --json");
                scene.cofferdam(&["undo", runs[0]["id"].as_str().unwrap()])
            }
        }
    }

    fn usual_time(self) -> Duration {
        let scene = project();
        let (mut command, start) = (self.prepare(&scene), Instant::now());
        command.outcome().succeeds();
        start.elapsed()
    }
}

/// Goes on until `count` kills have landed.
pub fn run(restoring: Restoring, count: usize, seed: u64, tally: &mut Tally) {
    let (expected, mut usual_time) = (restoring.expected(), restoring.usual_time());
    let (mut random, mut landed) = (fastrand::Rng::with_seed(seed), 0);
    while landed < count {
        let (scene, delay) = (project(), usual_time.mul_f64(random.f64()));
        let mut command = restoring.prepare(&scene);
        let mut first = command.spawn().unwrap();
        sleep(delay);
        first.kill().unwrap();
        let has_landed = first.outcome().code == super::checks::SIGNALLED;
        landed += usize::from(has_landed);
        // So the moments follow the machine's load, and about one kill in ten comes too late.
        usual_time = usual_time.mul_f64(if has_landed { 1.01 } else { 0.91 });

        let is_whole = contents(&scene).is_subset(&expected.contents);
        let was_finished = scene.outside(LISTING) == expected.listing;
        let again = command.outcome();
        let listing = scene.outside(LISTING);
        let ending = match (has_landed, was_finished) {
            (false, _) => "it ended first",
            (true, true) => "killed when every file was in place",
            (true, false) => "killed, and finished by a second try",
        };
        tally.count(&format!("{restoring:?}"), ending);
        if !is_whole || listing != expected.listing || (again.code != 0 && !was_finished) {
            let differing = listing
                .lines()
                .filter(|line| !expected.listing.contains(line));
            tally.violations.push(format!(
                "{restoring:?} after {delay:?}: whole files: {is_whole}; unexpected: {:?}; the second try: {again:?}",
                differing.collect::<Vec<_>>()
            ));
        }
    }
}
