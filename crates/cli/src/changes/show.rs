//! Showing staged changes, as a list or as a diff.

use std::path::Path;

use cofferdam_plan::helper;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::text::{one_line, printable};
use cofferdam_stage::git_settings::GitSettings;
use cofferdam_stage::{Change, Kind, State};
use serde_json::json;

use crate::changes::git_settings;
use crate::json::escape_controls;
use crate::{Exit, Failure, cannot, print};

/// A larger file is named, but not compared.
const MAX_COMPARED_BYTES: u64 = 16 << 20;

pub fn name(change: &Change, directory: &Path) -> String {
    let path = change.path();
    let slash = if change.kind() == Kind::Directory {
        "/"
    } else {
        ""
    };
    format!(
        "{}{slash}",
        one_line(
            &path
                .strip_prefix(directory)
                .unwrap_or(&path)
                .to_string_lossy()
        )
    )
}

fn remarks(change: &Change) -> Vec<String> {
    let mode = match change.modes() {
        (Some(old), Some(new)) if old != new => Some(format!("mode {old:o} to {new:o}")),
        (None, Some(new)) if change.kind() == Kind::File && new & 0o111 != 0 => {
            Some("executable".into())
        }
        _ => None,
    };
    let link = (change.kind() == Kind::Link).then(|| "a link".into());
    let conflict = (change.state() == State::Conflict)
        .then(|| "CONFLICT: it has changed since the run began".into());
    let effects = change.side_effects().into_iter().map(String::from);
    [
        link,
        mode,
        change.flag().map(|why| format!("WARNING: {why}")),
        conflict,
    ]
    .into_iter()
    .flatten()
    .chain(effects)
    .collect()
}

fn heading(change: &Change, directory: &Path) -> String {
    let remarks: String = remarks(change)
        .iter()
        .map(|remark| format!("  ({remark})"))
        .collect();
    format!("{:7} {}{remarks}\n", change.verb(), name(change, directory))
}

pub fn list(changes: &[Change], settings: &[GitSettings], directory: &Path, as_json: bool) -> Exit {
    let describe = |change: &Change| {
        json!({
            "path": change.path().to_string_lossy(),
            "change": change.verb(),
            "kind": match change.kind() { Kind::File => "file", Kind::Link => "link", Kind::Directory => "directory" },
            "warning": change.flag(),
            "conflict": change.state() == State::Conflict,
        })
    };
    match as_json {
        true => print(
            escape_controls(
                &json!(
                    changes
                        .iter()
                        .map(describe)
                        .chain(settings.iter().map(git_settings::to_json))
                        .collect::<Vec<_>>()
                )
                .to_string(),
            ) + "\n",
        ),
        false => print(
            changes
                .iter()
                .map(|change| heading(change, directory))
                .chain(
                    settings
                        .iter()
                        .map(|settings| git_settings::heading(settings, directory)),
                )
                .collect::<String>(),
        ),
    }
}

pub fn diff(change: &Change, directory: &Path, layers: Layers) -> Result<String, Failure> {
    let name = name(change, directory);
    let [old, new] = change
        .contents(MAX_COMPARED_BYTES + 1)
        .map_err(cannot(format_args!("read {name}")))?;
    let every_line = |sign: char, bytes: &[u8]| -> String {
        let text = String::from_utf8_lossy(bytes);
        let lines = text
            .split_terminator('\n')
            .map(|line| format!("{sign}{line}\n"));
        let unfinished = (!text.ends_with('\n')).then(|| "\\ No newline at end of file\n".into());
        lines.chain(unfinished).collect()
    };
    // Where both have them on every line, carriage returns are no part of the change.
    let hides_returns = has_only_crlf(&old) && has_only_crlf(&new);
    let count = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .split_terminator('\n')
            .count()
    };
    let hunks = if old.len().max(new.len()) as u64 > MAX_COMPARED_BYTES {
        "(too large to show)\n".into()
    } else if old == new {
        return Ok(heading(change, directory));
    } else if old.contains(&0) || new.contains(&0) {
        format!("(binary: {} bytes, and then {})\n", old.len(), new.len())
    } else if old.is_empty() {
        format!("@@ -0,0 +1,{} @@\n{}", count(&new), every_line('+', &new))
    } else if new.is_empty() {
        format!("@@ -1,{} +0,0 @@\n{}", count(&old), every_line('-', &old))
    } else {
        match helper::ask(Question::Read {
            layers,
            input: Input::Revision {
                old: old.into(),
                new: new.into(),
            },
        }) {
            Ok(Finding::Hunks(hunks)) => hunks,
            other => {
                return Err(other
                    .err()
                    .unwrap_or_else(helper::wrong_answer)
                    .to_string()
                    .into());
            }
        }
    };
    let hunks = if hides_returns {
        hunks.replace("\r\n", "\n")
    } else {
        hunks
    };
    let name = name.trim_start_matches('/');
    Ok(format!(
        "{}--- a/{name}\n+++ b/{name}\n{}",
        heading(change, directory),
        printable(&hunks)
    ))
}

fn has_only_crlf(text: &[u8]) -> bool {
    let mut lines = text.split_inclusive(|byte| *byte == b'\n');
    text.contains(&b'\n') && lines.all(|line| line.ends_with(b"\r\n") || !line.ends_with(b"\n"))
}
