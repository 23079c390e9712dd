//! The syntax of git-config(1). Running git to read it would run whatever it names.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

/// Each key repeats its section's name, so a small file could otherwise take gigabytes.
const MAX_KEY_BYTES: usize = 8 << 20;

/// Each setting in order, as `section.subsection.name` and its value. Only a subsection keeps its case.
pub type Settings = Vec<(String, OsString)>;

/// One setting, and where in the file it is.
pub(crate) struct Placed {
    pub key: String,
    pub value: OsString,
    pub line: Range<usize>,
    pub header: Range<usize>,
}

/// For a confined process, whose memory has a limit.
pub fn parse(file: &[u8]) -> Settings {
    read(file).map(|each| (each.key, each.value)).collect()
}

/// For a trusted process. Returns nothing if the settings would take much memory.
pub fn parse_within_limit(file: &[u8]) -> Option<Settings> {
    let mut room = Some(MAX_KEY_BYTES);
    let fits = |each: Placed| {
        room = room?.checked_sub(each.key.len() + size_of::<Placed>());
        room.map(|_| (each.key, each.value))
    };
    read(file).map(fits).collect()
}

pub(crate) fn read(file: &[u8]) -> impl Iterator<Item = Placed> {
    let mark = "\u{feff}".as_bytes();
    let mut input = Input {
        file,
        at: if file.starts_with(mark) {
            mark.len()
        } else {
            0
        },
    };
    let (mut section, mut header_place) = (Vec::new(), 0..0);
    std::iter::from_fn(move || {
        loop {
            let start = input.at;
            input.skip_blanks();
            let first = input.next()?;
            if first == b'[' {
                section = header(&mut input);
                input.next_if(|next| next == b'\n');
                header_place = start..input.at;
            } else if first.is_ascii_alphabetic() {
                let rest = std::iter::from_fn(|| {
                    input.next_if(|next| next.is_ascii_alphanumeric() || next == b'-')
                });
                let name: Vec<u8> = [first].into_iter().chain(rest).collect();
                input.skip_blanks();
                let value = match input.next_if(|next| matches!(next, b'=' | b'\n')) {
                    Some(b'=') => value(&mut input),
                    _ => "true".into(),
                };
                let key = before_nul([&section[..], b".", &name.to_ascii_lowercase()].concat());
                return Some(Placed {
                    key: key.to_string_lossy().into(),
                    value: before_nul(value),
                    line: start..input.at,
                    header: header_place.clone(),
                });
            } else if !first.is_ascii_whitespace() {
                input.find(|next| *next == b'\n');
            }
        }
    })
}

/// The bytes of a file, with each CRLF read as one line feed.
#[derive(Clone)]
struct Input<'a> {
    file: &'a [u8],
    at: usize,
}

impl Iterator for Input<'_> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        self.at += usize::from(self.file[self.at..].starts_with(b"\r\n"));
        self.file.get(self.at).copied().inspect(|_| self.at += 1)
    }
}

impl Input<'_> {
    fn next_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        self.clone().next().filter(|next| is_wanted(*next))?;
        self.next()
    }

    fn skip_blanks(&mut self) {
        while self.next_if(|next| matches!(next, b' ' | b'\t')).is_some() {}
    }
}

/// Git's strings end at a NUL, so a subsection that holds one can stand for a whole key.
fn before_nul(bytes: Vec<u8>) -> OsString {
    OsString::from_vec(bytes.into_iter().take_while(|byte| *byte != 0).collect())
}

fn header(input: &mut Input) -> Vec<u8> {
    let (mut section, mut is_quoted) = (Vec::new(), false);
    while let Some(next) = input.next() {
        match (next, is_quoted) {
            (b'\n', _) | (b']', false) => break,
            (b'"', false) => (section, is_quoted) = ([section.trim_ascii(), b"."].concat(), true),
            (b'"', true) => is_quoted = false,
            (b'\\', true) => section.extend(input.next()),
            (_, true) => section.push(next),
            (_, false) => section.push(next.to_ascii_lowercase()),
        }
    }
    section
}

