//! Recognises UTF-16 and UTF-32, which look like binary data until they are decoded.

/// An encoding whose units are `width` bytes long.
#[derive(Clone, Copy)]
pub struct Wide {
    pub width: usize,
    pub big_endian: bool,
}

/// Looks for a byte-order mark, and failing that for ASCII padded with zero bytes.
pub fn detect(content: &[u8]) -> Option<Wide> {
    let head = &content[..content.len().min(512)];
    let candidates = [(4, false), (4, true), (2, false), (2, true)]
        .map(|(width, big_endian)| Wide { width, big_endian });
    let is_marked = |wide: &Wide| wide.units(head).next() == Some(0xFEFF);
    let is_padded_ascii = |wide: &Wide| {
        let ascii = wide
            .units(head)
            .filter(|unit| matches!(unit, 9 | 10 | 13 | 32..127))
            .count();
        ascii * 2 > head.len() / wide.width && wide.units(head).all(|unit| unit != 0)
    };
    candidates
        .into_iter()
        .find(is_marked)
        .or_else(|| candidates.into_iter().find(is_padded_ascii))
}

impl Wide {
    /// One character for each unit: right for UTF-32, and near enough for sniffing UTF-16.
    pub fn characters(self, content: &[u8]) -> impl Iterator<Item = char> {
        self.units(content)
            .map(|unit| char::from_u32(unit).unwrap_or('\u{FFFD}'))
    }

    fn units(self, content: &[u8]) -> impl Iterator<Item = u32> {
        let append = |unit: u32, &byte: &u8| unit << 8 | u32::from(byte);
        content
            .chunks_exact(self.width)
            .map(move |bytes| match self.big_endian {
                true => bytes.iter().fold(0, append),
                false => bytes.iter().rfold(0, append),
            })
    }
}
