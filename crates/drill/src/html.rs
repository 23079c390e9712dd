//! One self-contained page. It has no script, and all text in it is escaped.

use std::fmt::Write;

use cofferdam_protocol::text::{one_line, shortened};

use crate::assets::ASSETS;
use crate::kind::{Kind, Tier};
use crate::report::{Cell, Outcome, Report, Row};

/// The process picture: each boundary from the outside in, and what it holds.
#[rustfmt::skip]
const TIERS: [(Tier, &str, &str); 5] = [
    (Tier::Account, "Your account", "starts and reaps; parses no worker's bytes"),
    (Tier::Decisions, "Decisions", "policy, labels, secrets and the audit log; no files or network"),
    (Tier::Grants, "One role's grants, or one job", "a fresh sandbox each"),
    (Tier::Channel, "Nothing but a channel", "an empty root, and a short list of system calls"),
    (Tier::Wasm, "WebAssembly", "its own memory, and no imports"),
];

/// The processes that are not confined, and so have no row.
#[rustfmt::skip]
const TRUSTED: [(&str, &str); 2] = [
    ("supervisor", "Reads the policy and your secrets, and starts the others. It is trusted."),
    ("zygote", "Builds each role's view of the files, and forks the workers. It is trusted."),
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
    let own_only = |heading: &str, section: String| match report.is_wrapped {
        true => String::new(),
        false => format!("<h2>{heading}</h2>{section}"),
    };
    let sections = [
        summary,
        own_only("Processes", processes(report)),
        matrix(report),
        meanings(report),
        own_only("Profile", profile(report)),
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
    for (tier, name, holds) in TIERS {
        _ = write!(
            html,
            "<div class=\"tier\"><p><b>{name}</b> {}</p><div class=\"parts\">",
            escaped(holds)
        );
        for (part, _) in TRUSTED.iter().filter(|_| tier == Tier::Account) {
            _ = write!(
                html,
                "<span class=\"part\">{part}<small>trusted</small></span>"
            );
        }
        let within = Kind::ALL
            .map(Kind::about)
            .into_iter()
            .filter(|about| about.tier == Some(tier));
        for row in within.filter_map(|about| report.row(about.name)) {
            let count = |outcome| {
                row.cells
                    .iter()
                    .filter(|cell| cell.outcome == outcome)
                    .count()
            };
            let (class, gets) = match (count(Outcome::Reached), count(Outcome::Granted)) {
                _ if count(Outcome::Error) > 0
                    || count(Outcome::Unavailable) == row.cells.len() =>
                {
                    ("error", "not measured".into())
                }
                (0, 0) => ("stopped", "gets nothing".into()),
                (0, granted) => ("granted", format!("{granted} granted")),
                (reached, _) => ("reached", format!("{reached} reached")),
            };
            _ = write!(
                html,
                "<span class=\"part {class}\">{}<small>{gets}</small></span>",
                escaped(&row.part)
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
            escaped(&shortened(&row.part, 40))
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

fn list<'a>(items: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let item = |(name, text): (&str, String)| format!("<dt>{}</dt><dd>{text}</dd>", escaped(name));
    let items = items
        .into_iter()
        .map(|(name, text)| item((name, escaped(text.as_ref()))));
    format!("<dl>{}</dl>", items.collect::<String>())
}

/// A line on each row and each column.
fn meanings(report: &Report) -> String {
    let kinds = Kind::ALL.map(Kind::about);
    let parts = report.rows.iter().map(|row| {
        let meaning = match kinds.iter().find(|about| about.name == row.part) {
            Some(about) => about.meaning,
            None if report.is_wrapped => Kind::Wrapped.about().meaning,
            None => "A worker with only that role's own grants.",
        };
        (&*row.part, meaning)
    });
    let trusted = TRUSTED.into_iter().filter(|_| !report.is_wrapped);
    let assets = report.assets.iter().map(|asset| {
        let built_in = ASSETS.iter().find(|(name, _)| name == asset);
        (
            &**asset,
            built_in.map_or("A probe of your own.", |(_, meaning)| meaning),
        )
    });
    format!(
        "<div><h3>Rows</h3>{}</div><div><h3>Columns</h3>{}</div>",
        list(parts.chain(trusted)),
        list(assets)
    )
}

fn profile(report: &Report) -> String {
    let mut html = String::new();
    for role in &report.profile.roles {
        _ = write!(
            html,
            "<h3>Role {}</h3>{}",
            escaped(&role.role),
            list(role.axes())
        );
        if let Some(flag) = &role.flag {
            let legs = list(flag.legs().map(|(name, leg)| (name, leg.to_string())));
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