fn value(input: &mut Input) -> Vec<u8> {
    let (mut value, mut kept, mut is_quoted) = (Vec::new(), 0, false);
    while let Some(next) = input.next() {
        match next {
            b'\n' => break,
            b'#' | b';' if !is_quoted => {
                input.find(|next| *next == b'\n');
                break;
            }
            b' ' | b'\t' | b'\r' if !is_quoted => {
                value.extend((!value.is_empty()).then_some(next));
                continue;
            }
            b'"' => is_quoted = !is_quoted,
            b'\\' => match input.next() {
                Some(b'n') => value.push(b'\n'),
                Some(b't') => value.push(b'\t'),
                Some(b'b') => value.push(b'\x08'),
                Some(b'\n') | None => {}
                Some(escaped) => value.push(escaped),
            },
            _ => value.push(next),
        }
        kept = value.len();
    }
    value.truncate(kept);
    value
}

/// The section, the subsection and the name in a key.
pub fn split_key(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    match rest.rsplit_once('.') {
        Some((subsection, name)) => (section, Some(subsection), name),
        None => (section, None, rest),
    }
}

/// Whether the value of `key` is another file of settings.
pub fn is_include(key: &str) -> bool {
    matches!(
        split_key(key),
        ("include", None, "path") | ("includeif", Some(_), "path")
    )
}

/// The line that starts the section of `key`.
pub fn header_of(key: &str) -> String {
    match split_key(key) {
        (section, Some(subsection), _) => format!("[{section} {}]\n", quoted(subsection)),
        (section, None, _) => format!("[{section}]\n"),
    }
}

/// The line that gives `key` its value, within its section.
pub fn line_of(key: &str, value: &OsStr) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-*/.:@_".contains(byte);
    let bytes = value.as_encoded_bytes();
    let value = if bytes.iter().all(is_plain) {
        bytes.into()
    } else {
        quoted_bytes(bytes)
    };
    [b"\t", split_key(key).2.as_bytes(), b" = ", &value, b"\n"].concat()
}

/// A setting that can stand anywhere in a file.
pub fn setting(key: &str, value: impl AsRef<OsStr>) -> Vec<u8> {
    [header_of(key).into_bytes(), line_of(key, value.as_ref())].concat()
}

fn quoted_bytes(bytes: &[u8]) -> Vec<u8> {
    let spell = |byte: &u8| match byte {
        b'\\' | b'"' => vec![b'\\', *byte],
        b'\n' => b"\\n".into(),
        _ => vec![*byte],
    };
    [
        &b"\""[..],
        &Vec::from_iter(bytes.iter().flat_map(spell)),
        b"\"",
    ]
    .concat()
}

/// `text` as a value or a subsection.
pub fn quoted(text: &str) -> String {
    String::from_utf8_lossy(&quoted_bytes(text.as_bytes())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_quotes_comments_and_continuations_read_as_git_reads_them() {
        let text = "\u{feff}[User]\r\n Name = A  B ; no\n[includeIf \"gitdir:~/W/\"] path=\"x#y\"\n[core]\nbare\n# a=b\nv=a\\\nb";
        let expected = [
            ("user.name", "A  B"),
            ("includeif.gitdir:~/W/.path", "x#y"),
            ("core.bare", "true"),
            ("core.v", "ab"),
        ];
        assert_eq!(
            parse(text.as_bytes()),
            expected.map(|(key, value)| (key.into(), value.into()))
        );
    }

    #[test]
    fn control_characters_read_as_git_reads_them() {
        let expected = [("a.b", "c"), ("a.d", "e\u{8}"), ("a.f", "g")];
        assert_eq!(
            parse(b"[a]\nb=\rc\r \nd=e\\b\n[a \"f\0\"]\nx=g\0h"),
            expected.map(|(key, value)| (key.into(), value.into()))
        );
    }

    #[test]
    fn a_character_that_is_split_by_quotes_or_an_escape_is_read_whole() {
        assert_eq!(
            parse(b"[a \"\xc3\\\xa9\"]\nb=\xc3\"\"\xa9\xc3\\\n\xa9"),
            [("a.é.b".into(), "éé".into())]
        );
    }

    #[test]
    fn any_value_survives_quoting() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..12))
                .filter_map(|_| random.choice("a \t\n\"\\#;[]=én".chars().collect::<Vec<_>>()))
                .collect();
            assert_eq!(
                parse(format!("[a]\nb = {}\n", quoted(&text)).as_bytes()),
                [("a.b".into(), text.into())]
            );
        }
    }
}
