//! Groups a page's lines into headings, paragraphs and tables, by their sizes and distances.

use cofferdam_parser_sdk::markdown::{Blocks, escape};
use cofferdam_parser_sdk::{Failure, remove_invisible};

use crate::hyphens::Hyphens;
use crate::lines::{Line, drop_between};
use crate::rules::Rules;
use crate::tables;

/// How much larger than the body text a heading of each level is, at the least.
const HEADING_SCALES: [f32; 3] = [1.6, 1.3, 1.15];
const MAX_HEADING_LINES: usize = 3;
const BULLETS: [char; 6] = ['•', '◦', '▪', '●', '■', '‣'];
/// A listing's comments and prompts are not headings, quotes or page markers.
const MARKUP: [&str; 4] = ["#", ">", "```", "<!--"];

pub fn write(
    mut lines: Vec<Line>,
    rules: &Rules,
    hyphens: &mut Hyphens,
    blocks: &mut Blocks,
) -> Result<(), Failure> {
    hyphens.learn(&lines);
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
    let mut tables = tables::take(&mut lines, rules, hyphens)?;
    let mut prose = Vec::new();
    for (index, line) in lines.into_iter().enumerate() {
        for table in tables.remove(&index).into_iter().flatten() {
            page.write_prose(&std::mem::take(&mut prose), hyphens, blocks);
            blocks.push(&table);
        }
        prose.extend((!line.cells.is_empty()).then_some(line));
    }
    page.write_prose(&prose, hyphens, blocks);
    Ok(())
}

/// What is usual on a page.
struct Page {
    body_size: f32,
    line_spacing: f32,
}

impl Page {
    fn write_prose(&self, lines: &[Line], hyphens: &mut Hyphens, blocks: &mut Blocks) {
        for paragraph in lines.chunk_by(|above, below| self.are_one_paragraph(above, below)) {
            let text = join(paragraph, hyphens);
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
fn join(lines: &[Line], hyphens: &mut Hyphens) -> String {
    let mut text = String::new();
    for line in lines.iter().map(Line::text) {
        if !text.is_empty() && !hyphens.join(&mut text, &line) {
            text.push('\n');
        }
        match line.strip_prefix(BULLETS) {
            Some(item) => text.extend(["- ", item.trim_start()]),
            None if begins_like_markup(&line) => text.extend(["\\", &line]),
            None => text.push_str(&line),
        }
    }
    text
}

fn begins_like_markup(line: &str) -> bool {
    if line.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return false;
    }
    let mut seen = line.to_owned();
    remove_invisible(&mut seen);
    MARKUP.iter().any(|start| seen.starts_with(start))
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
