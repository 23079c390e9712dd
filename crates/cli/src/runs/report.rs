//! What one run did, gathered from its record, its audit log and its changes.

use std::collections::HashMap;

use cofferdam_audit::Record;
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_state::runs::RunRecord;

use super::{local_time, span};
use crate::audit;
use crate::revision::Revision;

/// Beyond this many different lines in one list, the rest are only counted.
const MAX_LINES: usize = 2000;

pub struct Report<'a> {
    pub run: &'a RunRecord,
    pub hosts: Tally,
    pub denials: Tally,
    pub expected_denials: usize,
    pub reviews: Tally,
    pub widenings: Tally,
    pub warnings: Tally,
    /// Each different event, when it first happened.
    pub timeline: Tally,
    pub files: Files<'a>,
}

pub struct Files<'a> {
    pub revisions: Vec<Revision<'a>>,
    /// One line for each git directory and generated tree.
    pub summaries: Vec<String>,
    /// What the user can do about them.
    pub note: String,
    pub is_known: bool,
}

/// Lines in the order of their first appearance.
#[derive(Default)]
pub struct Tally {
    pub lines: Vec<Line>,
    /// How many more there were.
    pub left_out: usize,
    positions: HashMap<(String, String), usize>,
}

pub struct Line {
    pub event: String,
    pub text: String,
    /// In milliseconds since the run began.
    pub first: u64,
    pub count: usize,
}

impl Tally {
    fn add(&mut self, event: &str, text: &str, first: u64) {
        let key = (
            event.to_owned(),
            one_line(&shortened(text, 1000)).into_owned(),
        );
        match self.positions.get(&key) {
            Some(position) => self.lines[*position].count += 1,
            None if self.lines.len() == MAX_LINES => self.left_out += 1,
            None => {
                self.lines.push(Line {
                    event: key.0.clone(),
                    text: key.1.clone(),
                    first,
                    count: 1,
                });
                self.positions.insert(key, self.lines.len() - 1);
            }
        }
    }
}

impl<'a> Report<'a> {
    pub fn read(run: &'a RunRecord, files: Files<'a>) -> Self {
        let mut report = Self {
            run,
            hosts: Tally::default(),
            denials: Tally::default(),
            expected_denials: 0,
            reviews: Tally::default(),
            widenings: Tally::default(),
            warnings: Tally::default(),
            timeline: Tally::default(),
            files,
        };
        let read = |record| {
            report.add(&record);
            Ok(())
        };
        if let Some(Err(why)) = run
            .audit
            .as_ref()
            .map(|log| audit::read(&log.0, Some(&run.id), read))
        {
            report
                .warnings
                .add("warned", &format!("this report may lack events: {why}"), 0);
        }
        report
    }

    fn add(&mut self, record: &Record) {
        let (event, time) = (
            record.text("event"),
            record.fields["time"]
                .as_u64()
                .unwrap_or_default()
                .saturating_sub(self.run.began),
        );
        let what = audit::describe(record).replace("\n  ", "; ");
        let text = match record.text("role") {
            "" | "main" => what,
            role => format!("{what} (role {role})"),
        };
        match event {
            "launched" | "marked" => return,
            "allowed" => host_of(record.text("action"))
                .into_iter()
                .for_each(|host| self.hosts.add(event, host, time)),
            "denied" if record.fields["expected"] == true => return self.expected_denials += 1,
            "denied" => self.denials.add(event, &text, time),
            "reviewed" => self.reviews.add(event, &text, time),
            "widened" => self.widenings.add(event, &text, time),
            "warned" | "reached" | "expelled" => self.warnings.add(event, &text, time),
            _ => {}
        }
        self.timeline.add(event, &text, time);
    }

    /// The facts that come first, each with its name.
    pub fn facts(&self) -> [(&'static str, String); 5] {
        let run = self.run;
        let status = match &run.outcome {
            Some(outcome) => format!("{outcome}, after {}", span(run)),
            None if run.is_live => format!("running for {}", span(run)),
            None => "killed, or the machine stopped".into(),
        };
        let facts = [
            ("run", run.id.clone()),
            ("command", run.command.clone()),
            ("directory", run.directory.0.display().to_string()),
            ("began", local_time(run.began)),
            ("status", status),
        ];
        facts.map(|(name, text)| (name, one_line(&text).into()))
    }

    /// The lists that follow, each with its title and its key in JSON.
    pub fn lists(&self) -> [(&'static str, &'static str, &Tally); 5] {
        [
            ("Hosts reached", "hosts", &self.hosts),
            ("Denials", "denials", &self.denials),
            ("Allowed meanwhile", "widenings", &self.widenings),
            ("Reviews", "reviews", &self.reviews),
            ("Warnings", "warnings", &self.warnings),
        ]
    }

    /// Such as `2 added, 1 removed`.
    pub fn file_counts(&self) -> String {
        let files = || {
            self.files
                .revisions
                .iter()
                .filter(|revision| revision.kind != cofferdam_stage::Kind::Directory)
        };
        ["added", "changed", "removed"]
            .map(|verb| {
                format!(
                    "{} {verb}",
                    files().filter(|file| file.verb == verb).count()
                )
            })
            .join(", ")
    }
}

/// From `connect to HOST:PORT` or `METHOD URL`, without a port that is the usual one.
fn host_of(action: &str) -> Option<&str> {
    let in_url = || {
        let (_, url) = action
            .split_once(' ')
            .filter(|(method, _)| method.bytes().all(|byte| byte.is_ascii_uppercase()))?;
        url.split_once("://")?.1.split('/').next()
    };
    let host = action.strip_prefix("connect to ").or_else(in_url)?;
    Some(
        host.strip_suffix(":443")
            .or(host.strip_suffix(":80"))
            .unwrap_or(host),
    )
}
