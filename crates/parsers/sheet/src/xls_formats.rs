//! The number formats of an Excel 97-2003 workbook.
//!
//! calamine reports only which numbers are dates. Without the rest, 12.5% would read as 0.125, and
//! a postcode would lose its leading zero.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use crate::value::Notation;

const FORMULA: u16 = 0x006;
const END: u16 = 0x00A;
const SHEET: u16 = 0x085;
const SHORT_NUMBERS: u16 = 0x0BD;
const STYLE: u16 = 0x0E0;
const NUMBER: u16 = 0x203;
const SHORT_NUMBER: u16 = 0x27E;
const FORMAT: u16 = 0x41E;
/// The formats `0%` and `0.00%`, which a file need not spell out.
const BUILT_IN: [(u16, Notation); 2] = [(9, Notation::Percent), (10, Notation::Percent)];

#[derive(Default)]
pub struct Formats {
    stream: Vec<u8>,
    sheet_offsets: Vec<usize>,
    by_style: Vec<Notation>,
}

impl Formats {
    pub fn read(content: &[u8]) -> Option<Self> {
        let mut stream = Vec::new();
        let mut file = cfb::CompoundFile::open(Cursor::new(content)).ok()?;
        file.open_stream("Workbook")
            .ok()?
            .read_to_end(&mut stream)
            .ok()?;

        let mut formats = HashMap::from(BUILT_IN);
        let (mut styles, mut sheet_offsets) = (Vec::new(), Vec::new());
        for (kind, data) in records(&stream) {
            match kind {
                FORMAT => formats
                    .extend(word(data, 0).zip(format_code(data).as_deref().map(Notation::of))),
                STYLE => styles.push(word(data, 1)?),
                SHEET => sheet_offsets.push(u32::from_le_bytes(*data.first_chunk()?) as usize),
                _ => {}
            }
        }
        let by_style = styles
            .iter()
            .map(|format| formats.get(format).copied().unwrap_or_default())
            .collect();
        Some(Self {
            stream,
            sheet_offsets,
            by_style,
        })
    }

    /// The notation of each number that has a special one, by row and column.
    pub fn of_sheet(&self, index: usize) -> HashMap<(u32, u32), Notation> {
        let sheet = self
            .sheet_offsets
            .get(index)
            .and_then(|&offset| self.stream.get(offset..));
        let mut notations = HashMap::new();
        for (kind, data) in records(sheet.unwrap_or_default()) {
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
    fn cell(&self, data: &[u8], nth: usize) -> Option<((u32, u32), Notation)> {
        let position = (
            word(data, 0)?.into(),
            u32::from(word(data, 1)?) + nth as u32,
        );
        let notation = *self.by_style.get(usize::from(word(data, 2 + 3 * nth)?))?;
        (notation != Notation::Plain).then_some((position, notation))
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
fn format_code(data: &[u8]) -> Option<String> {
    let (flags, text) = data.get(4..)?.split_first()?;
    Some(match flags & 1 {
        0 => text.iter().copied().map(char::from).collect(),
        _ => String::from_utf16_lossy(
            &(0..)
                .map_while(|index| word(text, index))
                .collect::<Vec<_>>(),
        ),
    })
}
