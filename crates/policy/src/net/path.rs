//! The path of a request. It is sent on unchanged, so every way that a server might read it counts.

use crate::glob::{sequence_matches, star_matches};

const MOST_DECODINGS: usize = 4;

pub struct RequestPath {
    /// As the standard reads it: split at `/`, then decoded once.
    strict: Vec<Vec<u8>>,
    /// As the most forgiving server would: decoded until nothing changes, then split at `/` and `\`,
    /// in lower case, with no `;parameters` and no empty segments.
    loose: Vec<Vec<u8>>,
    ambiguous: bool,
}

impl RequestPath {
    pub fn parse(target: &str) -> Result<Self, &'static str> {
        if !target.starts_with('/') || target.bytes().any(|byte| byte <= b' ' || byte == 0x7f || byte == b'#')
        {
            return Err("its path is not a valid one");
        }
        let path = target.split('?').next().unwrap_or_default();
        let mut decoded = path.as_bytes().to_vec();
        for _ in 0..MOST_DECODINGS {
            decoded = percent_decode(&decoded);
        }
        let loose = loose_segments(&decoded);
        let is_dots = |segment: &Vec<u8>| segment.iter().all(|byte| *byte == b'.') && segment.len() <= 2;
        let ambiguous = loose.iter().any(is_dots)
            || decoded.contains(&0)
            || percent_decode(&decoded) != decoded
            || has_overlong_utf8(&decoded);
        Ok(Self { strict: strict_segments(path), loose, ambiguous })
    }

    /// Whether some server would take this path to somewhere above where it seems to lead.
    pub fn is_ambiguous(&self) -> bool {
        self.ambiguous
    }

    /// For a rule that allows: true only if the path surely fits.
    pub fn fits(&self, pattern: &str) -> bool {
        pattern == "/**" || (!self.ambiguous && segments_match(&strict_segments(pattern), &self.strict))
    }

    /// For a rule that holds back: true if the path could be taken to fit.
    pub fn might_fit(&self, pattern: &str) -> bool {
        let loose_pattern = loose_segments(&percent_decode(pattern.as_bytes()));
        self.ambiguous || self.fits(pattern) || segments_match(&loose_pattern, &self.loose)
    }
}

fn segments_match(pattern: &[Vec<u8>], path: &[Vec<u8>]) -> bool {
    sequence_matches(pattern, path, |segment| segment == b"**", |left, right| star_matches(left, right))
}

fn strict_segments(path: &str) -> Vec<Vec<u8>> {
    path.split('/').skip(1).map(|segment| percent_decode(segment.as_bytes())).collect()
}

fn loose_segments(decoded: &[u8]) -> Vec<Vec<u8>> {
    let segments = decoded.split(|byte| b"/\\".contains(byte));
    let bare = segments.filter_map(|segment| segment.split(|byte| b";?#".contains(byte)).next());
    bare.map(|segment| segment.trim_ascii().to_ascii_lowercase())
        .filter(|segment| !segment.is_empty())
        .collect()
}

/// Old decoders read `C0 AE` as a dot.
fn has_overlong_utf8(bytes: &[u8]) -> bool {
    bytes.windows(2).any(|pair| matches!(pair, [0xc0 | 0xc1, 0x80..=0xbf] | [0xe0 | 0xf0, 0x80]))
}

fn percent_decode(mut rest: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut decoded = Vec::with_capacity(rest.len());
    loop {
        let (byte, after) = match rest {
            [b'%', high, low, after @ ..] if let Some((high, low)) = digit(high).zip(digit(low)) => {
                ((high * 16 + low) as u8, after)
            }
            [byte, after @ ..] => (*byte, after),
            [] => return decoded,
        };
        decoded.push(byte);
        rest = after;
    }
}
