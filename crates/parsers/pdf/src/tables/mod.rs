//! Tables, which a PDF does not mark. They are found by their rules, or else by their aligned gaps.
//!
//! Each is made of *entries*: stretches of text that stand apart on their lines. Only their places
//! count, since a table can be drawn by rows, by columns or in no order.

mod columns;
mod regions;
mod rows;

use std::collections::BTreeMap;
use std::ops::Range;

use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::Table;

use self::columns::Columns;
use self::rows::Row;
use crate::geometry::{Bounds, Point};
use crate::hyphens::Hyphens;
use crate::lines::Line;
use crate::rules::Rules;

/// A page with more is not searched.
const MAX_ENTRIES: usize = 50_000;
/// Columns whose cells all have so many words on each line are those of a page.
const WORDS_OF_PROSE: usize = 5;

#[derive(Clone, Copy)]
struct Entry<'a> {
    /// The index of its line, and its own within that.
    source: (usize, usize),
    text: &'a str,
    start: f32,
    end: f32,
    baseline: f32,
    size: f32,
}

/// The entries that share a baseline, from left to right.
type Level<'a> = Vec<Entry<'a>>;

impl Entry<'_> {
    fn middle(&self) -> Point {
        Point {
            x: self.start.midpoint(self.end),
            y: self.baseline + self.size / 3.0,
        }
    }

    fn words(&self) -> usize {
        self.text.split(' ').count()
    }

    /// It has a digit, and hardly any letter.
    fn is_number(&self) -> bool {
        self.text.contains(|c: char| c.is_ascii_digit())
            && self.text.chars().filter(|c| c.is_alphabetic()).count() < 3
    }

    /// It belongs to what follows it, however far away that is.
    fn is_sign(&self) -> bool {
        matches!(self.text, "$" | "€" | "£" | "¥" | "•" | "▪" | "●")
    }

    /// That of an item in a list.
    fn is_marker(&self) -> bool {
        let is_value = self
            .text
            .ends_with(|c: char| c.is_alphanumeric() || c == '%');
        // Word's second level of bullets is this letter.
        self.text == "o" || (self.text.chars().count() <= 4 && !is_value)
    }
}

/// From the top down.
fn levels(mut entries: Vec<Entry>) -> Vec<Level> {
    entries.sort_by(|a, b| b.baseline.total_cmp(&a.baseline));
    let mut levels = Vec::<Level>::new();
    for entry in entries {
        match levels
            .last_mut()
            .filter(|level| level[0].baseline - entry.baseline < 0.3 * entry.size)
        {
            Some(level) => level.push(entry),
            None => levels.push(vec![entry]),
        }
    }
    levels
        .iter_mut()
        .for_each(|level| level.sort_by(|a, b| a.start.total_cmp(&b.start)));
    levels
}

struct Finder<'a> {
    lines: &'a [Line],
    rules: &'a Rules,
    hyphens: &'a mut Hyphens,
    /// For each cell of each line.
    is_taken: Vec<Vec<bool>>,
    found: BTreeMap<usize, Vec<String>>,
}

/// Takes each table's cells out of `lines`. Returns the tables' Markdown, by the index of their first lines.
pub fn take(
    lines: &mut [Line],
    rules: &Rules,
    hyphens: &mut Hyphens,
) -> Result<BTreeMap<usize, Vec<String>>, Failure> {
    if lines.iter().map(|line| line.cells.len()).sum::<usize>() > MAX_ENTRIES {
        return Ok(BTreeMap::new());
    }
    let is_taken = lines
        .iter()
        .map(|line| vec![false; line.cells.len()])
        .collect();
    let mut finder = Finder {
        lines,
        rules,
        hyphens,
        is_taken,
        found: BTreeMap::new(),
    };
    finder.search()?;
    let Finder {
        is_taken, found, ..
    } = finder;
    for (line, is_taken) in lines.iter_mut().zip(is_taken) {
        let mut is_taken = is_taken.into_iter();
        line.cells.retain(|_| is_taken.next() != Some(true));
    }
    Ok(found)
}

