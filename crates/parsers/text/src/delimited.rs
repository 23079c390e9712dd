//! CSV and TSV. Values are shown as they were written: no date or number is interpreted.

use cofferdam_parser_sdk::markdown::Table;
use cofferdam_parser_sdk::{Document, Failure, Format, Request, count, unreadable};

use crate::fields::Fields;
use crate::separator;

pub fn read(
    text: &str,
    format: Format,
    request: &Request,
    document: &mut Document,
) -> Result<(), Failure> {
    let (declared, body) = split_declaration(text);
    let separator = match request.option("separator") {
        Some("tab" | "\\t") => b'\t',
        Some(option) if option.len() == 1 => option.as_bytes()[0],
        Some(option) => {
            return Err(unreadable(format!(
                "separator is one character or tab, not {option:?}"
            )));
        }
        None => {
            let usual = if format == Format::Tsv { b'\t' } else { b',' };
            match declared {
                Some(declared) => declared,
                None if separator::is_one_column_of_numbers(body) => {
                    let warning =
                        "read the commas as part of the numbers; the separator option overrides it";
                    document.warnings.push(warning.to_owned());
                    b';'
                }
                None => separator::detect(body).unwrap_or(usual),
            }
        }
    };

    let mut table = Table::default();
    let (mut row, mut column) = (0, 0);
    let (mut stray_quotes, mut first_stray_row) = (0, None);
    for field in Fields::new(body, separator) {
        table.set(row, column, &field.text)?;
        if field.has_stray_quote {
            stray_quotes += 1;
            first_stray_row.get_or_insert(row + 1);
        }
        (row, column) = if field.ends_row {
            (row + 1, 0)
        } else {
            (row, column + 1)
        };
    }
    if let Some(row) = first_stray_row {
        let fields = count(stray_quotes, "field");
        let warning = format!("kept the unbalanced quotes of {fields}, the first in row {row}");
        document.warnings.push(warning);
    }
    document.format = if separator == b'\t' {
        Format::Tsv
    } else {
        Format::Csv
    }
    .name()
    .to_owned();
    document.markdown = table.finish_with_titles()?;
    Ok(())
}

/// Excel reads a first line such as `sep=;` as the name of the separator.
fn split_declaration(text: &str) -> (Option<u8>, &str) {
    let Some((first, rest)) = text.split_once('\n') else {
        return (None, text);
    };
    match first.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] => (Some(*separator), rest),
        _ => (None, text),
    }
}
