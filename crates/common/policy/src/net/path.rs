//! The path of a request. It is sent on unchanged, so every way that a server might read it counts.

use crate::glob::{sequence_matches, star_matches};

const MAX_DECODINGS: usize = 4;

/// A path that can be read in more ways than this could be taken for any.
const MAX_READINGS: usize = 32;

type Rewrite = fn(&[u8]) -> Vec<u8>;

/// What a server, or a proxy before it, may do to a path. They differ on which, and on the order.
const REWRITES: [Rewrite; 5] = [
    percent_decode,
    |path| {
        path.iter()
            .map(|byte| if *byte == b'\\' { b'/' } else { *byte })
            .collect()
    },
    |path| each_segment(path, |segment| before(b";", segment)),
    |path| each_segment(path, |segment| before(b"?#", segment)),
    |path| each_segment(path, <[u8]>::trim_ascii),
];

pub struct RequestPath<'a> {
    path: &'a str,
    ambiguous: bool,
}

impl<'a> RequestPath<'a> {
    pub fn parse(target: &'a str) -> Result<Self, &'static str> {
        if !target.starts_with('/')
            || target
                .bytes()
                .any(|byte| byte <= b' ' || byte == 0x7f || byte == b'#')
        {
            return Err("its path is not a valid one");
        }
        let path = target.split('?').next().unwrap_or_default();
        let mut decoded = path.as_bytes().to_vec();
        for _ in 0..MAX_DECODINGS {
            decoded = percent_decode(&decoded);
        }
        let loose = loose_segments(&decoded);
        let is_dots =
            |segment: &Vec<u8>| segment.iter().all(|byte| *byte == b'.') && segment.len() <= 2;
        let ambiguous = loose.iter().any(is_dots)
            || decoded.contains(&0)
            || percent_decode(&decoded) != decoded
            || has_overlong_utf8(&decoded);
        Ok(Self { path, ambiguous })
    }

    /// Whether some server would take this path to somewhere above where it seems to lead.
    pub fn is_ambiguous(&self) -> bool {
        self.ambiguous
    }

    /// For a rule that allows: true only if the path surely fits. It is read as the standard says:
    /// split at `/`, then decoded once.
    pub fn fits(&self, pattern: &str) -> bool {
        let steps: Vec<&str> = pattern.split('/').collect();
        let segments: Vec<_> = split(self.path.as_bytes()).map(percent_decode).collect();
        let one = |step: &&str, segment: &Vec<u8>| segment_fits(step, segment);
        pattern == "/**"
            || (!self.ambiguous && sequence_matches(&steps, &segments, |step| *step == "**", one))
    }

    /// For a rule that holds back: true if the path could be taken to fit.
    pub fn might_fit(&self, pattern: &str) -> bool {
        let patterns = [
            folded(split(pattern.as_bytes()).map(percent_decode)),
            loose_segments(&percent_decode(pattern.as_bytes())),
        ];
        let could_fit = |reading: &Vec<u8>| {
            let paths = [
                folded(split(reading)),
                folded(split(reading).map(percent_decode)),
            ];
            patterns
                .iter()
                .any(|pattern| paths.iter().any(|path| segments_match(pattern, path)))
        };
        self.ambiguous
            || self.fits(pattern)
            || self.readings().is_none_or(|all| all.iter().any(could_fit))
    }

    /// All that [`REWRITES`] can make of the path, unless that is too much.
    fn readings(&self) -> Option<Vec<Vec<u8>>> {
        let mut readings = vec![self.path.as_bytes().to_vec()];
        for next in 0..=MAX_READINGS {
            let Some(reading) = readings.get(next) else {
                return Some(readings);
            };
            for rewritten in REWRITES.map(|rewrite| rewrite(reading)) {
                if !readings.contains(&rewritten) {
                    readings.push(rewritten);
                }
            }
        }
        None
    }
}

/// The pattern that only `path` fits. It has no quotes, since it is passed on in commands and in JSON.
pub fn literal(path: &str) -> String {
    let spell = |character: char| match "*'\"\\".contains(character) || character.is_whitespace() {
        true => character
            .to_string()
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect(),
        false => character.to_string(),
    };
    path.chars().map(spell).collect()
}

/// A star that is written `%2A` stands only for itself.
fn segment_fits(pattern: &str, segment: &[u8]) -> bool {
    let after_star = |part: &str| {
        [None]
            .into_iter()
            .chain(percent_decode(part.as_bytes()).into_iter().map(Some))
    };
    let steps: Vec<Option<u8>> = pattern.split('*').flat_map(after_star).skip(1).collect();
    sequence_matches(&steps, segment, Option::is_none, |step, byte| {
        *step == Some(*byte)
    })
}

fn segments_match(pattern: &[Vec<u8>], path: &[Vec<u8>]) -> bool {
    sequence_matches(
        pattern,
        path,
        |segment| segment == b"**",
        |left, right| star_matches(left, right),
    )
}

fn split(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

fn each_segment(path: &[u8], change: fn(&[u8]) -> &[u8]) -> Vec<u8> {
    split(path).map(change).collect::<Vec<_>>().join(&b'/')
}

fn before<'a>(marks: &[u8], segment: &'a [u8]) -> &'a [u8] {
    segment
        .split(|byte| marks.contains(byte))
        .next()
        .unwrap_or_default()
}

/// In lower case, and without the empty ones.
fn folded(segments: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    segments
        .map(|segment| segment.as_ref().to_ascii_lowercase())
        .filter(|segment| !segment.is_empty())
        .collect()
}

/// As the most forgiving server would split them: at `/` and `\`, and with no `;parameters`.
fn loose_segments(decoded: &[u8]) -> Vec<Vec<u8>> {
    folded(
        decoded
            .split(|byte| b"/\\".contains(byte))
            .map(|segment| before(b";?#", segment).trim_ascii()),
    )
}

/// Old decoders read `C0 AE` as a dot.
fn has_overlong_utf8(bytes: &[u8]) -> bool {
    bytes
        .windows(2)
        .any(|pair| matches!(pair, [0xc0 | 0xc1, 0x80..=0xbf] | [0xe0 | 0xf0, 0x80]))
}

fn percent_decode(bytes: &[u8]) -> Vec<u8> {
    percent_encoding::percent_decode(bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_might_fit_if_any_mix_of_leniencies_makes_it() {
        let might_fit = |pattern, path| RequestPath::parse(path).unwrap().might_fit(pattern);
        assert!(might_fit("/admin/users", "/admin;%2Fx/users"));
        assert!(might_fit("/admin/*.json", "//admin/a;b.json"));
        assert!(might_fit("/*/delete", "/a%2Fb/Delete"));
        assert!(!might_fit("/admin/**", "/@scope%2Fadmin;v=1"));
    }

    #[test]
    fn an_encoded_star_is_no_wildcard() {
        let fits = |pattern: &str, path| RequestPath::parse(path).unwrap().fits(pattern);
        assert_eq!(literal("/**/a\u{a0}"), "/%2A%2A/a%C2%A0");
        assert_eq!(literal(r#"/'"\"#), "/%27%22%5C");
        assert!(fits("/%2A%2A", "/**") && !fits("/%2A%2A", "/a/b") && !fits("/a%2a", "/ab"));
    }
}
