//! Which lines of text make one row. A cell may wrap over several, and a table need not rule each row.

use std::collections::BTreeMap;

use super::columns::Columns;
use super::{Entry, Level};
use crate::rules::{Rule, Rules};

/// In ems. Lines that are closer overlap, and so are of cells that are centred in one row.
const OVERLAP: f32 = 0.85;
/// In ems. The lines of one cell are no further apart.
const MAX_LINE_HEIGHT: f32 = 1.6;

#[derive(Default)]
pub struct Row<'a> {
    /// By their columns, each from its top down.
    pub cells: BTreeMap<usize, Vec<Entry<'a>>>,
    /// The columns in which it has the cell of the row above.
    pub merged_with_above: Vec<usize>,
}

/// The level rules between two heights.
fn rules_between(rules: &Rules, above: f32, below: f32) -> impl Iterator<Item = &Rule> {
    let beyond = &rules.level[rules.level.partition_point(|rule| rule.at < below)..];
    beyond.iter().take_while(move |rule| rule.at <= above)
}

/// Whether a rule passes between two levels. An underline is no wider than its own words.
fn are_parted(above: &Level, below: &Level, rules: &Rules) -> bool {
    let is_underline = |rule: &Rule| {
        above
            .iter()
            .any(|entry| rule.start > entry.start - 1.0 && rule.end < entry.end + 1.0)
    };
    let is_under = |rule: &Rule| {
        above
            .iter()
            .chain(below)
            .any(|entry| rule.spans(entry.middle().x))
    };
    rules_between(rules, above[0].middle().y, below[0].middle().y)
        .any(|rule| is_under(rule) && !is_underline(rule))
}

pub fn is_ruled(levels: &[Level], rules: &Rules) -> bool {
    levels
        .windows(2)
        .any(|pair| are_parted(&pair[0], &pair[1], rules))
}

/// What tells one row from the next, among the lines between two rules.
#[derive(Clone, Copy)]
enum Parting {
    /// Nothing: headings wrap, unless one stands above several others.
    Header,
    Rules,
    /// A drop of more ems than this, which is more than a wrapped cell has.
    Space(f32),
    /// A new entry in the first column.
    Labels,
}

pub fn arrange<'a>(
    levels: &[Level<'a>],
    columns: &Columns,
    rules: &Rules,
    is_grid: bool,
) -> Vec<Row<'a>> {
    let bands = Vec::from_iter(levels.chunk_by(|above, below| !are_parted(above, below, rules)));
    let is_small = |band: &[Level]| band.len() * 2 <= levels.len();
    // Otherwise the rules only set off the header and the totals.
    let rules_each_row = bands.len() > 3 && bands.iter().all(|band| is_small(band));
    let mut rows = Vec::new();
    for (index, band) in bands.iter().enumerate() {
        let drops = Vec::from_iter(
            band.windows(2)
                .map(|pair| (pair[0][0].baseline - pair[1][0].baseline) / pair[1][0].size),
        );
        let is_header =
            index == 0 && bands.len() > 1 && band.len() <= 6 && (is_grid || is_small(band));
        let parting = if is_header {
            Parting::Header
        } else if rules_each_row {
            Parting::Rules
        } else {
            row_spacing(band, &drops).map_or(Parting::Labels, Parting::Space)
        };
        let mut row = Row::default();
        row.add(&band[0], columns);
        for (level, drop) in band[1..].iter().zip(drops) {
            if row.ends_before(level, drop, parting, columns, is_grid) {
                rows.push(std::mem::take(&mut row));
            }
            row.add(level, columns);
        }
        rows.push(row);
    }
    if is_grid {
        merge_across(&mut rows, columns, rules);
    }
    if is_grid && rules_each_row {
        merge_downwards(&mut rows, columns, rules);
    }
    rows
}

/// The drop beyond which a row begins, where some lines are set closer than others.
fn row_spacing(band: &[Level], drops: &[f32]) -> Option<f32> {
    let apart = drops.iter().copied().filter(|drop| *drop >= OVERLAP);
    let tightest = apart.fold(f32::MAX, f32::min);
    let spacing = 1.2 * tightest;
    // If rows of figures are set as closely, the wider spaces only part groups of rows.
    let has_figures = |level: &Level| level[1..].iter().any(Entry::is_number);
    let has_close_rows = band.windows(2).zip(drops).any(|(pair, drop)| {
        (OVERLAP..=spacing).contains(drop)
            && pair
                .iter()
                .all(|level| level.len() > 2 && has_figures(level))
    });
    let is_uneven = drops.iter().any(|drop| *drop > spacing);
    (tightest < MAX_LINE_HEIGHT && is_uneven && !has_close_rows).then_some(spacing)
}

impl<'a> Row<'a> {
    fn add(&mut self, level: &Level<'a>, columns: &Columns) {
        for entry in level {
            self.cells
                .entry(columns.of_entry(entry))
                .or_default()
                .push(*entry);
        }
    }

