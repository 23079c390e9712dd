//! Showing what became of files, whether that is staged or in a checkpoint.

mod binary;
pub mod patch;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_plan::helper;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::{one_line, printable};
use cofferdam_stage::checkpoint::{Checkpoint, Difference};
use cofferdam_stage::{Change, Kind, State};
use cofferdam_supervisor::choose_layers;

use crate::Failure;

/// A larger file is named, but not compared.
const MAX_COMPARED_BYTES: u64 = 16 << 20;
/// One helper compares files until they come to this much, or are this many.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_FILES: usize = 500;

type Contents = [Vec<u8>; 2];

/// One path, before and after.
pub struct Revision<'a> {
    pub path: PathBuf,
    pub verb: &'a str,
    pub kind: Kind,
    /// The type and the permissions, before and after.
    pub modes: [Option<u32>; 2],
    /// Why the user should read it, which is then shown whole.
    pub flag: Option<&'static str>,
    /// The tree for which one line is enough.
    pub summed_under: Option<PathBuf>,
    remarks: Vec<String>,
    /// Nothing, if it is too large.
    contents: Box<dyn Fn() -> io::Result<Option<Contents>> + 'a>,
}

/// A revision's contents, or why they cannot be shown, and the hunks of their diff if they are text.
pub struct Comparison {
    pub contents: Result<Contents, String>,
    pub hunks: Option<String>,
}

impl<'a> Revision<'a> {
    pub fn staged(change: &'a Change) -> Self {
        let conflict = (change.state() == State::Conflict)
            .then_some("CONFLICT: it has changed since the run began");
        let read = || {
            Ok(
                Some(change.contents(MAX_COMPARED_BYTES + 1)?).filter(|both| {
                    both.iter()
                        .all(|bytes| bytes.len() as u64 <= MAX_COMPARED_BYTES)
                }),
            )
        };
        Self {
            path: change.path(),
            verb: change.verb(),
            kind: change.kind(),
            modes: change.modes(),
            flag: change.flag(),
            summed_under: change.summed_under().map(Into::into),
            remarks: conflict
                .into_iter()
                .chain(change.side_effects())
                .map(String::from)
                .collect(),
            contents: Box::new(read),
        }
    }

    pub fn stored(difference: &'a Difference, checkpoint: &'a Checkpoint) -> Self {
        let git = difference.git_directory();
        // The user's own config may hold a token, and only harmless settings can have been added to it.
        let is_flagged = difference.is_protected()
            && difference.verb() != "removed"
            && !(git.is_some() && difference.path.ends_with("config"));
        Self {
            path: difference.path.clone(),
            verb: difference.verb(),
            kind: difference.kind(),
            modes: difference.modes(),
            flag: is_flagged.then_some("the host may take commands from it"),
            summed_under: git.filter(|_| !is_flagged),
            remarks: difference
                .skipped()
                .map(|why| why.reason().into())
                .into_iter()
                .collect(),
            contents: Box::new(|| {
                if difference.skipped().is_some() {
                    Ok(None)
                } else {
                    checkpoint.contents(difference, MAX_COMPARED_BYTES)
                }
            }),
        }
    }

    /// A file of which nothing else is known any more.
    pub fn named(verb: &'a str, path: &Path) -> Self {
        let contents = Box::new(|| Err(io::Error::other("its content is no longer stored")));
        Self {
            path: path.into(),
            verb,
            kind: Kind::File,
            modes: [None; 2],
            flag: None,
            summed_under: None,
            remarks: Vec::new(),
            contents,
        }
    }

    pub fn name(&self, directory: &Path) -> String {
        name(&self.path, self.kind, directory)
    }

    pub fn remarks(&self) -> Vec<String> {
        let mode = match self.modes.map(|mode| Some(mode? & 0o777)) {
            _ if self.kind == Kind::Link => Some("a link".into()),
            [Some(old), Some(new)] if old != new => Some(format!("mode {old:o} to {new:o}")),
            [None, Some(new)] if self.kind == Kind::File && new & 0o111 != 0 => {
                Some("executable".into())
            }
            _ => None,
        };
        mode.into_iter()
            .chain(self.flag.map(|why| format!("WARNING: {why}")))
            .chain(self.remarks.clone())
            .collect()
    }

