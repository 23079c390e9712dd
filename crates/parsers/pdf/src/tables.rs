//! Finds tables by their aligned gaps. Rules and shading are not looked at.

use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::Table;

use crate::lines::{Line, drop_between};
use crate::words::Cell;

const MIN_ROWS: usize = 3;
/// In ems.
const MAX_ROW_HEIGHT: f32 = 3.5;

pub fn are_neighbouring_rows(above: &Line, below: &Line) -> bool {
    above.cells.len() > 1
        && below.cells.len() > 1
        && drop_between(above, below).is_some_and(|drop| drop < MAX_ROW_HEIGHT)
}

/// The rows as a table, if their cells fall into columns with at most one from each row.
pub fn render(rows: &[Line]) -> Result<Option<String>, Failure> {
    // The items of a list line up too, after their bullets or numbers.
    let is_item = |row: &Line| row.cells.len() == 2 && is_marker(&row.cells[0].text);
    if rows.len() < MIN_ROWS || rows.iter().all(is_item) {
        return Ok(None);
    }
    // A merged cell bridges the gap between columns, which the rows without one still show.
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let full: Vec<_> = rows.iter().filter(|row| row.cells.len() == width).collect();
    let ends = [
        Some(column_ends(rows)),
        (full.len() > 1).then(|| column_ends(full)),
    ];
    let Some(ends) = ends
        .into_iter()
        .flatten()
        .find(|ends| rows.iter().all(|row| fits(row, ends)))
    else {
        return Ok(None);
    };
    let mut table = Table::default();
    for (row, line) in (0..).zip(rows) {
        for cell in &line.cells {
            table.set(row, column(cell, &ends), &cell.text)?;
        }
    }
    table.finish().map(Some)
}

fn column(cell: &Cell, ends: &[f32]) -> u32 {
    ends.partition_point(|&end| end < cell.start) as u32
}

fn fits(row: &Line, ends: &[f32]) -> bool {
    row.cells
        .windows(2)
        .all(|pair| column(&pair[0], ends) != column(&pair[1], ends))
}

fn is_marker(text: &str) -> bool {
    text.chars().count() <= 4 && !text.ends_with(char::is_alphanumeric)
}

/// A column ends wherever no cell reaches the next one.
fn column_ends<'a>(rows: impl IntoIterator<Item = &'a Line>) -> Vec<f32> {
    let mut cells: Vec<_> = rows.into_iter().flat_map(|row| &row.cells).collect();
    cells.sort_unstable_by(|a, b| a.start.total_cmp(&b.start));
    let mut ends: Vec<f32> = Vec::new();
    for cell in cells {
        match ends.last_mut() {
            Some(end) if cell.start <= *end => *end = end.max(cell.end),
            _ => ends.push(cell.end),
        }
    }
    ends
}
