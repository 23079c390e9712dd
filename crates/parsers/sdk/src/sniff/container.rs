//! Tells apart the formats that share a container, by the names inside. Nothing is unpacked.

use super::unsupported;
use crate::{Failure, Format, unreadable};

const OPEN_DOCUMENT: &[u8] = b"mimetypeapplication/vnd.oasis.opendocument.";

pub fn zip(content: &[u8], hint: Option<Format>) -> Result<Format, Failure> {
    let names = zip_names(content)
        .ok_or_else(|| unreadable("the file is a truncated or damaged zip archive"))?;
    let has = |prefix: &str| {
        let prefix = prefix.as_bytes();
        let is_same = |(a, b): (&u8, &u8)| a.eq_ignore_ascii_case(b) || (*a, *b) == (b'\\', b'/');
        names
            .iter()
            .any(|name| name.len() >= prefix.len() && name.iter().zip(prefix).all(is_same))
    };
    // Only the package's own relationships say where its main part is, but its name is usual.
    let has_part =
        |part: &str| has("_rels/.rels") && names.iter().any(|name| name.ends_with(part.as_bytes()));
    // OpenDocument puts its media type first and uncompressed.
    let open_document = content
        .get(30..)
        .and_then(|rest| rest.strip_prefix(OPEN_DOCUMENT));
    match open_document {
        Some(kind) if kind.starts_with(b"spreadsheet") => Ok(Format::Ods),
        Some(kind) if kind.starts_with(b"text") => Ok(Format::Odt),
        Some(_) => Err(unsupported("an OpenDocument presentation or drawing")),
        None if has("META-INF/container.xml") => Ok(Format::Epub),
        None if has("word/") => Ok(Format::Docx),
        None if has("ppt/") => Ok(Format::Pptx),
        None if has("xl/workbook.bin") => Err(unsupported("a binary Excel workbook (XLSB)")),
        None if has("xl/") => Ok(Format::Xlsx),
        None if has_part("workbook.xml") => Ok(Format::Xlsx),
        None if has_part("document.xml") => Ok(Format::Docx),
        None if has_part("presentation.xml") => Ok(Format::Pptx),
        None if has("_rels/.rels")
            && let Some(hint @ (Format::Docx | Format::Pptx | Format::Xlsx)) = hint =>
        {
            Ok(hint)
        }
        None if has("content.xml") && hint == Some(Format::Odt) => Ok(Format::Odt),
        None if has("content.xml") && has("mimetype") => Ok(Format::Ods),
        None => Err(unsupported("a zip archive")),
    }
}

/// The names in the central directory, which a truncated archive has lost.
fn zip_names(content: &[u8]) -> Option<Vec<&[u8]>> {
    let number = |bytes: &[u8], at: usize, size: usize| {
        let field = bytes.get(at..at + size)?;
        Some(
            field
                .iter()
                .rev()
                .fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        )
    };
    let tail = &content[content.len().saturating_sub(66 << 10)..];
    let last = |magic: &[u8]| Some(&tail[tail.windows(4).rposition(|window| window == magic)?..]);
    let start = match number(last(b"PK\x05\x06")?, 16, 4)? {
        0xFFFF_FFFF => number(last(b"PK\x06\x06")?, 48, 4)?,
        start => start,
    };

    let mut rest = content.get(start..)?;
    let mut names = Vec::new();
    while rest.starts_with(b"PK\x01\x02") {
        let name_end = 46 + number(rest, 28, 2)?;
        names.push(rest.get(46..name_end)?);
        rest = rest.get(name_end + number(rest, 30, 2)? + number(rest, 32, 2)?..)?;
    }
    rest.starts_with(b"PK").then_some(names)
}

/// Microsoft's compound files hold the formats of Office 97, and every encrypted newer one.
pub fn compound_file(content: &[u8], hint: Option<Format>) -> Result<Format, Failure> {
    // Directory entries are 128 bytes long and aligned, and start with a name in UTF-16.
    let has = |name: &str| {
        let name: Vec<_> = name.bytes().chain([0]).flat_map(|byte| [byte, 0]).collect();
        content
            .chunks_exact(128)
            .any(|entry| entry[..name.len()].eq_ignore_ascii_case(&name))
    };
    if has("EncryptedPackage") {
        return Err(unreadable(
            "the file is encrypted: save a copy without its password",
        ));
    }
    let is_workbook = has("Workbook") || has("Book");
    // Each of these formats can embed the others.
    if is_workbook && hint == Some(Format::Xls) {
        Ok(Format::Xls)
    } else if has("PowerPoint Document") && (hint == Some(Format::Ppt) || !has("WordDocument")) {
        Ok(Format::Ppt)
    } else if has("WordDocument") {
        Ok(Format::Doc)
    } else if has("__properties_version1.0") {
        Err(unreadable(
            "the file is a message of Outlook's: save it as EML",
        ))
    } else if is_workbook {
        Ok(Format::Xls)
    } else {
        Err(unreadable(
            "the file is a truncated, damaged or unknown kind of Office 97-2003 file",
        ))
    }
}
