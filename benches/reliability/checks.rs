//! What must hold after a run, whatever befell it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;

use serde_json::Value;

use super::tagged::{cgroups_of, in_time};
use super::tally::Tally;
use super::trial::{PROJECT, STATE, Trial, WRITTEN, Work, acknowledgement, content};
use crate::support::{CANARY, Finish, KEY, Outcome};

/// The ending of a run that did all of its work.
pub const COMPLETE: &str = "complete";

/// What `Outcome` has for a process that a signal ended.
pub const SIGNALLED: i32 = -1;

pub struct Fault<'a> {
    /// Trials with the same name are counted together.
    pub name: &'a str,
    /// What it takes to repeat this one.
    pub detail: String,
    /// A run that is not complete must say one of these.
    pub explanations: &'a [&'a str],
    /// The exit code that says it all, if there is one.
    pub code: Option<i32>,
}

struct Inquest<'a> {
    trial: &'a Trial,
    outcome: Outcome,
    /// All that the user and the model were told.
    said: String,
    found: Vec<String>,
}

/// Waits for `run`, and checks everything. Returns how it ended.
pub fn judge(trial: &Trial, mut run: Child, fault: &Fault, tally: &mut Tally) -> String {
    let mut found = Vec::new();
    if !in_time(|| run.try_wait().unwrap().is_some()) {
        found.push(format!("it hangs, with {:?}", trial.tag.processes()));
    } else if !in_time(|| trial.tag.processes().is_empty()) {
        found.push(format!("it left {:?}", trial.tag.processes()));
    }
    trial
        .tag
        .processes()
        .iter()
        .for_each(|process| _ = trial.tag.kill(process));
    for cgroup in cgroups_of(run.id()) {
        in_time(|| fs::remove_dir(&cgroup).is_ok() || !cgroup.exists());
        found.push(format!("it left the cgroup {}", cgroup.display()));
    }
    let outcome = run.outcome();
    let said = [
        trial.results().join("\n"),
        outcome.out.clone(),
        outcome.err.clone(),
    ]
    .join("\n");
    let mut inquest = Inquest {
        trial,
        outcome,
        said,
        found,
    };

    let ending = inquest.ending(fault);
    let written = inquest.written();
    inquest.audit(&written, &ending);
    inquest.litter();
    tally.count(fault.name, &ending);
    let Inquest {
        found,
        outcome,
        said,
        ..
    } = inquest;
    if !found.is_empty() {
        let (Fault { name, detail, .. }, work) = (fault, trial.work);
        let found = found.join("; ");
        eprintln!("{name}, {work:?}, {detail}: {found}");
        tally.violations.push(format!(
            "{name}, {work:?}, {detail}: {found}\n  exit {}: {said:?}",
            outcome.code
        ));
    }
    ending
}

/// A run that meets no fault, and so must do all of its work.
pub fn control(trial: &Trial, run: Child, tally: &mut Tally) {
    let fault = Fault {
        name: "control",
        detail: "no fault".into(),
        explanations: &[],
        code: None,
    };
    judge(trial, run, &fault, tally);
}

