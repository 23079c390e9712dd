//! Finds the character that separates a table's fields.

use std::cmp::Reverse;

use crate::fields::Fields;

/// In order of preference: a comma is also the likeliest to occur within a value, as in `1,5`.
const CANDIDATES: [u8; 4] = [b'\t', b';', b'|', b','];
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 200;

/// How well a separator divides the first rows.
struct Fit {
    separator: u8,
    /// The commonest number of fields, of those above one.
    width: usize,
    /// Rows with that number of fields and no stray quotes.
    regular_rows: usize,
    rows: usize,
}

/// The separator that makes the most regular table, or `None` if there is only one column.
pub fn detect(text: &str) -> Option<u8> {
    // A few rows that happen to hold a semicolon do not make a second column.
    best_fit(text)
        .filter(|fit| fit.regular_rows * 3 >= fit.rows || fit.width > 2 || fit.separator == b',')
        .map(|fit| fit.separator)
}

/// Whether text that nobody called a table is one all the same. Prose and code must not pass.
pub fn is_clearly_a_table(text: &str) -> bool {
    let Some(fit) = best_fit(text) else {
        return false;
    };
    let separator = char::from(fit.separator);
    let mut header = text
        .trim_start_matches('\n')
        .lines()
        .next()
        .unwrap_or("")
        .split(separator);
    let is_name = |field: &str| {
        let is_balanced = field.matches(['(', '[']).count() == field.matches([')', ']']).count();
        let is_code =
            field.contains(['=', '{', '}']) || field.ends_with([':', ';']) || !is_balanced;
        (1..=60).contains(&field.len()) && !field.starts_with([' ', '#']) && !is_code
    };
    fit.regular_rows == fit.rows && fit.rows >= 3 && header.all(is_name)
}

/// Whether one name stands above values such as `1,5`, as saved where the comma is a decimal mark.
pub fn is_one_column_of_numbers(text: &str) -> bool {
    let Some((name, values)) = text.trim().split_once('\n') else {
        return false;
    };
    let is_number = |value: &str| value.replacen(',', "", 1).trim().parse::<f64>().is_ok();
    !name.bytes().any(|byte| CANDIDATES.contains(&byte))
        && values.lines().all(is_number)
        && values.contains(',')
}

fn best_fit(text: &str) -> Option<Fit> {
    let sample = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let sample = match sample.rsplit_once('\n') {
        Some((whole_lines, _)) if sample.len() < text.len() => whole_lines,
        _ => sample,
    };
    let fits = CANDIDATES
        .into_iter()
        .filter_map(|separator| fit(sample, separator));
    fits.min_by_key(|fit| Reverse(fit.regular_rows))
}

fn fit(sample: &str, separator: u8) -> Option<Fit> {
    let rows = shapes(sample, separator);
    let widths = rows
        .iter()
        .map(|row| row.fields)
        .filter(|&fields| fields > 1);
    let rows_with = |width| rows.iter().filter(move |row| row.fields == width);
    let width = widths.max_by_key(|&width| (rows_with(width).count(), width))?;
    let regular_rows = rows_with(width).filter(|row| !row.has_stray_quote).count();
    Some(Fit {
        separator,
        width,
        regular_rows,
        rows: rows.len(),
    })
}

#[derive(Default)]
struct Shape {
    fields: usize,
    has_text: bool,
    /// Text follows a closing quote, as it does when the separator is the wrong one.
    has_stray_quote: bool,
}

/// The shape of each row that is not blank.
fn shapes(sample: &str, separator: u8) -> Vec<Shape> {
    let mut shapes = Vec::new();
    let mut row = Shape::default();
    for field in Fields::new(sample, separator) {
        row.fields += 1;
        row.has_text |= !field.text.is_empty();
        row.has_stray_quote |= field.has_stray_quote;
        if field.ends_row {
            shapes.extend(Some(std::mem::take(&mut row)).filter(|row| row.has_text));
        }
        if shapes.len() == SAMPLE_ROWS {
            break;
        }
    }
    shapes
}
