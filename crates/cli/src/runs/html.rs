//! A run's report as one page. It has no script, and may load nothing.

use std::fmt::Write;
use std::path::Path;

use cofferdam_protocol::text::shortened;
use cofferdam_stage::Kind;

use super::report::{Line, Report, Tally};
use crate::Failure;
use crate::revision::{self, Revision};

/// Of one file's diff, unless the host would run that file.
const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 2000;
/// Once the page is this long, further files are only named.
const MAX_PAGE_BYTES: usize = 32 << 20;
/// With no more files than this, the diffs start open.
const MAX_OPEN: usize = 12;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn page(report: &Report) -> Result<String, Failure> {
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>Cofferdam run {}</title>\n<style>\n{}</style></head><body>\n<h1>What the run did</h1>\n<dl>",
        escaped(&report.run.id),
        include_str!("page.css")
    );
    for (name, fact) in report.facts() {
        write!(page, "<dt>{name}</dt><dd>{}</dd>", escaped(&fact))?;
    }
    page += "</dl>\n<div class=\"lists\">";
    for (title, key, tally) in report
        .lists()
        .into_iter()
        .filter(|(.., tally)| !tally.lines.is_empty())
    {
        let items: String = tally
            .lines
            .iter()
            .map(|line| format!("<li>{}{}</li>", escaped(&line.text), times(line)))
            .collect();
        writeln!(
            page,
            "<section class=\"{key}\"><h2>{title}</h2><ul>{items}</ul>{}</section>",
            left_out(tally)
        )?;
    }
    page += "</div>\n<h2>Timeline</h2>\n<div class=\"timeline\"><table>\n";
    for line in &report.timeline.lines {
        let (seconds, event) = (line.first / 1000, escaped(&line.event));
        let time = format!(
            "{}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
        writeln!(
            page,
            "<tr><td>{time}</td><td class=\"{event}\">{event}</td><td>{}{}</td></tr>",
            escaped(&line.text),
            times(line)
        )?;
    }
    writeln!(page, "</table></div>{}", left_out(&report.timeline))?;
    files(report, &mut page)?;
    Ok(page + "</body></html>\n")
}

fn times(line: &Line) -> String {
    if line.count > 1 {
        format!(" <small>{} times</small>", line.count)
    } else {
        String::new()
    }
}

fn left_out(tally: &Tally) -> String {
    if tally.left_out > 0 {
        format!("<p>The audit log has {} more.</p>", tally.left_out)
    } else {
        String::new()
    }
}

/// Many files are grouped by the first name of their paths.
fn files(report: &Report, page: &mut String) -> Result<(), Failure> {
    let (files, directory) = (&report.files, &report.run.directory.0);
    let counts = if files.is_known {
        format!(" <small>{}</small>", report.file_counts())
    } else {
        String::new()
    };
    writeln!(
        page,
        "<h2>Files{counts}</h2><p>{}</p>",
        escaped(&files.note)
    )?;
    files
        .summaries
        .iter()
        .try_for_each(|line| writeln!(page, "<p class=\"summed\">{}</p>", escaped(line)))?;
    let is_few = files.revisions.len() <= MAX_OPEN;
    let group_of = |revision: &Revision| {
        revision
            .name(directory)
            .split_once('/')
            .map(|(first, _)| format!("{first}/"))
    };
    let flagged: Vec<_> = files
        .revisions
        .iter()
        .filter(|revision| revision.flag.is_some())
        .map(|revision| escaped(&revision.name(directory)))
        .collect();
    if !flagged.is_empty() {
        writeln!(
            page,
            "<p class=\"warned\">Read these first, since the host may act on them: {}</p>",
            flagged.join(", ")
        )?;
    }
    for group in files
        .revisions
        .chunk_by(|one, other| group_of(one) == group_of(other))
    {
        let title = group_of(&group[0]).filter(|_| group.len() > MAX_OPEN);
        if let Some(title) = &title {
            let count = group
                .iter()
                .filter(|revision| revision.kind != Kind::Directory)
                .count();
            writeln!(
                page,
                "<details class=\"group\"><summary>{} <small>{count} files</small></summary>",
                escaped(title)
            )?;
        }
        revision::compare(group, |revision, comparison| {
            let is_shown = page.len() < MAX_PAGE_BYTES || revision.flag.is_some();
            let diff = if is_shown {
                comparison.readable()
            } else {
                "(the page has no room for it)".into()
            };
            Ok(file(revision, &diff, is_few, directory, page)?)
        })?;
        page.extend(title.map(|_| "</details>\n"));
    }
    Ok(())
}

fn file(
    revision: &Revision,
    diff: &str,
    is_open: bool,
    directory: &Path,
    page: &mut String,
) -> std::fmt::Result {
    let (verb, is_whole) = (escaped(revision.verb), revision.flag.is_some());
    let heading = format!(
        "<b class=\"{verb}\">{verb}</b> {} <small>{}</small>",
        escaped(&revision.name(directory)),
        escaped(&revision.remarks().join("; "))
    );
    if diff.is_empty() || revision.kind == Kind::Directory {
        return writeln!(page, "<div class=\"file\">{heading}</div>");
    }
    write!(
        page,
        "<details class=\"file\"{}><summary>{heading}</summary><pre>",
        if is_open || is_whole { " open" } else { "" }
    )?;
    let mut lines = diff.lines();
    for line in lines
        .by_ref()
        .take(if is_whole { usize::MAX } else { MAX_LINES })
    {
        let text = escaped(&shortened(
            line,
            if is_whole { usize::MAX } else { MAX_LINE_BYTES },
        ));
        match line.bytes().next() {
            Some(b'+') => write!(page, "<ins>{text}</ins>")?,
            Some(b'-') => write!(page, "<del>{text}</del>")?,
            _ => writeln!(page, "{text}")?,
        }
    }
    match lines.count() {
        0 => writeln!(page, "</pre></details>"),
        more => writeln!(page, "(and {more} more lines)</pre></details>"),
    }
}
