//! Groups a page's lines into headings, paragraphs and tables, by their sizes and distances.

use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::{Blocks, escape};

use crate::lines::{Line, drop_between};
use crate::tables;

/// How much larger than the body text a heading of each level is, at the least.
const HEADING_SCALES: [f32; 3] = [1.6, 1.3, 1.15];
const MAX_HEADING_LINES: usize = 3;
const BULLETS: [char; 6] = ['•', '◦', '▪', '●', '■', '‣'];
/// A listing's comments and prompts are not headings, quotes or page markers.
const MARKUP: [&str; 4] = ["#", ">", "```", "<!--"];

pub fn write(lines: &[Line], blocks: &mut Blocks) -> Result<(), Failure> {
    let sizes = lines
        .iter()
        .flat_map(|line| line.cells.iter().map(|cell| (line.size, cell.text.len())));
    let drops = lines
        .windows(2)
        .filter_map(|pair| drop_between(&pair[0], &pair[1]));
    let page = Page {
        body_size: median(sizes).unwrap_or(1.0),
        line_spacing: median(drops.filter(|&drop| drop < 2.5).map(|drop| (drop, 1))).unwrap_or(1.2),
    };
    let mut prose_start = 0;
    let mut at = 0;
    for run in lines.chunk_by(tables::are_neighbouring_rows) {
        if let Some(table) = tables::render(run)? {
            page.write_prose(&lines[prose_start..at], blocks);
            blocks.push(&table);
            prose_start = at + run.len();
        }
        at += run.len();
    }
    page.write_prose(&lines[prose_start..], blocks);
    Ok(())
}

/// What is usual on a page.
struct Page {
    body_size: f32,
    line_spacing: f32,
}

impl Page {
    fn write_prose(&self, lines: &[Line], blocks: &mut Blocks) {
        for paragraph in lines.chunk_by(|above, below| self.are_one_paragraph(above, below)) {
            let text = join(paragraph);
            let level = HEADING_SCALES
                .iter()
                .position(|scale| paragraph[0].size >= scale * self.body_size);
            match level {
                Some(level)
                    if paragraph.len() <= MAX_HEADING_LINES
                        && text.contains(char::is_alphabetic) =>
                {
                    blocks.heading(level + 1, &escape(&text));
                }
                _ => blocks.push(&text),
            }
        }
    }

    fn are_one_paragraph(&self, above: &Line, below: &Line) -> bool {
        let end = |line: &Line| line.cells[line.cells.len() - 1].end;
        let is_indented = below.cells[0].start > above.cells[0].start + 0.8 * below.size;
        let follows_short_line = end(above) < end(below) - below.size;
        (above.size - below.size).abs() < 0.1 * below.size
            && drop_between(above, below)
                .is_some_and(|drop| drop < self.line_spacing.max(1.2) * 1.2)
            && !(is_indented && follows_short_line)
    }
}

/// Keeps the line ends, which matter in addresses and code, but mends words that they split.
fn join(lines: &[Line]) -> String {
    let mut text = String::new();
    for line in lines.iter().map(Line::text) {
        let stem = text
            .strip_suffix(['-', '\u{AD}', '‐'])
            .filter(|stem| stem.ends_with(char::is_alphabetic));
        match stem {
            Some(stem) if line.starts_with(char::is_lowercase) => text.truncate(stem.len()),
            _ if text.is_empty() => {}
            _ => text.push('\n'),
        }
        match line.strip_prefix(BULLETS) {
            Some(item) => text.extend(["- ", item.trim_start()]),
            None if MARKUP.iter().any(|start| line.starts_with(start)) => {
                text.extend(["\\", &line])
            }
            None => text.push_str(&line),
        }
    }
    text
}

fn median(weighted: impl Iterator<Item = (f32, usize)>) -> Option<f32> {
    let mut values: Vec<_> = weighted.collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut remaining = values
        .iter()
        .map(|(_, weight)| weight)
        .sum::<usize>()
        .div_ceil(2);
    let is_middle = |&(_, weight): &(f32, usize)| {
        remaining = remaining.saturating_sub(weight);
        remaining == 0
    };
    values.into_iter().find(is_middle).map(|(value, _)| value)
}
