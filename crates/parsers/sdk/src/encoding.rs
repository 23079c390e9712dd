//! Bytes to text, whether or not anyone said which encoding they have.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};

use crate::{Failure, Request, count, unreadable};

/// Decodes `content`, and ends every line with `\n`.
///
/// The first of these decides: the `encoding` option, a byte-order mark, valid UTF-8, the media type's
/// charset, the label that the document `declared`, a guess. A guess, and bytes that fit no character,
/// are added to `warnings`.
pub fn decode<'a>(
    content: &'a [u8],
    request: &Request,
    declared: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<Cow<'a, str>, Failure> {
    let is_utf8 = || !content.is_ascii() && str::from_utf8(content).is_ok();
    let mut labels = request.charset().into_iter().chain(declared);
    let encoding = stated(content, request)?
        .or_else(|| is_utf8().then_some(UTF_8))
        .or_else(|| labels.find_map(by_label).map(Encoding::output_encoding))
        .unwrap_or_else(|| guess(content, warnings));
    let (mut text, had_errors) = encoding.decode_with_bom_removal(content);
    if had_errors {
        let damaged = count(text.matches('\u{FFFD}').count(), "character");
        warnings.push(format!(
            "{damaged} could not be read as {}",
            encoding.name()
        ));
    }
    // The first is a second byte-order mark, and the others end a file that was written for DOS.
    let trimmed = text
        .trim_start_matches('\u{FEFF}')
        .trim_end_matches(['\u{1A}', '\0']);
    if trimmed.contains('\r') {
        text = trimmed
            .replace("\r\r\n", "\n")
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .into();
    } else if trimmed.len() < text.len() {
        text = trimmed.to_owned().into();
    }
    Ok(text)
}

/// The encoding that the user has named, or that a byte-order mark shows.
pub(crate) fn stated(
    content: &[u8],
    request: &Request,
) -> Result<Option<&'static Encoding>, Failure> {
    match request.option("encoding") {
        Some(label) => by_label(label)
            .map(Some)
            .ok_or_else(|| unreadable(format!("unknown encoding {label:?}"))),
        None => Ok(Encoding::for_bom(content).map(|(encoding, _)| encoding)),
    }
}

fn by_label(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
}

fn guess(content: &[u8], warnings: &mut Vec<String>) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(content, true);
    let encoding = detector.guess(None, Utf8Detection::Allow);
    if encoding != UTF_8 {
        warnings.push(format!(
            "guessed the encoding {}; the encoding option overrides it",
            encoding.name()
        ));
    }
    encoding
}
