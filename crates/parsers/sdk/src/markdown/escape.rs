//! Keeps a document's own punctuation from being read as Markdown.
//!
//! Only what would change the meaning is escaped, since a model reads the backslashes too.

use std::fmt::Write;

use crate::invisible::is_ignorable;

/// Escapes `text` for use within a line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    push_escaped(&mut escaped, text, false);
    escaped
}

pub(super) fn push_escaped(out: &mut String, text: &str, in_link: bool) {
    let bytes = text.as_bytes();
    let is_word = |byte: Option<&u8>| byte.is_some_and(|b| b.is_ascii_alphanumeric() || *b > 127);
    let mut copied = 0;
    for (at, byte) in bytes.iter().enumerate() {
        let (before, after) = (bytes.get(at.wrapping_sub(1)), bytes.get(at + 1));
        // Invisible characters are removed later, so what follows them counts.
        let next = || text[at + 1..].chars().find(|next| !is_ignorable(*next));
        let is_special = match byte {
            b'`' => true,
            b'*' => (before, after) != (Some(&b' '), Some(&b' ')),
            b'_' => !is_word(before) || !is_word(after),
            b'~' => after == Some(&b'~'),
            b'[' => in_link,
            b']' => in_link || matches!(next(), Some('(' | ':')),
            b'<' => next().is_none_or(|c| c.is_ascii_alphabetic() || "/!?".contains(c)),
            b'\\' => after.is_none_or(u8::is_ascii_punctuation),
            _ => false,
        };
        if is_special {
            out.push_str(&text[copied..at]);
            out.push('\\');
            copied = at;
        }
    }
    out.push_str(&text[copied..]);
}

/// Adds `line` so that it does not open a heading, quote, list or rule.
pub(super) fn push_line(out: &mut String, line: &str) {
    match block_marker(line) {
        Some(at) => out.extend([&line[..at], "\\", &line[at..]]),
        None => out.push_str(line),
    }
}

fn block_marker(line: &str) -> Option<usize> {
    let ends_marker = |rest: &str| rest.is_empty() || rest.starts_with(' ');
    let is_marker = match line.as_bytes().first()? {
        b'>' => true,
        b'#' => ends_marker(line.trim_start_matches('#')),
        b'-' | b'+' | b'=' => ends_marker(line.trim_start_matches(['-', '+', '='])),
        b'0'..=b'9' => {
            let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
            return ends_marker(rest.strip_prefix(['.', ')'])?).then_some(line.len() - rest.len());
        }
        _ => false,
    };
    is_marker.then_some(0)
}

/// A run of at least `minimum` backticks that does not occur in `code`.
pub(super) fn backticks(code: &str, minimum: usize) -> String {
    let longest = match code.contains('`') {
        true => code.split(|c| c != '`').map(str::len).max().unwrap_or(0),
        false => 0,
    };
    "`".repeat(minimum.max(longest + 1))
}

/// A code block that nothing in `code` can close.
pub fn fenced(language: &str, code: &str) -> String {
    let fence = backticks(code, 3);
    format!("{fence}{language}\n{}\n{fence}", code.trim_end())
}

/// A picture, unless it has no description and so says nothing to a reader of text.
pub fn picture(description: &str, url: &str) -> Option<String> {
    let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut markdown = String::from("![");
    push_escaped(&mut markdown, &description, true);
    (!description.is_empty()).then(|| format!("{markdown}]({})", link_target(url)))
}

/// `url` in a form that cannot end the parentheses of a link.
pub(super) fn link_target(url: &str) -> String {
    let mut target = String::with_capacity(url.len());
    for character in url.chars() {
        match character {
            '(' | ')' => target.extend(['\\', character]),
            '\0'..=' ' | '<' | '>' | '\\' => _ = write!(target, "%{:02X}", character as u8),
            _ => target.push(character),
        }
    }
    target
}
