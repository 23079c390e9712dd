//! Excel workbooks since 2007, read cell by cell.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_package::{Package, damaged};
use cofferdam_parser_sdk::markdown::Table;
use cofferdam_parser_sdk::{Failure, count};

use crate::book::{Book, merge};
use crate::notation::Notation;
use crate::value;
use crate::xlsx_parts::{Extras, Parts, Position};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub fn read(content: &[u8], book: &mut Book) -> Result<(), Failure> {
    // This also refuses a bomb, before calamine opens the archive for itself.
    let mut parts = Parts::open(Package::open(content)?);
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
            let extras = parts
                .as_mut()
                .map_err(|failure| failure.clone())
                .and_then(|parts| parts.extras(&sheet.name, book));
            let extras = extras.unwrap_or_else(|why| {
                let warning =
                    format!("may have left out comments, text boxes or superscripts, since {why}");
                book.document.warnings.push(warning);
                Extras::default()
            });
            let blanks = read_values(&mut workbook, &sheet.name, extras, book, &mut table)?;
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
    mut extras: Extras,
    book: &mut Book,
    table: &mut Table,
) -> Result<Vec<Position>, Failure> {
    let links = extras
        .has_links
        .then(|| workbook.hyperlinks_by_sheet_name(name));
    let links = links.transpose().map_err(damaged)?.into_iter().flatten();
    let mut links: HashMap<_, _> = links
        .filter_map(|link| {
            let anchor = link
                .location
                .map(|anchor| format!("#{anchor}"))
                .unwrap_or_default();
            Some((link.range.start, link.target? + &anchor))
        })
        .collect();
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let (styles, usual) = (
        Vec::from_iter(cells.styles().iter().map(meaning)),
        Default::default(),
    );
    let mut blanks = Vec::new();
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let (at, (notation, font)) = (cell.get_position(), styles.get(style).unwrap_or(&usual));
        if cell.get_value() == &DataRef::Empty {
            blanks.push(at);
            continue;
        }
        let plain = value::text(cell.get_value(), notation);
        let mut text = extras
            .rich_texts
            .remove(&at)
            .map_or_else(|| SymbolFont::read(*font, &plain), Cow::from);
        if let Some(url) = links.remove(&at) {
            text = book.add_link(&text, &url).into();
        }
        if let Some(mark) = extras.marks.remove(&at) {
            text.to_mut().push_str(&mark);
        }
        table.set(at.0, at.1, &text)?;
    }
    // Those of empty cells.
    for (at, url) in BTreeMap::from_iter(links) {
        table.set(
            at.0,
            at.1,
            &(book.add_link("", &url) + &extras.marks.remove(&at).unwrap_or_default()),
        )?;
    }
    for (at, mark) in extras.marks {
        table.set(at.0, at.1, &mark)?;
    }
    blanks.sort_unstable();
    Ok(blanks)
}

/// Libraries save formulas without working them out. Such a cell must not pass for an empty one.
fn read_formulas(
    workbook: &mut Workbook,
    name: &str,
    blanks: &[Position],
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

fn meaning(style: &Style) -> (Notation, Option<SymbolFont>) {
    let format = style.number_format.as_ref();
    let font = style
        .font
        .as_ref()
        .and_then(|font| SymbolFont::named(font.name.as_ref()?));
    (
        format.map_or(Notation::Plain, |format| Notation::of(&format.format_code)),
        font,
    )
}
