//! From bytes, as some editor saved them, to text.

use std::borrow::Cow;

use crate::ValueError;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, and with any line ending.
pub fn decode(bytes: &[u8]) -> Result<String, ValueError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8_lossy(bytes),
    };
    // DOS editors end a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");

    // Text pasted from a web page is indented with no-break spaces.
    let is_indent = |character: char| character.is_whitespace() && character != '\n';
    Ok(text
        .split_inclusive('\n')
        .map(|line| line.trim_start_matches(is_indent))
        .collect())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, ValueError> {
    let (pairs, odd) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    let text = String::from_utf16(&units).ok().filter(|_| odd.is_empty());
    text.map(Cow::Owned)
        .ok_or_else(|| "it looks like UTF-16 but is damaged; save it as UTF-8".into())
}
