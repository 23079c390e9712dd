//! Tells text from binary data, and HTML from other text.

use encoding_rs::{Encoding, UTF_8};

use crate::Format;

const HEAD_BYTES: usize = 8 << 10;

/// Only a web page starts with one of these.
const PAGE_TAGS: &[&str] = &["!doctype html", "html", "head", "body"];

/// A fragment of HTML starts with one of these, but so do many Markdown files.
const FRAGMENT_TAGS: &[&str] = &[
    "a",
    "article",
    "b",
    "blockquote",
    "br",
    "div",
    "font",
    "h1",
    "h2",
    "h3",
    "header",
    "img",
    "link",
    "main",
    "meta",
    "nav",
    "ol",
    "p",
    "pre",
    "script",
    "section",
    "span",
    "style",
    "table",
    "title",
    "ul",
];

/// `None` for binary data. [`Format::Text`] may yet turn out to be JSON or a table: that takes a
/// full parse, which the text parser does.
pub fn sniff(
    content: &[u8],
    encoding: Option<&'static Encoding>,
    hint: Option<Format>,
) -> Option<Format> {
    let bytes = &content[..content.len().min(HEAD_BYTES)];
    let mut head = encoding
        .unwrap_or(UTF_8)
        .decode_with_bom_removal(bytes)
        .0
        .into_owned();
    if is_binary(&head) {
        return None;
    }
    head.make_ascii_lowercase();
    let start = skip_prologue(&head);
    let starts_with = |tags: &[&str]| tags.iter().any(|tag| opens_with(start, tag));
    Some(match hint.filter(|hint| hint.is_textual()) {
        _ if starts_with(PAGE_TAGS) => Format::Html,
        // Servers label JSON as HTML by default.
        Some(Format::Html) if start.starts_with("{\"") || start.starts_with("[{") => Format::Text,
        Some(Format::Html) if !head.contains(['<', '&']) && bytes == content => Format::Text,
        Some(Format::Json | Format::Csv | Format::Tsv) | None if starts_with(FRAGMENT_TAGS) => {
            Format::Html
        }
        Some(Format::Eml | Format::Html) | None if is_mail(&head, hint == Some(Format::Eml)) => {
            Format::Eml
        }
        Some(Format::Eml) => Format::Text,
        Some(hint) => hint,
        None => Format::Text,
    })
}

/// Notes often begin with `From:` and `To:` too, so unless it is labelled, it needs a header that only a mailer writes.
fn is_mail(head: &str, is_labelled: bool) -> bool {
    let lines = head.lines().skip_while(|line| line.starts_with("from "));
    let headers = lines
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with([' ', '\t']));
    let names = headers.map_while(|line| {
        Some(line.split_once(':')?.0).filter(|name| !name.trim_end().contains(' '))
    });
    let names = Vec::from_iter(names);
    let has = |wanted: &[&str]| names.iter().any(|name| wanted.contains(name));
    (is_labelled && !names.is_empty())
        || has(&["received"]) && has(&["return-path", "delivered-to"])
        || has(&["from"]) && has(&["message-id", "mime-version", "received"])
}

fn is_binary(head: &str) -> bool {
    let head = head.trim_end_matches(['\u{1A}', '\0']);
    // Bells, backspaces and escapes are common in logs.
    let controls = head
        .bytes()
        .filter(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31))
        .count();
    head.is_empty() || controls * 50 > head.len().max(50)
}

/// Skips white space, an XML declaration and comments.
fn skip_prologue(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
        let end = match text {
            _ if text.starts_with("<?xml") => "?>",
            _ if text.starts_with("<!--") => "-->",
            _ => return text,
        };
        text = text.split_once(end).map_or("", |(_, rest)| rest);
    }
}

fn opens_with(text: &str, tag: &str) -> bool {
    let rest = text
        .strip_prefix('<')
        .and_then(|rest| rest.strip_prefix(tag));
    rest.is_some_and(|rest| rest.starts_with([' ', '\t', '\r', '\n', '>', '/']))
}