    /// Whether `level`, which is `drop` ems beneath its last line, begins the next row.
    fn ends_before(
        &self,
        level: &Level,
        drop: f32,
        parting: Parting,
        columns: &Columns,
        is_grid: bool,
    ) -> bool {
        let clashes = self.clashes(level, columns);
        let is_at_left = columns.of_entry(&level[0]) == 0;
        let has_label = is_at_left
            && !level[0]
                .text
                .starts_with(|c: char| c.is_lowercase() || c == '(');
        let has_several = level.len() > 1;
        match parting {
            Parting::Header => clashes > 1 || self.spans_more_than_one(level, columns),
            Parting::Rules => {
                clashes > usize::from(!has_label)
                    || (drop > MAX_LINE_HEIGHT && has_label && has_several)
            }
            _ if clashes > 0 || drop > MAX_LINE_HEIGHT => true,
            _ if drop < OVERLAP => false,
            Parting::Space(spacing) => {
                let is_alike = self.cells.len() == level.len()
                    && self.cells.values().all(|cell| cell.len() == 1);
                drop > spacing || (has_label && has_several && is_alike && !is_grid)
            }
            Parting::Labels => {
                let is_as_full = (2..=level.len()).contains(&self.cells.len());
                has_label || (is_at_left && is_as_full && !is_grid)
            }
        }
    }

    /// In how many columns `level` would put a number beneath a number.
    fn clashes(&self, level: &Level, columns: &Columns) -> usize {
        let has_number = |entry: &&Entry| {
            self.cells
                .get(&columns.of_entry(entry))
                .and_then(|cell| cell.last())
                .is_some_and(Entry::is_number)
        };
        level
            .iter()
            .filter(|entry| entry.is_number())
            .filter(has_number)
            .count()
    }

    /// Whether it has a heading above several of `level`'s.
    fn spans_more_than_one(&self, level: &Level, columns: &Columns) -> bool {
        let is_beneath =
            |heading: &Entry, entry: &Entry| entry.start < heading.end && heading.start < entry.end;
        let mut headings = self.cells.values().filter_map(|cell| cell.last());
        columns.count() > 2
            && headings.any(|heading| {
                level
                    .iter()
                    .filter(|entry| is_beneath(heading, entry))
                    .count()
                    > 1
            })
    }

    fn heights(&self) -> (f32, f32) {
        let heights = self.cells.values().flatten().map(|entry| entry.middle().y);
        heights.fold((f32::MIN, f32::MAX), |(top, bottom), y| {
            (top.max(y), bottom.min(y))
        })
    }
}

/// Where an upright rule that most rows have stops short of one, that has one cell on both sides.
fn merge_across(rows: &mut [Row], columns: &Columns, rules: &Rules) {
    for (column, x) in columns.ruled().rev() {
        let is_parted = |row: &Row| rules.part(x - 1.0, x + 1.0, row.heights().0);
        if rows.iter().filter(|row| is_parted(row)).count() * 2 <= rows.len() {
            continue;
        }
        for row in rows
            .iter_mut()
            .filter(|row| !is_parted(row) && !row.cells.contains_key(&(column - 1)))
        {
            if let Some(cell) = row.cells.remove(&column) {
                row.cells.insert(column - 1, cell);
            }
        }
    }
}

/// Where the rules between rows stop short of a column, that has one cell for all of them.
fn merge_downwards(rows: &mut [Row], columns: &Columns, rules: &Rules) {
    let heights = Vec::from_iter(rows.iter().map(Row::heights));
    for column in 0..columns.count() {
        let Some(x) = rows
            .iter()
            .find_map(|row| Some(row.cells.get(&column)?[0].middle().x))
        else {
            continue;
        };
        let is_open = |above: usize| {
            let between = || rules_between(rules, heights[above].1, heights[above + 1].0);
            between().next().is_some() && !between().any(|rule| rule.spans(x))
        };
        let mut top = 0;
        for index in 1..rows.len() {
            let has_number = |row: &Row| {
                row.cells
                    .get(&column)
                    .is_some_and(|cell| cell.iter().any(Entry::is_number))
            };
            if !is_open(index - 1) || (has_number(&rows[top]) && has_number(&rows[index])) {
                top = index;
                continue;
            }
            let moved = rows[index].cells.remove(&column).unwrap_or_default();
            if !moved.is_empty() {
                rows[top].cells.entry(column).or_default().extend(moved);
            }
            rows[index].merged_with_above.push(column);
        }
        // Repeated, an amount would be counted several times. The first column has labels, such as years.
        let mut is_amount = false;
        for row in rows.iter_mut().filter(|_| column > 0) {
            match row.cells.get(&column) {
                Some(cell) => {
                    is_amount = cell
                        .iter()
                        .all(|entry| entry.is_number() && !entry.text.contains(char::is_alphabetic))
                }
                None if is_amount => row.merged_with_above.retain(|each| *each != column),
                None => {}
            }
        }
    }
}
