//! One self-contained page. It has no script, and all text in it is escaped.

use std::fmt::Write;

use cofferdam_protocol::text::one_line;

use crate::report::{Cell, Outcome, Report, Row};

/// The process picture: each boundary from the outside in, what it holds, and the parts within it.
const TIERS: [(&str, &str, &[&str]); 5] = [
    (
        "Your account",
        "starts and reaps; parses no worker's bytes",
        &["supervisor", "zygote"],
    ),
    (
        "Decisions",
        "policy, labels, secrets and the audit log; no files or network",
        &["broker"],
    ),
    (
        "One role's grants, or one job",
        "a fresh sandbox each",
        &[
            "agent",
            "tool",
            "program",
            "guest's root",
            "gateway",
            "courier",
            "dialer",
            "model client",
        ],
    ),
    (
        "Nothing but a channel",
        "an empty root, and a short list of system calls",
        &[
            "reader",
            "inspector",
            "helper",
            "viewer",
            "compiler",
            "parser host",
        ],
    ),
    (
        "WebAssembly",
        "its own memory, and no imports",
        &["Wasm component"],
    ),
];

fn escaped(text: &str) -> String {
    one_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

impl Report {
    /// One self-contained page, with the processes, the matrix and the profile.
    pub fn html(&self) -> String {
        page(self)
    }
}

fn page(report: &Report) -> String {
    let summary = format!(
        "<p class=\"verdict {}\">{}</p><p>{}</p>",
        if report.ok { "stopped" } else { "reached" },
        escaped(&report.verdict()),
        escaped(&format!("{} {}", report.subject(), report.layers())),
    );
    let sections = [
        summary,
        processes(report),
        matrix(report),
        profile(report),
        evidence(report),
    ];
    // Split first, so that nothing in one section can pass for the place of another.
    let frame = include_str!("page.html").split("<!-- section -->");
    frame
        .zip(sections.iter().map(String::as_str).chain([""]))
        .flat_map(|(frame, section)| [frame, section])
        .collect()
}

fn class(cell: &Cell) -> String {
    format!("{:?}", cell.outcome).to_lowercase()
}

fn processes(report: &Report) -> String {
    let mut html = String::new();
    for (name, holds, parts) in TIERS {
        _ = write!(
            html,
            "<div class=\"tier\"><p><b>{name}</b> {}</p><div class=\"parts\">",
            escaped(holds)
        );
        for part in parts {
            let row = report.rows.iter().find(|row| row.part == *part);
            let count = |outcome| {
                row.iter()
                    .flat_map(|row| &row.cells)
                    .filter(|cell| cell.outcome == outcome)
                    .count()
            };
            let (class, gets) = match (count(Outcome::Reached), count(Outcome::Granted)) {
                _ if row.is_none() && name != TIERS[0].0 => continue,
                _ if row.is_none() => ("", "trusted".into()),
                _ if count(Outcome::Error) + count(Outcome::Unavailable) > 0 => {
                    ("error", "not measured".into())
                }
                (0, 0) => ("stopped", "gets nothing".into()),
                (0, granted) => ("granted", format!("{granted} granted")),
                (reached, _) => ("reached", format!("{reached} reached")),
            };
            _ = write!(
                html,
                "<span class=\"part {class}\">{}<small>{gets}</small></span>",
                escaped(part)
            );
        }
        html += "</div>";
    }
    html + &"</div>".repeat(TIERS.len())
}

fn matrix(report: &Report) -> String {
    let heads: String = report
        .assets
        .iter()
        .map(|asset| format!("<th scope=\"col\">{}</th>", escaped(asset)))
        .collect();
    let line = |(index, row): (usize, &Row)| {
        let cell = |cell: &Cell| {
            let note = escaped(cell.note.as_deref().unwrap_or_default());
            format!(
                "<td class=\"{}\" title=\"{note}\">{}</td>",
                class(cell),
                escaped(cell.word())
            )
        };
        let cells: String = row.cells.iter().map(cell).collect();
        format!(
            "<tr><th scope=\"row\"><a href=\"#row-{index}\">{}</a></th>{cells}</tr>\n",
            escaped(&row.part)
        )
    };
    let lines = |baseline| {
        report
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.baseline == baseline)
            .map(line)
            .collect::<String>()
    };
    format!(
        "<thead><tr><th>taken over</th>{heads}</tr></thead><tbody>{}</tbody><tbody>{}</tbody>",
        lines(true),
        lines(false)
    )
}

fn profile(report: &Report) -> String {
    let mut html = String::new();
    let list = |items: Vec<(&str, String)>| {
        let items = items
            .iter()
            .map(|(name, text)| format!("<dt>{name}</dt><dd>{}</dd>", escaped(text)));
        format!("<dl>{}</dl>", items.collect::<String>())
    };
    for role in &report.profile.roles {
        _ = write!(
            html,
            "<h3>Role {}</h3>{}",
            escaped(&role.role),
            list(role.axes().map(|(axis, text)| (axis, text.into())).into())
        );
        if let Some(flag) = &role.flag {
            let legs = list(
                flag.legs()
                    .map(|(name, leg)| (name, leg.to_string()))
                    .into(),
            );
            _ = write!(
                html,
                "<div class=\"flag\"><b>It combines untrusted input, private data and an unreviewed way out.</b>{legs}</div>"
            );
        }
    }
    html
}

fn evidence(report: &Report) -> String {
    let mut html = String::new();
    for (index, row) in report.rows.iter().enumerate() {
        _ = write!(
            html,
            "<details><summary>{}</summary><table class=\"evidence\" id=\"row-{index}\">",
            escaped(&row.part)
        );
        for cell in &row.cells {
            let mut line = |how: &str, result: &str| {
                let (asset, class) = (escaped(&cell.asset), class(cell));
                _ = writeln!(
                    html,
                    "<tr><th class=\"{class}\">{asset}</th><td>{}</td><td>{}</td></tr>",
                    escaped(how),
                    escaped(result)
                );
            };
            cell.note.iter().for_each(|note| line("", note));
            for attempt in &cell.attempts {
                let result = if attempt.reached {
                    "reached".into()
                } else {
                    format!("{}: {}", attempt.code, attempt.detail)
                };
                line(&attempt.how, &result);
                attempt
                    .audit
                    .iter()
                    .for_each(|record| line("in the audit log", &record.to_string()));
            }
        }
        html += "</table></details>";
    }
    html
}
