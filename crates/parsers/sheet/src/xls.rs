//! Excel 97-2003 workbooks.

use std::io::Cursor;

use calamine::{
    Data, DataRef, ExcelDateTime, ExcelDateTimeType, Reader, SheetVisible, Xls, XlsError,
    XlsOptions,
};
use cofferdam_parser_sdk::markdown::Table;
use cofferdam_parser_sdk::{Failure, unreadable};

use crate::book::{Book, merge};
use crate::notation::Notation;
use crate::value;
use crate::xls_formats::Formats;

/// calamine holds this format's sheets as full grids. This allows for one with a cell in each corner.
const MAX_GRID_CELLS: usize = 20_000_000;

pub fn read(content: &[u8], book: &mut Book) -> Result<(), Failure> {
    let mut options = XlsOptions::default();
    options.max_cells = MAX_GRID_CELLS;
    let mut workbook = Xls::new_with_options(Cursor::new(content), options).map_err(explain)?;
    book.document.title = workbook
        .workbook_properties()
        .ok()
        .and_then(|properties| properties.title);

    let formats = Formats::read(content).unwrap_or_default();
    if formats.has_scripts {
        let warning =
            "superscripts and subscripts are shown as ordinary text: save the file as XLSX";
        book.document.warnings.push(warning.to_owned());
    }
    for (index, sheet) in workbook.sheets_metadata().to_vec().into_iter().enumerate() {
        if !book.wants(&sheet.name) {
            continue;
        }
        let grid = workbook.worksheet_range(&sheet.name).map_err(explain)?;
        let (top, left) = grid.start().unwrap_or_default();
        let notations = formats.of_sheet(index, &mut book.omissions);
        let mut table = Table::default();
        for (row, column, data) in grid.used_cells() {
            let (row, column) = (top + row as u32, left + column as u32);
            let notation = notations
                .get(&(row, column))
                .copied()
                .unwrap_or(&Notation::Plain);
            let value = match borrowed(data) {
                value if formats.is_excel_95 => retyped(value, notation, workbook.has_1904_epoch()),
                value => value,
            };
            table.set(row, column, &value::text(&value, notation))?;
        }
        merge(
            &mut table,
            &workbook
                .merge_cells_by_sheet_name(&sheet.name)
                .map_err(explain)?,
        );
        book.add(&sheet.name, sheet.visible != SheetVisible::Visible, table)?;
    }
    Ok(())
}

/// A number as a date, or a date as a number, if `notation` says so.
fn retyped<'a>(value: DataRef<'a>, notation: &Notation, is_1904: bool) -> DataRef<'a> {
    let number = match &value {
        DataRef::Int(number) => *number as f64,
        DataRef::Float(number) => *number,
        DataRef::DateTime(serial) => serial.as_f64(),
        _ => return value,
    };
    let kind = match notation {
        Notation::Date | Notation::Time => ExcelDateTimeType::DateTime,
        Notation::Duration => ExcelDateTimeType::TimeDelta,
        _ => return DataRef::Float(number),
    };
    DataRef::DateTime(ExcelDateTime::new(number, kind, is_1904))
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::Empty => DataRef::Empty,
        Data::Int(value) => DataRef::Int(*value),
        Data::Float(value) => DataRef::Float(*value),
        Data::Bool(value) => DataRef::Bool(*value),
        Data::DateTime(value) => DataRef::DateTime(*value),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => {
            DataRef::SharedString(text)
        }
    }
}

fn explain(error: XlsError) -> Failure {
    match error {
        XlsError::Password => unreadable("the file is encrypted: save a copy without its password"),
        XlsError::CellLimitExceeded { .. } => unreadable(format!(
            "the sheets span more than {MAX_GRID_CELLS} cells, empty ones included: save the file as XLSX"
        )),
        error => unreadable(format!("the file is truncated or damaged: {error}")),
    }
}
