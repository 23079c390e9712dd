//! Where a table may be, when no rules enclose it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Entry, Level, WORDS_OF_PROSE};
use crate::lines::{Line, drop_between};

/// In ems.
const MAX_ROW_HEIGHT: f32 = 3.5;
const MAX_LINE_HEIGHT: f32 = 1.6;
const MAX_LINES_IN_CELL: usize = 12;

/// For each line, whether it is in a paragraph of running text.
pub fn prose(lines: &[Line]) -> Vec<bool> {
    let goes_on = |above: &Line, below: &Line| {
        let is_beneath = below.start() < above.end() && above.start() < below.end();
        above.cells.len() == 1
            && below.cells.len() == 1
            && is_beneath
            && drop_between(above, below).is_some_and(|drop| drop < MAX_LINE_HEIGHT)
    };
    let mut is_prose = Vec::new();
    for paragraph in lines.chunk_by(goes_on) {
        let (at, first) = (is_prose.len(), &paragraph[0]);
        let is_long = |line: &&Line| {
            line.cells.len() == 1 && line.cells[0].text.split(' ').count() > WORDS_OF_PROSE
        };
        // A cell is drawn just before or after the one beside it.
        let is_beside = |other: &Line| {
            let heights = paragraph[paragraph.len() - 1].baseline - MAX_LINE_HEIGHT * first.size
                ..first.baseline + 2.0 * first.size;
            heights.contains(&other.baseline)
                && (other.start() > first.end() || other.start() < first.start() - 2.0 * first.size)
        };
        let mut neighbours = lines[..at]
            .last()
            .into_iter()
            .chain(lines.get(at + paragraph.len()));
        let is_cell = paragraph.len() <= MAX_LINES_IN_CELL && neighbours.any(is_beside);
        let is_running =
            paragraph.len() > 1 && paragraph.iter().filter(is_long).count() * 2 >= paragraph.len();
        is_prose.resize(at + paragraph.len(), is_running && !is_cell);
    }
    is_prose
}

/// Each stretch of levels that may be a table: it begins with several entries side by side, and has no `prose` in it.
pub fn runs<'a, 'b>(levels: &'a [Level<'b>], prose: &[Entry]) -> Vec<&'a [Level<'b>]> {
    let (mut runs, mut rest) = (Vec::new(), levels);
    while let Some(first) = rest.iter().position(|level| level.len() > 1) {
        let mut end = first + 1;
        let mut width = extent(&rest[first]);
        for (index, level) in rest.iter().enumerate().skip(first + 1) {
            let (above, here) = (rest[index - 1][0].baseline, level[0].baseline);
            let own = extent(level);
            let is_between = |line: &Entry| {
                (here..above).contains(&line.baseline)
                    && line.start < width.end
                    && width.start < line.end
            };
            let is_wide = level.len() == 1 && own.end - own.start > 0.7 * (width.end - width.start);
            if above - here > MAX_ROW_HEIGHT * level[0].size
                || is_wide
                || index - end > MAX_LINES_IN_CELL
                || prose.iter().any(is_between)
            {
                break;
            }
            // The rest of a cell in the last row.
            let is_tail = index == end
                && above - here < MAX_LINE_HEIGHT * level[0].size
                && !level[0].is_number()
                && own.start < width.end
                && (own.start > width.start + 3.0 * level[0].size
                    || level[0].text.starts_with(char::is_lowercase)
                    || above - here < 0.85 * level[0].size);
            if level.len() > 1 || is_tail {
                end = index + 1;
                width = width.start.min(own.start)..width.end.max(own.end);
            }
        }
        // The top of a header that is centred between its lines.
        let is_head = |index: &usize| {
            rest[*index][0].baseline - rest[index + 1][0].baseline < 0.85 * rest[*index][0].size
                && width.contains(&rest[*index][0].middle().x)
        };
        let start = (0..first).rev().take_while(is_head).last().unwrap_or(first);
        runs.push(&rest[start..end]);
        rest = &rest[end..];
    }
    runs
}

fn extent(level: &Level) -> Range<f32> {
    level[0].start..level.iter().map(|entry| entry.end).fold(f32::MIN, f32::max)
}

/// Whether what stands side by side in `run` belongs together, and is not two columns of a page.
pub fn is_one_thing(run: &[Level], lines: &[Line]) -> bool {
    let sources = |level: &Level| {
        let mut sources = Vec::from_iter(level.iter().map(|entry| entry.source.0));
        sources.dedup();
        sources
    };
    // Cells that are drawn one after another have only their own lines between them.
    let is_drawn_apart = |level: &&Level| {
        sources(level)
            .windows(2)
            .any(|pair| pair[0].abs_diff(pair[1]) > 1 && !is_wrapped(lines, pair[0], pair[1]))
    };
    let full = run.iter().filter(|level| level.len() > 1).count();
    let numbers = run
        .iter()
        .filter(|level| level[1..].iter().any(Entry::is_number))
        .count();
    let is_wide = run
        .iter()
        .filter(|level| level.len() > 2 && !level.iter().any(Entry::is_marker))
        .count()
        * 2
        > run.len();
    let is_drawn_by_rows = run.iter().filter(is_drawn_apart).count() * 4 <= full;
    is_drawn_by_rows || ((numbers * 2 > run.len() || is_wide) && !is_two_tables(run, lines))
}

/// Whether it has rows of several cells on both sides of a gap that no such row crosses.
fn is_two_tables(run: &[Level], lines: &[Line]) -> bool {
    let sources = BTreeSet::from_iter(run.iter().flatten().map(|entry| entry.source.0));
    let mut rows = Vec::from_iter(
        sources
            .into_iter()
            .map(|index| &lines[index])
            .filter(|line| line.cells.len() > 1),
    );
    rows.sort_by(|a, b| a.start().total_cmp(&b.start()));
    let mut reach = f32::MIN;
    (1..rows.len()).any(|at| {
        reach = reach.max(rows[at - 1].end());
        reach < rows[at].start() && rows.len() > 2
    })
}

/// Whether the lines from one of these to the other are few, and close beneath each other.
fn is_wrapped(lines: &[Line], one: usize, other: usize) -> bool {
    let between = &lines[one.min(other)..one.max(other)];
    let is_tight = |pair: &[Line]| {
        drop_between(&pair[0], &pair[1]).is_none_or(|drop| drop < 1.35) && pair[1].cells.len() <= 2
    };
    between.len() <= MAX_LINES_IN_CELL && between.windows(2).all(is_tight)
}

/// Each range of lines that have several cells, and are drawn one beneath the other.
pub fn drawn_together(lines: &[Line]) -> Vec<Range<usize>> {
    let are_rows = |above: &Line, below: &Line| {
        above.cells.len() > 1
            && below.cells.len() > 1
            && drop_between(above, below).is_some_and(|drop| drop < MAX_ROW_HEIGHT)
    };
    let mut at = 0;
    let ranges = lines.chunk_by(are_rows).map(|run| {
        at += run.len();
        at - run.len()..at
    });
    ranges.filter(|range| range.len() > 1).collect()
}