    pub fn heading(&self, directory: &Path) -> String {
        let remarks: String = self
            .remarks()
            .iter()
            .map(|remark| format!("  ({remark})"))
            .collect();
        format!("{:7} {}{remarks}\n", self.verb, self.name(directory))
    }

    pub fn kind_word(&self) -> &'static str {
        match self.kind {
            Kind::File => "file",
            Kind::Link => "link",
            Kind::Directory => "directory",
        }
    }
}

/// `path` as seen from `directory`, on one line.
pub fn name(path: &Path, kind: Kind, directory: &Path) -> String {
    let relative = path
        .strip_prefix(directory)
        .ok()
        .filter(|rest| !rest.as_os_str().is_empty());
    format!(
        "{}{}",
        one_line(&relative.unwrap_or(path).to_string_lossy()),
        if kind == Kind::Directory { "/" } else { "" }
    )
}

/// Takes out those for which a line is enough, and returns those lines.
pub fn sum_up(revisions: &mut Vec<Revision>, directory: &Path) -> Vec<String> {
    let mut trees = BTreeMap::<PathBuf, BTreeMap<&str, usize>>::new();
    for revision in revisions.extract_if(.., |revision| revision.summed_under.is_some()) {
        let counts = trees
            .entry(revision.summed_under.unwrap_or_default())
            .or_default();
        if revision.kind != Kind::Directory {
            *counts.entry(revision.verb).or_default() += 1;
        }
    }
    let line = |(tree, counts): (&PathBuf, &BTreeMap<&str, usize>)| {
        let counts: Vec<_> = counts
            .iter()
            .map(|(verb, count)| format!("{count} {verb}"))
            .collect();
        format!(
            "within  {}  (files: {})",
            name(tree, Kind::Directory, directory),
            counts.join(", ")
        )
    };
    trees
        .iter()
        .filter(|(_, counts)| !counts.is_empty())
        .map(line)
        .collect()
}

/// Shows `visit` each in turn. A worker wrote them, so a helper compares them.
pub fn compare(
    revisions: &[Revision],
    mut visit: impl FnMut(&Revision, Comparison) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (layers, mut rest) = (choose_layers(true)?, revisions.iter().peekable());
    while rest.peek().is_some() {
        let (mut batch, mut texts, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < BATCH_BYTES
            && batch.len() < BATCH_FILES
            && let Some(revision) = rest.next()
        {
            let contents = (revision.contents)()
                .map_err(|error| describe(&error))
                .and_then(|both| both.ok_or("too large to show, or not stored".into()));
            let text = contents
                .as_ref()
                .ok()
                .filter(|[old, new]| old != new && !old.contains(&0) && !new.contains(&0));
            texts.extend(text.map(|[old, new]| {
                (
                    old.clone().into(),
                    new.clone().into(),
                    revision.flag.is_some(),
                )
            }));
            bytes += contents.iter().flatten().map(Vec::len).sum::<usize>();
            batch.push((revision, text.is_some(), contents));
        }
        let mut hunks = match helper::ask(Question::Read {
            layers,
            input: Input::Revisions(texts),
        })? {
            Finding::Hunks(hunks) => hunks.into_iter(),
            _ => return Err(helper::wrong_answer().into()),
        };
        for (revision, is_text, contents) in batch {
            visit(
                revision,
                Comparison {
                    contents,
                    hunks: is_text.then(|| hunks.next()).flatten(),
                },
            )?;
        }
    }
    Ok(())
}

impl Comparison {
    fn has_only_crlf(&self) -> bool {
        let mut lines = self
            .contents
            .iter()
            .flatten()
            .flat_map(|text| text.split_inclusive(|byte| *byte == b'\n'));
        lines.all(|line| line.ends_with(b"\r\n") || !line.ends_with(b"\n"))
    }

    /// The hunks for a person to read, or a line that says why there are none.
    pub fn readable(&self) -> String {
        match (&self.contents, &self.hunks) {
            (Err(why), _) => format!("({why})\n"),
            // Where both have them on every line, carriage returns are no part of the change.
            (Ok(_), Some(hunks)) if self.has_only_crlf() => {
                printable(&hunks.replace("\r\n", "\n")).into()
            }
            (Ok(_), Some(hunks)) => printable(hunks).into(),
            (Ok([old, new]), None) if old != new => {
                format!("(binary: {} bytes, and then {})\n", old.len(), new.len())
            }
            (Ok(_), None) => String::new(),
        }
    }
}
