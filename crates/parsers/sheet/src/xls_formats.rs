//! The number formats of an Excel 97-2003 workbook.
//!
//! calamine reports only which numbers are dates. Without the rest, 12.5% would read as 0.125, and
//! a postcode would lose its leading zero. In a file of Excel 95's, it is wrong about the dates too.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use cofferdam_parser_common::Omissions;

use crate::notation::Notation;

const FORMULA: u16 = 0x006;
const END: u16 = 0x00A;
const COMMENT: u16 = 0x01C;
const FONT: u16 = 0x031;
const SHEET: u16 = 0x085;
const SHORT_NUMBERS: u16 = 0x0BD;
const STYLE: u16 = 0x0E0;
const OBJECT: u16 = 0x05D;
const LINK: u16 = 0x1B8;
const NUMBER: u16 = 0x203;
const SHORT_NUMBER: u16 = 0x27E;
const FORMAT: u16 = 0x41E;
const BEGIN: u16 = 0x809;
const EXCEL_97: u16 = 0x600;
/// The kind of [`OBJECT`] that is only a comment's frame.
const FRAME_OF_COMMENT: u16 = 0x19;

#[derive(Default)]
pub struct Formats {
    stream: Vec<u8>,
    sheet_offsets: Vec<usize>,
    by_style: Vec<Notation>,
    pub is_excel_95: bool,
    /// Some font is a superscript's or a subscript's.
    pub has_scripts: bool,
}

impl Formats {
    pub fn read(content: &[u8]) -> Option<Self> {
        let mut stream = Vec::new();
        let mut file = cfb::CompoundFile::open(Cursor::new(content)).ok()?;
        let name = if file.exists("Workbook") {
            "Workbook"
        } else {
            "Book"
        };
        file.open_stream(name).ok()?.read_to_end(&mut stream).ok()?;

        let mut found = Self::default();
        let (mut codes, mut styles) = (HashMap::new(), Vec::new());
        for (kind, data) in records(&stream) {
            match kind {
                BEGIN => found.is_excel_95 = word(data, 0)? < EXCEL_97,
                FONT => found.has_scripts |= word(data, 4).is_some_and(|script| script != 0),
                FORMAT => codes.extend(word(data, 0).zip(format_code(data, found.is_excel_95))),
                STYLE => styles.push(word(data, 1)?),
                SHEET => found
                    .sheet_offsets
                    .push(u32::from_le_bytes(*data.first_chunk()?) as usize),
                _ => {}
            }
        }
        // A file need not spell out the built-in formats.
        let code = |id: &u16| {
            codes
                .get(id)
                .map(String::as_str)
                .or(ssfmt::format_code_from_id((*id).into()))
        };
        found.by_style = styles
            .iter()
            .map(|id| code(id).map(Notation::of).unwrap_or_default())
            .collect();
        Some(Self { stream, ..found })
    }

    /// The notation of each number that has a special one, by row and column. Also counts what calamine does not read.
    pub fn of_sheet(
        &self,
        index: usize,
        omissions: &mut Omissions,
    ) -> HashMap<(u32, u32), &Notation> {
        let sheet = self
            .sheet_offsets
            .get(index)
            .and_then(|&offset| self.stream.get(offset..));
        let mut notations = HashMap::new();
        for (kind, data) in records(sheet.unwrap_or_default()) {
            match kind {
                COMMENT => omissions.add("comment"),
                LINK => omissions.add("link"),
                OBJECT if word(data, 2) != Some(FRAME_OF_COMMENT) => omissions.add("drawn object"),
                _ => {}
            }
            let cells = match kind {
                FORMULA | NUMBER | SHORT_NUMBER => 1,
                SHORT_NUMBERS => data.len().saturating_sub(6) / 6,
                _ => 0,
            };
            notations.extend((0..cells).filter_map(|nth| self.cell(data, nth)));
        }
        notations
    }

    /// A record starts with a row and a column. Then each cell has a style and, if short, two words.
    fn cell(&self, data: &[u8], nth: usize) -> Option<((u32, u32), &Notation)> {
        let position = (
            word(data, 0)?.into(),
            u32::from(word(data, 1)?) + nth as u32,
        );
        let notation = self.by_style.get(usize::from(word(data, 2 + 3 * nth)?))?;
        (!matches!(notation, Notation::Plain)).then_some((position, notation))
    }
}

/// The kind and data of each record, up to the end of the workbook's header or of a sheet's cells.
fn records(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, length) = (word(rest, 0)?, word(rest, 1)?);
        let data;
        (data, rest) = rest[4..].split_at_checked(length.into())?;
        (kind != END).then_some((kind, data))
    })
}

fn word(data: &[u8], index: usize) -> Option<u16> {
    data.as_chunks()
        .0
        .get(index)
        .copied()
        .map(u16::from_le_bytes)
}

/// After the format's number and length, a flag says whether a character takes two bytes.
/// Excel 95 has a shorter length, and no flag.
fn format_code(data: &[u8], is_excel_95: bool) -> Option<String> {
    let (flags, text) = match is_excel_95 {
        true => (&0, data.get(3..)?),
        false => data.get(4..)?.split_first()?,
    };
    Some(match flags & 1 {
        0 => text.iter().copied().map(char::from).collect(),
        _ => String::from_utf16_lossy(
            &(0..)
                .map_while(|index| word(text, index))
                .collect::<Vec<_>>(),
        ),
    })
}