impl<'a> Finder<'a> {
    fn search(&mut self) -> Result<(), Failure> {
        let mut grids = self.rules.grids();
        // A frame around the page may have a table within it.
        grids.sort_by(|a, b| (a.high.x - a.low.x).total_cmp(&(b.high.x - b.low.x)));
        for area in grids {
            let mut entries = self.free_entries(0..self.lines.len(), true);
            entries.retain(|entry| area.contains(entry.middle(), 0.0));
            self.attempt(&levels(entries), Some(area))?;
        }
        let is_prose = regions::prose(self.lines);
        let mut entries = self.free_entries(0..self.lines.len(), true);
        let prose = Vec::from_iter(entries.extract_if(.., |entry| is_prose[entry.source.0]));
        for run in regions::runs(&levels(entries), &prose) {
            if regions::is_one_thing(run, self.lines) {
                self.attempt(run, None)?;
            }
        }
        // Two tables side by side, or a turned one, are told apart only by the order of drawing.
        for range in regions::drawn_together(self.lines) {
            for run in regions::runs(&levels(self.free_entries(range, false)), &[]) {
                self.attempt(run, None)?;
            }
        }
        Ok(())
    }

    fn free_entries(&self, range: Range<usize>, only_upright: bool) -> Vec<Entry<'a>> {
        let mut entries = Vec::new();
        for (index, line) in range
            .clone()
            .zip(&self.lines[range])
            .filter(|(_, line)| line.is_upright() || !only_upright)
        {
            let free = line
                .cells
                .iter()
                .enumerate()
                .filter(|(cell, _)| !self.is_taken[index][*cell]);
            entries.extend(free.map(|(at, cell)| Entry {
                source: (index, at),
                text: &cell.text,
                start: cell.start,
                end: cell.end,
                baseline: line.baseline,
                size: line.size,
            }));
        }
        entries
    }

    /// Takes `levels` as a table, if they look like one. `grid` is their area, if rules enclose them.
    fn attempt(&mut self, levels: &[Level], grid: Option<Bounds>) -> Result<(), Failure> {
        let entries = || levels.iter().flatten();
        let Some(first) = entries().map(|entry| entry.source.0).min() else {
            return Ok(());
        };
        let no_rules = Rules::default();
        let rules = if self.lines[first].is_upright() {
            self.rules
        } else {
            &no_rules
        };
        let columns = Columns::of(levels, rules);
        let rows = rows::arrange(levels, &columns, rules, grid.is_some());
        if !is_table(levels, &rows, &columns, rules, grid.is_some()) {
            return Ok(());
        }
        let mut table = Table::default();
        for (number, row) in (0..).zip(&rows) {
            for (column, cell) in &row.cells {
                let mut text = String::new();
                for entry in cell {
                    if !text.is_empty() && !self.hyphens.join(&mut text, entry.text) {
                        text.push(' ');
                    }
                    text.push_str(entry.text);
                }
                table.set(number, *column as u32, &text)?;
            }
            row.merged_with_above
                .iter()
                .for_each(|column| table.continue_down(number..=number, *column as u32));
        }
        entries().for_each(|entry| self.is_taken[entry.source.0][entry.source.1] = true);
        self.found.entry(first).or_default().push(table.finish()?);
        Ok(())
    }
}

fn is_table(
    levels: &[Level],
    rows: &[Row],
    columns: &Columns,
    rules: &Rules,
    is_grid: bool,
) -> bool {
    let full_rows = rows.iter().filter(|row| row.cells.len() > 1).count();
    let mut words = vec![(0, 0); columns.count()];
    for entry in levels.iter().flatten() {
        let (total, entries) = &mut words[columns.of_entry(entry)];
        (*total, *entries) = (*total + entry.words(), *entries + 1);
    }
    let is_prose = words
        .iter()
        .all(|(total, entries)| *total >= WORDS_OF_PROSE * entries);
    if is_grid {
        return full_rows >= 2 && !(is_prose && levels.len() > 12 * rows.len());
    }
    let is_list = levels
        .iter()
        .all(|level| level.len() == 1 || (level.len() == 2 && level[0].is_marker()));
    // Gaps that do not line up are those of justified text, or of a formula.
    let pairs = || {
        levels
            .iter()
            .flat_map(|level| level.windows(2))
            .filter(|pair| !pair[0].is_sign())
    };
    let is_aligned = pairs()
        .filter(|pair| columns.of_entry(&pair[0]) == columns.of_entry(&pair[1]))
        .count()
        * 5
        <= pairs().count();
    let filled: usize = rows.iter().map(|row| row.cells.len()).sum();
    let is_dense = filled * 5 >= 2 * rows.len() * columns.count();
    let is_pair = full_rows == 2
        && rows.len() == 2
        && filled + 1 >= 2 * columns.count()
        && (columns.count() > 2 || rows::is_ruled(levels, rules));
    !is_prose && !is_list && is_aligned && is_dense && (full_rows >= 3 || is_pair)
}
