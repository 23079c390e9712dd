//! Spreadsheets: a heading and a table for every sheet.

mod book;
mod notation;
mod ods;
mod value;
mod xls;
mod xls_formats;
mod xlsx;
mod xlsx_parts;

use cofferdam_parser_sdk::{Document, Failure, Format, Request, export_parser, identify};

use crate::book::Book;

export_parser!(parse);

/// Turns an XLSX, XLS or ODS file into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, &[Format::Xlsx, Format::Xls, Format::Ods])?;
    let mut book = Book::new(format, request)?;
    match format {
        Format::Xlsx => xlsx::read(content, &mut book)?,
        Format::Xls => xls::read(content, &mut book)?,
        _ => ods::read(content, &mut book)?,
    }
    book.finish()
}
