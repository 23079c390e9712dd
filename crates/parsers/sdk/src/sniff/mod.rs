//! Tells a document's format from its content. Every built-in parser starts here, so they agree.

mod container;
mod textual;

use crate::{Failure, Format, Request, encoding, unreadable};

/// Files that people try to open and no parser reads, by their first bytes.
const UNSUPPORTED: &[(&[u8], &str)] = &[
    (b"\x1F\x8B", "a gzip archive"),
    (b"\xFD7zXZ\0", "an xz archive"),
    (b"\x28\xB5\x2F\xFD", "a Zstandard archive"),
    (b"7z\xBC\xAF", "a 7-Zip archive"),
    (b"Rar!\x1A", "a RAR archive"),
    (b"\x7FELF", "a program"),
    (b"II*\0", "a TIFF picture"),
    (b"MM\0*", "a TIFF picture"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"\xFF\xFE\0\0", "text in UTF-32"),
    (b"\0\0\xFE\xFF", "text in UTF-32"),
];

/// The format of `content`, if it is one of those that the caller `reads`.
///
/// The request's `format` beats the content, and the content beats the name and the media type.
/// A format that another parser reads is [`Failure::OtherFormat`].
pub fn identify(content: &[u8], request: &Request, reads: &[Format]) -> Result<Format, Failure> {
    if content.is_empty() {
        return Err(unreadable("the file is empty"));
    }
    let format = match &request.format {
        Some(name) => confirm(name, content, request)?,
        None => sniff(content, request, Format::hinted_by(request))?,
    };
    if reads.contains(&format) {
        Ok(format)
    } else {
        Err(Failure::OtherFormat(format.name().to_owned()))
    }
}

/// A warning, if the name or the media type promised a kind of file that this text is not.
pub fn mislabelled(request: &Request) -> Option<String> {
    let hint =
        Format::hinted_by(request).filter(|hint| !hint.is_textual() && request.format.is_none())?;
    Some(format!(
        "the file is labelled {}, but holds only text",
        hint.name()
    ))
}

fn confirm(name: &str, content: &[u8], request: &Request) -> Result<Format, Failure> {
    let wanted =
        Format::from_name(name).ok_or_else(|| unreadable(format!("unknown format {name:?}")))?;
    let found = sniff(content, request, Some(wanted))?;
    // Any text can be read as any textual format: HTML as its source, for one.
    if found == wanted || (found.is_textual() && wanted.is_textual()) {
        return Ok(wanted);
    }
    Err(unreadable(format!(
        "the content is {}, not {}",
        found.name(),
        wanted.name()
    )))
}

fn sniff(content: &[u8], request: &Request, hint: Option<Format>) -> Result<Format, Failure> {
    let text = textual::sniff(content, encoding::stated(content, request)?, hint);
    // A text can begin with a signature that is made of letters.
    let is_signed = |signature: &[u8], format| {
        content.starts_with(signature) && (text.is_none() || hint == Some(format))
    };
    match content {
        [0x89, b'P', b'N', b'G', ..] => return Ok(Format::Png),
        [0xFF, 0xD8, 0xFF, ..] => return Ok(Format::Jpeg),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return container::zip(content, hint),
        [0xD0, 0xCF, 0x11, 0xE0, ..] => return container::compound_file(content, hint),
        _ if is_signed(b"GIF87a", Format::Gif) || is_signed(b"GIF89a", Format::Gif) => {
            return Ok(Format::Gif);
        }
        _ if is_signed(b"RIFF", Format::Webp) && content.get(8..12) == Some(b"WEBP") => {
            return Ok(Format::Webp);
        }
        _ if content.starts_with(b"{\\rtf") => return Ok(Format::Rtf),
        _ => {}
    }
    if let Some((_, kind)) = UNSUPPORTED
        .iter()
        .find(|(magic, _)| content.starts_with(magic))
    {
        return Err(unsupported(kind));
    }
    if is_pdf(content, text.is_none() || hint == Some(Format::Pdf)) {
        return Ok(Format::Pdf);
    }
    text.ok_or_else(|| match hint.filter(|hint| !hint.is_textual()) {
        Some(hint) => unreadable(format!(
            "the file is labelled {}, but is damaged or holds binary data of an unknown format",
            hint.name()
        )),
        None => unreadable("the file holds binary data of an unknown format; if it is UTF-16, give the encoding option"),
    })
}

/// Viewers accept junk before a PDF's header, but a text may well mention `%PDF-`.
fn is_pdf(content: &[u8], allow_junk: bool) -> bool {
    let head = &content[..content.len().min(1024)];
    (head.trim_ascii_start().starts_with(b"%PDF-")
        && content.windows(4).any(|window| window == b" obj"))
        || (allow_junk && head.windows(5).any(|window| window == b"%PDF-"))
}

fn unsupported(kind: &str) -> Failure {
    unreadable(format!("the file is {kind}, which no parser reads"))
}
