//! Tables, stored sparsely so that one cell in a far corner costs no more than any other.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Range, RangeInclusive};

use super::escape::push_line;
use crate::Failure;

/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 12;

/// Cells at any positions. Rows and columns that hold nothing are left out of the Markdown.
#[derive(Default)]
pub struct Table {
    text: String,
    cells: Vec<Cell>,
    merges: Vec<(RangeInclusive<u32>, u32)>,
}

struct Cell {
    row: u32,
    column: u32,
    text: Range<usize>,
}

impl Table {
    /// Sets a cell. Its text is kept as it is, but for pipes and line breaks.
    pub fn set(&mut self, row: u32, column: u32, text: &str) -> Result<(), Failure> {
        let start = self.text.len();
        let text = text.trim();
        if text
            .bytes()
            .any(|byte| matches!(byte, b'|' | b'\n' | b'\r'))
        {
            let lines = text
                .split(['\n', '\r'])
                .map(str::trim)
                .filter(|line| !line.is_empty());
            self.text
                .push_str(&lines.collect::<Vec<_>>().join("<br>").replace('|', "\\|"));
        } else {
            self.text.push_str(text);
        }
        if !text.is_empty() {
            self.cells.push(Cell {
                row,
                column,
                text: start..self.text.len(),
            });
        }
        Failure::check_size(self.text.len() + self.cells.len() * " | ".len())
    }

    /// Makes `rows` of `column` part of the merged cell just above them. Its text is repeated in
    /// those that hold anything else, so that each row can be read alone.
    pub fn continue_down(&mut self, rows: RangeInclusive<u32>, column: u32) {
        if !rows.is_empty() {
            self.merges.push((rows, column));
        }
    }

    /// The table, with its first row as the header.
    pub fn finish(mut self) -> Result<String, Failure> {
        self.arrange()?;
        self.write(&self.cells, String::new())
    }

    /// The table as people lay out a sheet: titles above the header become paragraphs.
    pub fn finish_with_titles(mut self) -> Result<String, Failure> {
        self.arrange()?;
        let mut out = String::new();
        let mut cells = self.cells.as_slice();
        for title in rows(cells).take(title_rows(cells)) {
            let words: Vec<_> = title
                .iter()
                .map(|cell| &self.text[cell.text.clone()])
                .collect();
            push_line(&mut out, &words.join(" "));
            out.push_str("\n\n");
            cells = &cells[title.len()..];
        }
        self.write(cells, out)
    }

    fn arrange(&mut self) -> Result<(), Failure> {
        self.sort();
        if self.merges.is_empty() {
            return Ok(());
        }
        let used_rows: Vec<_> = rows(&self.cells).map(|row| row[0].row).collect();
        let mut copies = Vec::new();
        // The text at the bottom of each merge, for another that carries on from there.
        let mut bottoms = HashMap::new();
        for (rows, column) in std::mem::take(&mut self.merges) {
            let above = (rows.start().wrapping_sub(1), column);
            let found = self
                .cells
                .binary_search_by_key(&above, |cell| (cell.row, cell.column));
            let own = found.ok().map(|at| self.cells[at].text.clone());
            let Some(text) = bottoms.remove(&above).or(own) else {
                continue;
            };
            let reached = &used_rows[used_rows.partition_point(|row| row < rows.start())..];
            let reached = reached.iter().take_while(|row| rows.contains(row));
            copies.extend(reached.map(|&row| Cell {
                row,
                column,
                text: text.clone(),
            }));
            Failure::check_size(copies.len() * " | ".len())?;
            bottoms.insert((*rows.end(), column), text);
        }
        // Where both exist the first stays, and a value under a merged cell is not seen.
        self.cells.splice(..0, copies);
        self.sort();
        Ok(())
    }

    fn sort(&mut self) {
        self.cells.sort_by_key(|cell| (cell.row, cell.column));
        self.cells.dedup_by_key(|cell| (cell.row, cell.column));
    }

    fn write(&self, cells: &[Cell], mut out: String) -> Result<String, Failure> {
        let mut columns = BTreeSet::new();
        columns.extend(cells.iter().map(|cell| cell.column));
        let borders = rows(cells)
            .count()
            .saturating_mul(columns.len())
            .saturating_mul(" | ".len());
        let size = cells
            .iter()
            .fold(borders, |size, cell| size.saturating_add(cell.text.len()));
        Failure::check_size(size)?;

        out.reserve(size);
        for (index, row) in rows(cells).enumerate() {
            let mut row = row.iter().peekable();
            out.push_str(if index == 0 { "|" } else { "\n|" });
            for &column in &columns {
                if let Some(cell) = row.next_if(|cell| cell.column == column) {
                    out.push(' ');
                    out.push_str(&self.text[cell.text.clone()]);
                }
                out.push_str(" |");
            }
            if index == 0 {
                out.extend(["\n|", &" --- |".repeat(columns.len())]);
            }
        }
        Ok(out)
    }
}

fn rows(cells: &[Cell]) -> impl Iterator<Item = &[Cell]> {
    cells.chunk_by(|a, b| a.row == b.row)
}

/// A title is a lone cell at the left, or one of some short rows that a blank row sets apart.
fn title_rows(cells: &[Cell]) -> usize {
    let top: Vec<_> = rows(cells).take(MAX_TITLE_ROWS + 1).collect();
    let width = top.iter().map(|row| row.len()).max().unwrap_or(0);
    if width < 2 {
        return 0;
    }
    let short = top.iter().take_while(|row| row.len() * 2 <= width).count();
    let set_apart = (1..=short).rfind(|&next| top[next][0].row > top[next - 1][0].row + 1);
    let set_apart = set_apart.unwrap_or(0);

    let left = top.iter().map(|row| row[0].column).min();
    let is_lone = |row: &&&[Cell]| row.len() == 1 && Some(row[0].column) == left;
    set_apart + top[set_apart..].iter().take_while(is_lone).count()
}
