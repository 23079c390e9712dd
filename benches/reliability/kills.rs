//! SIGKILL for each kind of process, at a random moment of its life.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::{Duration, Instant};

use super::checks::{Fault, SIGNALLED, control, judge};
use super::tagged::in_time;
use super::tally::Tally;
use super::trial::Trial;
use super::trial::Work::{self, Agent, Parse, Run};
use crate::support::processes::Process;

/// Each kind, and the runs that have one.
pub const KINDS: [(&str, &[Work]); 17] = [
    ("supervisor", &[Run, Agent, Parse]),
    ("keeper", &[Run, Agent, Parse]),
    ("zygote", &[Run, Agent, Parse]),
    ("broker", &[Run, Agent, Parse]),
    ("agent", &[Agent]),
    ("model", &[Agent]),
    ("reader", &[Agent]),
    ("inspector", &[Agent]),
    ("tool", &[Agent]),
    ("init", &[Run]),
    ("gateway", &[Run, Agent]),
    ("courier", &[Run, Agent]),
    ("dialer", &[Run, Agent]),
    ("parser", &[Agent, Parse]),
    ("compiler", &[Agent, Parse]),
    ("viewer", &[Parse]),
    ("helper", &[Run, Agent]),
];

const EXPLANATIONS: &[&str] = &[
    "killed",
    "has died",
    "has failed",
    "did not answer",
    "lost its network",
    "cannot ",
    "failed: ",
    "has gone",
];

const MOST_MISSES: u32 = 100;

/// Each process that has been seen, with the times at which it was seen first and last.
#[derive(Default)]
struct Sightings(Vec<(Process, Instant, Instant)>);

impl Sightings {
    /// Looks on, until the run ends or enough has been seen.
    fn gather(run: &mut Child, is_enough: impl Fn(&Self) -> bool) -> Self {
        let mut seen = Self::default();
        in_time(|| {
            let supervisor = Process::of(run.id());
            let descendants = supervisor.descendants().into_iter();
            // A process has its parent's name until it has been told what it is.
            let is_named = |each: &Process| {
                each.status("PPid")
                    .parse()
                    .is_ok_and(|parent| Process::of(parent).name != each.name)
            };
            descendants
                .filter(is_named)
                .for_each(|process| seen.note(process));
            if supervisor
                .link("exe")
                .is_ok_and(|program| program.contains("cofferdam"))
            {
                seen.note(Process {
                    name: "cd:supervisor".into(),
                    ..supervisor
                });
            }
            is_enough(&seen) || run.try_wait().unwrap().is_some()
        });
        seen
    }

    fn note(&mut self, process: Process) {
        match self
            .0
            .iter_mut()
            .find(|(known, ..)| (known.id, &known.name) == (process.id, &process.name))
        {
            Some((.., last)) => *last = Instant::now(),
            None => self.0.push((process, Instant::now(), Instant::now())),
        }
    }

    fn of(&self, kind: &str) -> Vec<(&Process, Duration)> {
        let all = self
            .0
            .iter()
            .filter(|(process, ..)| process.name.strip_prefix("cd:") == Some(kind));
        all.map(|(process, first, last)| (process, *last - *first))
            .collect()
    }
}

/// Goes through the kinds in turn, until `count` kills have landed.
pub fn run(count: usize, seed: u64, tally: &mut Tally) {
    let (mut random, mut lives, mut missed) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), 0);
    for (number, (kind, works)) in KINDS.iter().cycle().take(count).enumerate() {
        // Lives are measured again now and then, since the machine's load changes.
        if number % (5 * KINDS.len()) == 0 {
            lives = [Run, Agent, Parse]
                .map(|work| (work, observe(work, tally)))
                .into();
        }
        let work = works[random.usize(..works.len())];
        let usual = lives[&work].of(kind);
        let (which, share) = ((random.f64() * usual.len() as f64) as usize, random.f64());
        let delay = usual
            .get(which)
            .map_or(Duration::ZERO, |(_, life)| life.mul_f64(share));
        let misses = (0..MOST_MISSES).position(|misses| {
            strike(
                work,
                kind,
                which.saturating_sub(misses as usize / 4),
                delay / (misses + 1),
                tally,
            )
        });
        missed += misses.unwrap_or_default();
        tally.violations.extend(
            misses
                .is_none()
                .then(|| format!("no {kind} could be killed")),
        );
    }
    tally.figures.push(format!(
        "{count} kills with seed {seed}; {missed} more came too late, and are not counted"
    ));
}

fn observe(work: Work, tally: &mut Tally) -> Sightings {
    let trial = Trial::new(work);
    let mut run = trial.command().spawn().unwrap();
    let seen = Sightings::gather(&mut run, |_| false);
    control(&trial, run, tally);
    seen
}

/// Whether the process was still there to be killed.
fn strike(work: Work, kind: &str, which: usize, delay: Duration, tally: &mut Tally) -> bool {
    let trial = Trial::new(work);
    let mut run = trial.command().spawn().unwrap();
    let seen = Sightings::gather(&mut run, |seen| seen.of(kind).len() > which);
    let has_landed = seen.of(kind).get(which).is_some_and(|(process, _)| {
        std::thread::sleep(delay);
        trial.tag.kill(process)
    });
    if has_landed {
        // A command that loses its process 1 is killed too, and `run` exits as a shell would.
        let code = [("supervisor", SIGNALLED), ("init", 137)]
            .into_iter()
            .find(|(name, _)| *name == kind);
        let (detail, code) = (
            format!("number {which} after {delay:?}"),
            code.map(|(_, code)| code),
        );
        judge(
            &trial,
            run,
            &Fault {
                name: kind,
                detail,
                explanations: EXPLANATIONS,
                code,
            },
            tally,
        );
    } else {
        control(&trial, run, tally);
    }
    has_landed
}