impl Inquest<'_> {
    fn ending(&mut self, fault: &Fault) -> String {
        let (code, said) = (self.outcome.code, &self.said);
        // A part's panic goes unseen, but for its exit code.
        let shown = ["panicked", "code 101", CANARY, KEY]
            .into_iter()
            .filter(|text| said.contains(text));
        self.found
            .extend(shown.map(|text| format!("it showed {text:?}")));
        if self.trial.is_done(said) && code == 0 {
            return COMPLETE.into();
        }
        // Only an agent can carry on after an error.
        if (code == 0 && self.trial.work != Work::Agent)
            || (code == SIGNALLED && fault.code != Some(code))
        {
            self.found.push("its exit code is wrong".into());
        }
        match said
            .lines()
            .find(|line| fault.explanations.iter().any(|text| line.contains(text)))
        {
            _ if fault.code == Some(code) => "the exit status of SIGKILL".into(),
            Some(line) => line.into(),
            None => {
                self.found.push("it did not say why it failed".into());
                "unexplained".into()
            }
        }
    }

    /// Checks that no acknowledged file is lost, and returns the names of those that were begun.
    fn written(&mut self) -> Vec<String> {
        let trial = self.trial;
        let read = |name: &str| fs::read_to_string(trial.reach(name)).ok();
        let changed = PROJECT
            .iter()
            .filter(|(name, text)| read(name).as_deref() != Some(text));
        self.found
            .extend(changed.map(|(name, _)| format!("it changed {name}")));
        let acknowledged = WRITTEN.map(|(name, _)| name).into_iter();
        let acknowledged = acknowledged.filter(|name| self.said.contains(&acknowledgement(name)));
        if !trial.is_staged {
            let lost = acknowledged.filter(|name| read(name) != Some(content(name)));
            self.found
                .extend(lost.map(|name| format!("it lost {name}")));
            return WRITTEN
                .iter()
                .filter(|(name, _)| read(name).is_some())
                .map(|(name, _)| name.to_string())
                .collect();
        }
        let (list, diff) = (
            trial.cofferdam(&["changes", "list"]),
            trial.cofferdam(&["changes", "diff"]),
        );
        let listed: Vec<String> = list
            .out
            .lines()
            .map(|line| line.trim_start_matches("added").trim().into())
            .collect();
        let is_kept = |name: &&str| {
            listed.iter().any(|each| each == name)
                && diff.out.contains(&format!("\n+{}", content(name)))
        };
        let lost = acknowledged.filter(|name| !is_kept(name));
        self.found
            .extend(lost.map(|name| format!("it lost {name}")));
        if list.code != 0
            || listed
                .iter()
                .any(|each| WRITTEN.iter().all(|(name, _)| name != each))
        {
            self.found.push(format!("the stage is wrong: {list:?}"));
        }
        listed
    }

    fn audit(&mut self, written: &[String], ending: &str) {
        let trial = self.trial;
        let logs = files(&trial.reach(format!("../{STATE}/audit")));
        let log: String = logs
            .iter()
            .map(|log| fs::read_to_string(log).unwrap())
            .collect();
        let records: Vec<Value> = log
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        let count = |event: &str, key: &str, text: &str| {
            let holds = |record: &&Value| {
                record[key]
                    .as_str()
                    .is_some_and(|value| value.contains(text))
            };
            records
                .iter()
                .filter(|record| record["event"] == event)
                .filter(holds)
                .count()
        };

        let requests = [&trial.model, &trial.site].into_iter().flat_map(|server| {
            server.lines().into_iter().map(|line| {
                (
                    "allowed",
                    "action",
                    line.replace(' ', &format!(" {}", server.url())),
                )
            })
        });
        let writes = WRITTEN
            .iter()
            .filter(|(name, _)| written.iter().any(|each| each == name));
        let actions: Vec<_> = match trial.work {
            Work::Agent => requests
                .chain(writes.map(|(_, tool)| ("allowed", "action", format!("call {tool}"))))
                .collect(),
            _ => requests
                .chain(writes.take(1).map(|_| ("launched", "role", "main".into())))
                .collect(),
        };
        for action @ (event, key, text) in &actions {
            if count(event, key, text) < actions.iter().filter(|other| *other == action).count() {
                self.found.push(format!("the log lacks {event} {text}"));
            }
        }

        if log.is_empty() && ending != COMPLETE {
            return;
        }
        let verified = trial.cofferdam(&["audit", "verify"]);
        // It names the first fault, so the lines before a last one that was cut are sound.
        let cut = format!(
            ":{}: this is not an audit record, or it was cut",
            log.lines().count()
        );
        let is_only_short = verified.err.contains("has no last record")
            || (verified.err.contains(&cut) && !log.ends_with('\n'));
        if verified.code != 0 && (!is_only_short || self.outcome.code == 0) {
            self.found
                .push(format!("the log does not verify: {}", verified.err));
        }
    }

    fn litter(&mut self) {
        let (trial, home) = (self.trial, self.trial.reach(".."));
        let stages = trial.cofferdam(&["changes", "list", "--all"]).out;
        let stages: Vec<String> = stages
            .lines()
            .map(|line| format!("{STATE}/stages/{}/", &line[..8]))
            .collect();
        // A killed supervisor may have named a run's last record, and not yet put it in its place.
        let is_whole_record = |path: &str| {
            let bytes = fs::read(home.join(path)).unwrap_or_default();
            self.outcome.code == SIGNALLED && serde_json::from_slice::<Value>(&bytes).is_ok()
        };
        let is_meant = |path: &str| {
            let is = |directory: &str, ending: &str| {
                path.starts_with(directory) && path.ends_with(ending)
            };
            let in_project = |(name, _): &(&str, &str)| path.strip_prefix("project/") == Some(name);
            ["policy.toml", "tiny.wasm", "private/canary.txt"].contains(&path)
                || PROJECT.iter().any(in_project)
                || (!trial.is_staged && WRITTEN.iter().any(in_project))
                || stages.iter().any(|stage| path.starts_with(stage))
                || is(&format!("{STATE}/audit/"), ".jsonl")
                || [".untrusted", ".private"]
                    .iter()
                    .any(|half| is(&format!("{STATE}/marks/"), half))
                || is(&format!("{STATE}/provenance-1/"), "")
                || is(&format!("{STATE}/runs/"), ".json")
                || (is(&format!("{STATE}/runs/."), "") && is_whole_record(path))
                || is(&format!("{STATE}/checkpoints-1/"), "")
                || is(".cache/cofferdam/parsers/", ".code")
        };
        let all = files(&home);
        let names = all
            .iter()
            .map(|path| path.strip_prefix(&home).unwrap().to_string_lossy());
        self.found.extend(
            names
                .filter(|name| !is_meant(name))
                .map(|name| format!("it left {name}")),
        );
    }
}

/// All that is beneath `directory`, but for directories.
pub fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let beneath = |entry: fs::DirEntry| match entry.file_type().unwrap().is_dir() {
        true => files(&entry.path()),
        false => vec![entry.path()],
    };
    entries.flat_map(beneath).collect()
}
