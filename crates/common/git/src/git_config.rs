//! The syntax of git-config(1). Running git to read it would run whatever it names.

use std::ffi::OsString;
use std::iter::Peekable;
use std::os::unix::ffi::OsStringExt;

type Input = Peekable<std::vec::IntoIter<u8>>;

/// Each setting in order, as `section.subsection.name` and its value. Only a subsection keeps its case.
pub fn parse(file: &[u8]) -> Vec<(String, OsString)> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let unix_lines = (0..file.len())
        .filter(|at| !file[*at..].starts_with(b"\r\n"))
        .map(|at| file[at]);
    let mut input = Vec::from_iter(unix_lines).into_iter().peekable();
    let (mut section, mut settings) = (Vec::new(), Vec::new());
    while let Some(first) = input.next() {
        if first == b'[' {
            section = header(&mut input);
        } else if first.is_ascii_alphabetic() {
            let rest = std::iter::from_fn(|| {
                input.next_if(|next| next.is_ascii_alphanumeric() || *next == b'-')
            });
            let name: Vec<u8> = [first].into_iter().chain(rest).collect();
            while input.next_if(|next| matches!(next, b' ' | b'\t')).is_some() {}
            let value = if input.next_if_eq(&b'=').is_some() {
                value(&mut input)
            } else {
                "true".into()
            };
            let key = before_nul([&section[..], b".", &name.to_ascii_lowercase()].concat());
            settings.push((key.to_string_lossy().into(), before_nul(value)));
        } else if !first.is_ascii_whitespace() {
            input.find(|next| *next == b'\n');
        }
    }
    settings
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

/// `text` as a value or a subsection.
pub fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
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
