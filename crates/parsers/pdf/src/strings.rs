//! Strings that are text in themselves, such as a title, rather than codes for a font.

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
