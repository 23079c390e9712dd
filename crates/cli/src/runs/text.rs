//! A run's report for the terminal, and as JSON.

use serde_json::{Value, json};

use super::report::{Line, Report};
use crate::revision::Revision;

pub fn plain(report: &Report) -> String {
    let mut text: String = report
        .facts()
        .iter()
        .map(|(name, fact)| format!("{name:10} {fact}\n"))
        .collect();
    for (title, _, tally) in report
        .lists()
        .into_iter()
        .filter(|(.., tally)| !tally.lines.is_empty())
    {
        text += &format!("\n{title}\n");
        for Line {
            text: line, count, ..
        } in &tally.lines
        {
            text += &if *count > 1 {
                format!("  {line}  ({count} times)\n")
            } else {
                format!("  {line}\n")
            };
        }
        if tally.left_out > 0 {
            text += &format!(
                "  and {} more, which `cofferdam audit show` has\n",
                tally.left_out
            );
        }
    }
    if report.expected_denials > 0 {
        text += &format!(
            "\nDenials that the policy expects: {}\n",
            report.expected_denials
        );
    }
    let files = &report.files;
    text += &if files.is_known {
        format!("\nFiles: {}\n", report.file_counts())
    } else {
        "\nFiles\n".into()
    };
    text.extend(
        files
            .revisions
            .iter()
            .map(|revision| format!("  {}", revision.heading(&report.run.directory.0))),
    );
    text.extend(files.summaries.iter().map(|line| format!("  {line}\n")));
    if !files.is_known || !files.revisions.is_empty() || !files.summaries.is_empty() {
        text += &format!("  {}\n", files.note);
    }
    text
}

pub fn json(report: &Report) -> Value {
    let mut object = super::summary(report.run);
    for (_, key, tally) in report.lists() {
        object[key] = tally
            .lines
            .iter()
            .map(|line| json!({ "text": line.text, "count": line.count }))
            .collect();
    }
    let file = |revision: &Revision| json!({ "path": revision.path.to_string_lossy(), "change": revision.verb, "kind": revision.kind_word(), "warning": revision.flag });
    object["files"] = report
        .files
        .is_known
        .then(|| report.files.revisions.iter().map(file).collect::<Value>())
        .into();
    object["expected_denials"] = report.expected_denials.into();
    object
}
