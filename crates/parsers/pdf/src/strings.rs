//! Strings that are text in themselves, such as a title, rather than codes for a font.

use hayro_syntax::object::Object;

/// PDFDocEncoding from 128 to 160. Elsewhere it agrees with Latin-1.
const DOC_ENCODING: &str = "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž\u{FFFD}€";

pub fn decode(bytes: &[u8]) -> String {
    if let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(bytes) {
        return encoding
            .decode_without_bom_handling(&bytes[mark..])
            .0
            .into_owned();
    }
    let special = |byte: u8| DOC_ENCODING.chars().nth(byte.checked_sub(128)?.into());
    bytes
        .iter()
        .map(|&byte| special(byte).unwrap_or(byte.into()))
        .collect()
}

/// The text of a string, a name or a number.
pub fn of(object: &Object) -> Option<String> {
    match object {
        Object::String(string) => Some(decode(string.as_bytes())),
        Object::Name(name) => Some(name.as_str().into()),
        Object::Number(number) => Some(number.as_f64().to_string()),
        _ => None,
    }
}

/// The same, or that of each item of an array.
pub fn all_of(object: &Object) -> Vec<String> {
    match object {
        Object::Array(items) => items
            .iter::<Object>()
            .filter_map(|item| of(&item))
            .collect(),
        other => of(other).into_iter().collect(),
    }
}
