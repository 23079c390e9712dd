//! Runs, the user's edits, applies, undos and kills in a seeded order. Every version of a file is a
//! text of its own, so the test can tell where each has gone without asking Cofferdam.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::{Finish, Scene};

const PATHS: [&str; 6] = ["a", "b", "c", "d/a", "d/b", "d/e/a"];
const STEPS: usize = 25;

struct World {
    scene: Scene,
    random: fastrand::Rng,
    versions: usize,
    history: Vec<String>,
}

impl World {
    fn path(&mut self) -> &'static str {
        PATHS[self.random.usize(..PATHS.len())]
    }

    /// A command that writes a new version, and that version.
    fn write(&mut self) -> (String, String) {
        self.versions += 1;
        let (path, text) = (self.path(), format!("version-{}", self.versions));
        (
            format!("mkdir -p $(dirname {path}) && rm -rf {path} && echo {text} > {path}"),
            text,
        )
    }

    fn work(&mut self) -> String {
        let mut step = || match self.random.u8(..8) {
            0 => format!("rm -rf {}", self.path()),
            1 => format!("mv -T {} {}", self.path(), self.path()),
            2 => [
                "rm -rf d",
                "rm -rf d; echo file > d",
                "rm -rf d; ln -s ../private d",
            ][self.random.usize(..3)]
            .into(),
            3 => "[ -d d ] && [ ! -L d ] || rm -f d".into(),
            _ => self.write().0,
        };
        [step(), step(), step(), "true".into()].join("; ")
    }

    fn present(&self) -> BTreeSet<String> {
        let found = self
            .scene
            .outside("find . -type f ! -name '.cofferdam-*' -exec grep -h version- {} + ; true");
        found.lines().map(String::from).collect()
    }

    /// Runs a command, and one time in four kills it at some moment. Returns whether it ran to its end.
    fn perhaps_killed(&mut self, arguments: &[&str]) -> bool {
        let mut child = self.scene.cofferdam(arguments).spawn().unwrap();
        if self.random.u8(..4) == 0 {
            std::thread::sleep(Duration::from_millis(self.random.u64(..90)));
            child.kill().unwrap();
        }
        let outcome = child.outcome().never_shows("panicked");
        self.history.push(format!("{arguments:?} -> {outcome:?}"));
        outcome.code >= 0
    }

    fn newest(&self) -> Option<String> {
        Some(self.scene.json("runs --json")[0]["id"].as_str()?.into())
    }

    /// Whatever the last command has taken from the project, undoing it brings back.
    fn assert_recoverable(&mut self, before: &BTreeSet<String>) {
        if before.is_subset(&self.present()) {
            return;
        }
        let undo = |scene: &Scene, id: Option<String>| {
            scene.types(&format!("undo {} --overwrite", id.unwrap()))
        };
        let (after, back) = (self.present(), undo(&self.scene, self.newest()));
        assert!(
            before.is_subset(&self.present()),
            "{before:?} became {:?}: {back:?}\n{:#?}",
            self.present(),
            self.history
        );
        let forth = undo(&self.scene, self.newest());
        assert_eq!(self.present(), after, "{forth:?}\n{:#?}", self.history);
    }

    fn step(&mut self) {
        let before = self.present();
        match self.random.u8(..10) {
            0..2 => {
                let (script, _) = self.write();
                self.scene
                    .outside(&format!("[ -d d ] && [ ! -L d ] || rm -f d; {script}"));
                return self.history.push(script);
            }
            2..4 => {
                let work = self.work();
                self.perhaps_killed(&["run", "--checkpoint", "--", "sh", "-c", &work]);
            }
            4 => {
                let work = self.work();
                self.perhaps_killed(&["run", "--stage", "--continue", "--", "sh", "-c", &work]);
                assert_eq!(self.present(), before, "{:#?}", self.history);
            }
            5..7 => _ = self.perhaps_killed(&["changes", "apply"]),
            _ => self.undo_after_an_edit(),
        }
        self.assert_recoverable(&before);
    }

    fn undo_after_an_edit(&mut self) {
        let runs = self.scene.json("runs --json");
        let Some(run) = self.random.choice(runs.as_array().unwrap()) else {
            return;
        };
        self.versions += 1;
        let (path, text) = (
            format!("later-{}", self.versions),
            format!("version-{}", self.versions),
        );
        // A file's time lags the clock a little.
        std::thread::sleep(Duration::from_millis(15));
        let edited = self.path();
        self.scene.outside(&format!("echo {text} > {path}; [ ! -L d ] && [ -f {edited} ] && echo {text}-edit >> {edited}; true"));
        let mine: BTreeSet<_> = self
            .present()
            .into_iter()
            .filter(|version| version.starts_with(&text))
            .collect();
        self.perhaps_killed(&["undo", run["id"].as_str().unwrap()]);
        assert!(
            mine.is_subset(&self.present()),
            "{mine:?} was overwritten\n{:#?}",
            self.history
        );
    }
}

#[test]
fn no_order_of_runs_edits_applies_undos_and_kills_loses_content() {
    let seeds = std::env::var("COFFERDAM_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World {
            scene: Scene::new(),
            random: fastrand::Rng::with_seed(seed),
            versions: 0,
            history: vec![format!("seed {seed}")],
        };
        (0..STEPS).for_each(|_| world.step());
        assert_eq!(
            world.scene.outside("ls ../private"),
            "canary.txt\n",
            "{:#?}",
            world.history
        );
    }
}
