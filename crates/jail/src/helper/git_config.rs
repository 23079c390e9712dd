//! The syntax of git-config(1). Running git to read it would run whatever it names.

use std::iter::Peekable;
use std::str::Chars;

/// Each setting in order, as `section.subsection.name` and its value. Only a subsection keeps its case.
pub fn parse(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut input = text.chars().peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(first) = input.next() {
        if first == '[' {
            section = header(&mut input);
        } else if first.is_ascii_alphabetic() {
            let rest =
                std::iter::from_fn(|| input.next_if(|next| next.is_ascii_alphanumeric() || *next == '-'));
            let name: String = [first].into_iter().chain(rest).collect();
            while input.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
            let value = if input.next_if_eq(&'=').is_some() { value(&mut input) } else { "true".into() };
            settings
                .push((before_nul(&format!("{section}.{}", name.to_ascii_lowercase())), before_nul(&value)));
        } else if !first.is_whitespace() {
            input.find(|next| *next == '\n');
        }
    }
    settings
}

/// Git's strings end there, so a subsection that holds a NUL can stand for a whole key.
fn before_nul(text: &str) -> String {
    text.split('\0').next().unwrap_or_default().into()
}

fn header(input: &mut Peekable<Chars>) -> String {
    let (mut section, mut is_quoted) = (String::new(), false);
    while let Some(next) = input.next() {
        match (next, is_quoted) {
            ('\n', _) | (']', false) => break,
            ('"', false) => (section, is_quoted) = (format!("{}.", section.trim()), true),
            ('"', true) => is_quoted = false,
            ('\\', true) => section.extend(input.next()),
            (_, true) => section.push(next),
            (_, false) => section.push(next.to_ascii_lowercase()),
        }
    }
    section
}

fn value(input: &mut Peekable<Chars>) -> String {
    let (mut value, mut kept, mut is_quoted) = (String::new(), 0, false);
    while let Some(next) = input.next() {
        match next {
            '\n' => break,
            '#' | ';' if !is_quoted => {
                input.find(|next| *next == '\n');
                break;
            }
            ' ' | '\t' | '\r' if !is_quoted => {
                value.extend((!value.is_empty()).then_some(next));
                continue;
            }
            '"' => is_quoted = !is_quoted,
            '\\' => match input.next() {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('b') => value.push('\u{8}'),
                Some('\n') | None => {}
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
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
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
        assert_eq!(parse(text), expected.map(|(key, value)| (key.to_string(), value.to_string())));
    }

    #[test]
    fn control_characters_read_as_git_reads_them() {
        let expected = [("a.b", "c"), ("a.d", "e\u{8}"), ("a.f", "g")];
        assert_eq!(
            parse("[a]\nb=\rc\r \nd=e\\b\n[a \"f\0\"]\nx=g\0h"),
            expected.map(|(key, value)| (key.to_string(), value.to_string()))
        );
    }

    #[test]
    fn any_value_survives_quoting() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..12))
                .filter_map(|_| random.choice("a \t\n\"\\#;[]=én".chars().collect::<Vec<_>>()))
                .collect();
            assert_eq!(parse(&format!("[a]\nb = {}\n", quoted(&text))), [("a.b".to_string(), text)]);
        }
    }
}
