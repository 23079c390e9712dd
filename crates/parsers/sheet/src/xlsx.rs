//! Excel workbooks since 2007, read cell by cell.

use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use cofferdam_parser_package::{Package, damaged};
use cofferdam_parser_sdk::markdown::Table;
use cofferdam_parser_sdk::{Failure, count};

use crate::book::{Book, merge};
use crate::value::{self, Notation};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub fn read(content: &[u8], book: &mut Book) -> Result<(), Failure> {
    // Only to refuse a bomb: calamine opens the archive for itself.
    Package::open(content)?;
    let mut workbook = Xlsx::new(Cursor::new(content)).map_err(damaged)?;
    book.document.title = workbook
        .workbook_properties()
        .ok()
        .and_then(|properties| properties.title);

    let mut formulas = 0;
    for sheet in workbook.sheets_metadata().to_vec() {
        if !book.wants(&sheet.name) {
            continue;
        }
        let mut table = Table::default();
        if sheet.typ == SheetType::WorkSheet {
            let blanks = read_values(&mut workbook, &sheet.name, &mut table)?;
            formulas += read_formulas(&mut workbook, &sheet.name, &blanks, &mut table)?;
            merge(
                &mut table,
                &workbook
                    .merge_cells_by_sheet_name(&sheet.name)
                    .map_err(damaged)?,
            );
        }
        book.add(&sheet.name, sheet.visible != SheetVisible::Visible, table)?;
    }
    if formulas > 0 {
        let formulas = count(formulas, "formula");
        book.document
            .warnings
            .push(format!("shows the text of {formulas} saved with no result"));
    }
    Ok(())
}

/// Fills `table`, and returns the positions of the cells that have no value, sorted.
fn read_values(
    workbook: &mut Workbook,
    name: &str,
    table: &mut Table,
) -> Result<Vec<(u32, u32)>, Failure> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let notations: Vec<_> = cells.styles().iter().map(notation).collect();
    let mut blanks = Vec::new();
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let (row, column) = cell.get_position();
        match cell.get_value() {
            DataRef::Empty => blanks.push((row, column)),
            value => table.set(
                row,
                column,
                &value::text(value, notations.get(style).copied().unwrap_or_default()),
            )?,
        }
    }
    blanks.sort_unstable();
    Ok(blanks)
}

/// Libraries save formulas without working them out. Such a cell must not pass for an empty one.
fn read_formulas(
    workbook: &mut Workbook,
    name: &str,
    blanks: &[(u32, u32)],
    table: &mut Table,
) -> Result<usize, Failure> {
    if blanks.is_empty() {
        return Ok(0);
    }
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let mut shown = 0;
    while let Ok(Some(cell)) = cells.next_formula() {
        let (row, column) = cell.get_position();
        if !cell.get_value().is_empty() && blanks.binary_search(&(row, column)).is_ok() {
            table.set(row, column, &format!("={}", cell.get_value()))?;
            shown += 1;
        }
    }
    Ok(shown)
}

fn notation(style: &Style) -> Notation {
    style
        .number_format
        .as_ref()
        .map_or(Notation::Plain, |format| Notation::of(&format.format_code))
}
