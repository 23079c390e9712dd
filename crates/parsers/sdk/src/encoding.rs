//! Bytes to text, whether or not anyone said which encoding they have.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::sniff::wide::{self, Wide};
use crate::{Failure, Request, count, unreadable};

/// How much of the text, from its first non-ASCII byte, a guess looks at.
const GUESS_BYTES: usize = 64 << 10;

/// Decodes `content`, and ends every line with `\n`.
///
/// The first of these decides: the `encoding` option, the marks of UTF-16 or UTF-32, valid UTF-8,
/// the media type's charset, the label that the document `declared`, a guess. A guess, and bytes
/// that fit no character, are added to `warnings`.
pub fn decode<'a>(
    content: &'a [u8],
    request: &Request,
    declared: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<Cow<'a, str>, Failure> {
    let mut read = |encoding| decode_as(encoding, content, warnings);
    let mut text = match (request.option("encoding"), wide::detect(content)) {
        (Some(label), _) => {
            read(by_label(label).ok_or_else(|| unreadable(format!("unknown encoding {label:?}")))?)
        }
        (
            _,
            Some(Wide {
                width: 2,
                big_endian: true,
            }),
        ) => read(UTF_16BE),
        (
            _,
            Some(Wide {
                width: 2,
                big_endian: false,
            }),
        ) => read(UTF_16LE),
        (_, Some(utf32)) => utf32.characters(content).collect(),
        (_, None) => {
            let labels = [request.charset(), declared];
            let encoding = choose(content, labels.into_iter().flatten(), warnings);
            decode_as(encoding, content, warnings)
        }
    };
    // The first is a byte-order mark, and the second ends a file written for DOS.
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

fn by_label(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).filter(|&encoding| encoding != REPLACEMENT)
}

fn decode_as<'a>(
    encoding: &'static Encoding,
    content: &'a [u8],
    warnings: &mut Vec<String>,
) -> Cow<'a, str> {
    let (text, had_errors) = encoding.decode_without_bom_handling(content);
    if had_errors {
        let damaged = count(text.matches('\u{FFFD}').count(), "character");
        warnings.push(format!(
            "{damaged} could not be read as {}",
            encoding.name()
        ));
    }
    text
}

fn choose<'a>(
    content: &[u8],
    labels: impl Iterator<Item = &'a str>,
    warnings: &mut Vec<String>,
) -> &'static Encoding {
    let mut legacy = labels
        .filter_map(by_label)
        .filter(|e| e.output_encoding() != UTF_8);
    let ascii = Encoding::ascii_valid_up_to(content);
    if ascii == content.len() {
        // ISO-2022-JP spells Japanese in ASCII bytes.
        return legacy.next().unwrap_or(UTF_8);
    }
    if is_mostly_utf8(&content[ascii..]) {
        return UTF_8;
    }
    legacy.next().unwrap_or_else(|| {
        let sample = &content[ascii.saturating_sub(64)..content.len().min(ascii + GUESS_BYTES)];
        let encoding = guess(sample);
        let name = encoding.name();
        warnings.push(format!(
            "guessed the encoding {name}; the encoding option overrides it"
        ));
        encoding
    })
}

/// Other encodings rarely form valid UTF-8 by chance, so a few bad bytes mean damage.
fn is_mostly_utf8(content: &[u8]) -> bool {
    if Encoding::utf8_valid_up_to(content) == content.len() {
        return true;
    }
    let (mut good, mut bad) = (0, 0);
    for chunk in content.utf8_chunks() {
        good += chunk.valid().bytes().filter(|&byte| byte >= 0xC0).count();
        bad += usize::from(!chunk.invalid().is_empty());
    }
    good >= 2 * bad || content.starts_with(b"\xEF\xBB\xBF")
}

fn guess(sample: &[u8]) -> &'static Encoding {
    // Statistics need evidence. A few scattered accents are most often Western European.
    let accents = sample.iter().filter(|byte| !byte.is_ascii()).count();
    let has_foreign_word = sample
        .windows(3)
        .any(|run| run.iter().all(|byte| !byte.is_ascii()));
    if accents < 12 && !has_foreign_word {
        return WINDOWS_1252;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    detector.guess(None, Utf8Detection::Deny)
}
