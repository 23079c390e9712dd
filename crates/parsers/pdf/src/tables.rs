//! Finds tables by their aligned gaps. Rules and shading are not looked at.

use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::Table;

use crate::layout::drop_between;
use crate::lines::Line;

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
    let starts = column_starts(rows);
    let mut table = Table::default();
    for (row, line) in (0..).zip(rows) {
        let mut previous = None;
        for cell in &line.cells {
            let column = starts.partition_point(|&start| start <= cell.start);
            if previous.replace(column) == Some(column) {
                return Ok(None);
            }
            table.set(row, column as u32, &cell.text)?;
        }
    }
    table.finish().map(Some)
}

fn is_marker(text: &str) -> bool {
    text.chars().count() <= 4 && !text.ends_with(char::is_alphanumeric)
}

/// A column starts wherever a cell does that no earlier cell reaches.
fn column_starts(rows: &[Line]) -> Vec<f32> {
    let mut spans: Vec<_> =
        rows.iter().flat_map(|row| &row.cells).map(|cell| (cell.start, cell.end)).collect();
    spans.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut starts = Vec::new();
    let mut reach = f32::MIN;
    for (start, end) in spans {
        if start > reach {
            starts.push(start);
        }
        reach = reach.max(end);
    }
    starts
}
