//! OpenDocument spreadsheets.
//!
//! calamine expands these into full grids, which a cell in a far corner makes too large, and does
//! not report their merged cells. So they are read here, as a stream.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Read};

use cofferdam_parser_common::{SymbolFont, script_at};
use cofferdam_parser_package::{Package, damaged};
use cofferdam_parser_sdk::markdown::{Script, Table};
use cofferdam_parser_sdk::{Failure, unreadable};
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::book::Book;
use crate::notation::Notation;
use crate::value;

const MAX_SPACES: u32 = 100;

pub fn read(content: &[u8], book: &mut Book) -> Result<(), Failure> {
    let mut package = Package::open(content)?;
    if read_small_part(&mut package, "META-INF/manifest.xml").contains("encryption-data") {
        return Err(unreadable(
            "the file is encrypted: save a copy without its password",
        ));
    }
    book.document.title = title(&read_small_part(&mut package, "meta.xml"));

    let (part, _) = package
        .part("content.xml")?
        .ok_or_else(|| damaged("content.xml is missing"))?;
    let mut xml = Reader::from_reader(BufReader::new(part));
    xml.config_mut().expand_empty_elements = true;
    let mut sheets = Sheets::default();
    let (mut buffer, mut skipped) = (Vec::new(), Vec::new());
    loop {
        buffer.clear();
        match xml.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) if tag.local_name().as_ref() == "dde-links" => {
                xml.read_to_end_into(tag.name(), &mut skipped)
                    .map_err(damaged)?;
            }
            Event::Start(tag) => sheets.open(&tag, book),
            Event::End(tag) => sheets.close(tag.local_name().as_ref(), book)?,
            Event::Text(text) => sheets.push(&text.xml10_content()),
            Event::CData(text) => sheets.push(&text.xml10_content()),
            Event::GeneralRef(reference) => sheets.push(&resolve(&reference)),
            Event::Eof if sheets.name.is_some() => return Err(damaged("content.xml is truncated")),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Sheets {
    style: String,
    hidden_styles: HashSet<String>,
    text_styles: HashMap<String, TextStyle>,
    /// Of the spans that are open.
    spans: Vec<TextStyle>,
    name: Option<String>,
    is_wanted: bool,
    is_hidden: bool,
    table: Table,
    row: u32,
    row_repeats: u32,
    column: u32,
    cell: Cell,
    /// The text of the cell, or of the comment or drawing that is open within it.
    text: Text,
    /// Those that wait for such a one to end.
    outer_texts: Vec<Text>,
    in_paragraph: bool,
}

type TextStyle = (Option<Script>, Option<SymbolFont>);

#[derive(Default)]
struct Text(Vec<(String, Option<Script>)>);

impl Text {
    fn take(&mut self) -> String {
        let pieces = std::mem::take(&mut self.0);
        Script::join(pieces.iter().map(|(text, script)| (text.as_str(), *script)))
    }
}

#[derive(Default)]
struct Cell {
    /// The typed value, which unlike the text does not depend on the locale.
    value: Option<String>,
    /// The same of a number that is no percentage.
    number: Option<f64>,
    link: Option<String>,
    comment_mark: String,
    repeats: u32,
    rows_spanned: u32,
}

fn is_aside(name: &str) -> bool {
    matches!(
        name,
        "annotation" | "frame" | "custom-shape" | "rect" | "ellipse" | "caption"
    )
}

impl Sheets {
    fn open(&mut self, tag: &BytesStart, book: &mut Book) {
        match tag.local_name().as_ref() {
            "style" => self.style = attribute(tag, "name").unwrap_or_default(),
            "table-properties" if attribute(tag, "display").as_deref() == Some("false") => {
                self.hidden_styles.insert(self.style.clone());
            }
            "text-properties" => {
                let script =
                    attribute(tag, "text-position").and_then(|position| script_at(&position));
                let font = attribute(tag, "font-name").and_then(|name| SymbolFont::named(&name));
                self.text_styles.insert(self.style.clone(), (script, font));
            }
            "table" => {
                let name = self.name.insert(attribute(tag, "name").unwrap_or_default());
                self.is_wanted = book.wants(name);
                self.is_hidden = attribute(tag, "style-name")
                    .is_some_and(|style| self.hidden_styles.contains(&style));
                self.row = 0;
            }
            "table-row" => {
                (self.column, self.row_repeats) = (0, amount(tag, "number-rows-repeated"))
            }
            "table-cell" | "covered-table-cell" => {
                (self.cell, self.text) = (Cell::read(tag), Text::default())
            }
            "p" | "h" => self.in_paragraph = true,
            "span" => {
                let style =
                    attribute(tag, "style-name").and_then(|name| self.text_styles.get(&name));
                self.spans.push(style.copied().unwrap_or_default());
            }
            "a" if self.outer_texts.is_empty() => self.cell.link = attribute(tag, "href"),
            "s" => self.push(&" ".repeat(amount(tag, "c").min(MAX_SPACES) as usize)),
            "tab" => self.push(" "),
            "line-break" => self.push("\n"),
            "object" if self.is_wanted => book.omissions.add("chart"),
            "control" if self.is_wanted => book.omissions.add("form control"),
            name if is_aside(name) => self.outer_texts.push(std::mem::take(&mut self.text)),
            _ => {}
        }
    }

    fn push(&mut self, text: &str) {
        if self.in_paragraph && self.is_wanted {
            let (script, font) = self.spans.last().copied().unwrap_or_default();
            self.text
                .0
                .push((SymbolFont::read(font, text).into(), script));
        }
    }

    fn close(&mut self, name: &str, book: &mut Book) -> Result<(), Failure> {
        match name {
            "p" | "h" => {
                self.push("\n");
                self.in_paragraph = false;
            }
            "span" => _ = self.spans.pop(),
            "table-cell" if self.is_wanted => self.place_cell(book)?,
            "covered-table-cell" => self.column = self.column.saturating_add(self.cell.repeats),
            "table-row" => self.row = self.row.saturating_add(self.row_repeats),
            "table" => {
                let table = std::mem::take(&mut self.table);
                if let Some(name) = self.name.take().filter(|_| self.is_wanted) {
                    book.add(&name, self.is_hidden, table)?;
                }
            }
            name if is_aside(name) => {
                let text =
                    std::mem::replace(&mut self.text, self.outer_texts.pop().unwrap_or_default())
                        .take();
                match name {
                    "annotation" if self.is_wanted => {
                        self.cell.comment_mark = book.add_comment(None, &text)
                    }
                    _ => book.add_text_box(&text),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn place_cell(&mut self, book: &mut Book) -> Result<(), Failure> {
        let columns = self.column..self.column.saturating_add(self.cell.repeats);
        self.column = columns.end;
        let shown = self.text.take();
        let mut text = match self.cell.number.filter(|_| adds_meaning(shown.trim())) {
            Some(number) => value::as_shown(&shown, number),
            None => self.cell.value.take().unwrap_or(shown),
        };
        if let Some(url) = &self.cell.link {
            text = book.add_link(&text, url);
        }
        let text = text.trim().to_owned() + &self.cell.comment_mark;
        if text.is_empty() || columns.is_empty() {
            return Ok(());
        }
        let cells = (self.row_repeats as usize).saturating_mul(columns.len());
        Failure::check_size(cells.saturating_mul(text.len()))?;
        for row in self.row..self.row.saturating_add(self.row_repeats) {
            columns
                .clone()
                .try_for_each(|column| self.table.set(row, column, &text))?;
        }
        let last_row = self
            .row
            .saturating_add(self.cell.rows_spanned.saturating_sub(1));
        self.table
            .continue_down(self.row.saturating_add(1)..=last_row, columns.start);
        Ok(())
    }
}

/// Whether a number is shown with a unit, or as a code, and not only in some locale's way.
fn adds_meaning(shown: &str) -> bool {
    let digits = shown.trim_matches(['-', '−', '(', ')']);
    let is_padded = digits
        .strip_prefix('0')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let digits = digits.replace("E+", "").replace("E-", "");
    is_padded
        || digits
            .contains(|c: char| !c.is_ascii_digit() && !c.is_whitespace() && !".,'’#".contains(c))
}

impl Cell {
    fn read(tag: &BytesStart) -> Self {
        let mut cell = Self {
            repeats: 1,
            rows_spanned: 1,
            ..Self::default()
        };
        let (mut notation, mut number, mut is_error) = (Notation::Plain, None, false);
        for found in tag.attributes().with_checks(false).flatten() {
            match (found.key.local_name().as_ref(), &*found.value) {
                ("value-type", "percentage") => notation = Notation::Percent,
                ("value-type", "error") => is_error = true,
                ("value", text) => number = text.parse().ok(),
                ("date-value", text) => cell.value = Some(value::iso_date(text)),
                ("time-value", text) => cell.value = value::iso_duration(text),
                ("boolean-value", text) => {
                    cell.value = Some(value::boolean(text == "true").to_owned())
                }
                ("number-columns-repeated", text) => cell.repeats = text.parse().unwrap_or(1),
                ("number-rows-spanned", text) => cell.rows_spanned = text.parse().unwrap_or(1),
                _ => {}
            }
        }
        if let Some(number) = number.filter(|_| !is_error) {
            cell.value = Some(value::number(number, &notation));
            cell.number = matches!(notation, Notation::Plain).then_some(number);
        }
        cell
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let found = tag
        .attributes()
        .with_checks(false)
        .flatten()
        .find(|found| found.key.local_name().as_ref() == name)?;
    Some(
        found
            .normalized_value(XmlVersion::Implicit1_0)
            .ok()?
            .into_owned(),
    )
}

fn amount(tag: &BytesStart, name: &str) -> u32 {
    attribute(tag, name)
        .and_then(|amount| amount.parse().ok())
        .unwrap_or(1)
}

fn resolve(reference: &BytesRef) -> String {
    match reference.resolve_char_ref() {
        Ok(Some(character)) => character.into(),
        _ => quick_xml::escape::resolve_xml_entity(&reference.xml10_content())
            .unwrap_or("")
            .to_owned(),
    }
}

/// The start of a part that the cells do not depend on, or nothing if it cannot be read.
fn read_small_part(package: &mut Package, path: &str) -> String {
    let mut text = String::new();
    if let Ok(Some((part, _))) = package.part(path) {
        _ = part.take(1 << 20).read_to_string(&mut text);
    }
    text
}

fn title(meta: &str) -> Option<String> {
    let title = meta.split_once("<dc:title>")?.1.split_once('<')?.0;
    Some(quick_xml::escape::unescape(title).ok()?.into_owned())
}
