//! XLSX, XLS and ODS.

use super::{Parts, R, compound_file};

/// The number formats of styles 0 to 4: general, date, date and time, percentage, and `00000`.
const FORMATS: [u16; 5] = [0, 14, 22, 10, 164];

/// A workbook with the given `workbookPr` attributes, and sheets by name and content.
pub fn xlsx(properties: &str, sheets: &[(&str, &str)]) -> Parts {
    let paths: Vec<_> = sheets
        .iter()
        .map(|(name, _)| format!("worksheets/{name}.xml"))
        .collect();
    let relationships: Vec<_> = paths
        .iter()
        .map(|path| (&**path, "worksheet", &**path))
        .collect();
    let entry = |((name, _), path): (&(&str, &str), &String)| {
        format!(r#"<sheet name="{name}" r:id="{path}"/>"#)
    };
    let list: String = sheets.iter().zip(&paths).map(entry).collect();
    let workbook = format!(
        r#"<workbook xmlns:r="{R}"><workbookPr {properties}/><sheets>{list}</sheets></workbook>"#
    );
    let styles = FORMATS
        .map(|format| format!(r#"<xf numFmtId="{format}"/>"#))
        .concat();
    let custom = r#"<numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts>"#;
    let mut parts = Parts::default()
        .relating("", &[("main", "officeDocument", "xl/workbook.xml")])
        .with("xl/workbook.xml", workbook)
        .with(
            "xl/styles.xml",
            format!("<styleSheet>{custom}<cellXfs>{styles}</cellXfs></styleSheet>"),
        )
        .relating("xl/workbook.xml", &relationships);
    for ((_, content), path) in sheets.iter().zip(&paths) {
        parts = parts.with(
            &format!("xl/{path}"),
            format!("<worksheet>{content}</worksheet>"),
        );
    }
    parts
}

/// A sheet's cells, each a position such as `B2`, a style and a value.
pub fn cells(cells: &[(&str, u16, &str)]) -> String {
    let cell = |&(at, style, value): &(&str, u16, &str)| match value {
        _ if value.parse::<f64>().is_ok() => {
            format!(r#"<c r="{at}" s="{style}"><v>{value}</v></c>"#)
        }
        _ if value.starts_with('#') => format!(r#"<c r="{at}" t="e"><v>{value}</v></c>"#),
        _ if value.starts_with('=') => format!(r#"<c r="{at}"><f>{}</f></c>"#, &value[1..]),
        _ => format!(r#"<c r="{at}" t="inlineStr"><is><t>{value}</t></is></c>"#),
    };
    format!(
        "<sheetData><row>{}</row></sheetData>",
        cells.iter().map(cell).collect::<String>()
    )
}

/// An Excel 97 workbook with one sheet, `S`. Each cell is a row, a column, a style and a number.
pub fn xls(is_1904: bool, cells: &[(u16, u16, u16, f64)]) -> Vec<u8> {
    compound_file("Workbook", &xls_records(is_1904, cells))
}

pub fn xls_records(is_1904: bool, cells: &[(u16, u16, u16, f64)]) -> Vec<u8> {
    let words = |words: &[u16]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let record = |kind: u16, data: &[u8]| [&words(&[kind, data.len() as u16]), data].concat();
    let begin = |kind| record(0x809, &words(&[0x600, kind, 0, 0, 0, 0, 0, 0]));
    let end = record(0x0A, &[]);

    let mut stream = [begin(0x05), record(0x22, &words(&[is_1904.into()]))].concat();
    stream.extend(record(0x41E, b"\xA4\0\x05\0\x0000000"));
    stream.extend(
        FORMATS
            .iter()
            .flat_map(|&format| record(0xE0, &words(&[0, format, 0, 0, 0, 0, 0, 0, 0, 0]))),
    );
    let sheet = |offset: usize| {
        record(
            0x85,
            &[&(offset as u32).to_le_bytes()[..], b"\0\0\x01\0S"].concat(),
        )
    };
    stream.extend(
        [
            sheet(stream.len() + sheet(0).len() + end.len()),
            end.clone(),
            begin(0x10),
        ]
        .concat(),
    );
    for &(row, column, style, value) in cells {
        stream.extend(record(
            0x203,
            &[words(&[row, column, style]), value.to_le_bytes().into()].concat(),
        ));
    }
    stream.extend(end);
    stream
}

/// An OpenDocument spreadsheet with one sheet, `S`.
pub fn ods(rows: &str) -> Parts {
    Parts::default().with("mimetype", "application/vnd.oasis.opendocument.spreadsheet").with(
        "content.xml",
        format!(r#"<document-content><spreadsheet><table name="S">{rows}</table></spreadsheet></document-content>"#),
    )
}
