//! JSON and JSON Lines. Only the layout changes: numbers keep their digits, keys their order.

use cofferdam_parser_sdk::{Failure, unreadable};
use serde::de::IgnoredAny;

const MAX_DEPTH: usize = 200;

/// Says what is wrong, and where, if `text` is not a series of JSON values.
pub fn validate(text: &str) -> Result<(), String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.find_map(Result::err) {
        None => Ok(()),
        Some(error) if error.is_eof() => {
            Err(format!("the JSON is truncated at line {}", error.line()))
        }
        Some(error) => Err(format!("the file is not valid JSON: {error}")),
    }
}

/// Lays out valid JSON with one member or element on each line.
pub fn indent(json: &str) -> Result<String, Failure> {
    let mut out = String::with_capacity(json.len());
    let mut depth = 0;
    let mut previous = "";
    for token in tokens(json) {
        let was_opened = matches!(previous, "{" | "[");
        let closes = matches!(token, "}" | "]");
        depth -= usize::from(closes);
        let is_next_value = depth == 0 && !closes && !previous.is_empty();
        if was_opened != closes || previous == "," || is_next_value {
            out.push('\n');
            out.extend((0..depth).map(|_| "  "));
            Failure::check_size(out.len())?;
        }
        match token {
            ":" => out.push_str(": "),
            _ if token.contains('\\') => out.push_str(unescaped(token).as_deref().unwrap_or(token)),
            _ => out.push_str(token),
        }
        depth += usize::from(matches!(token, "{" | "["));
        if depth > MAX_DEPTH {
            return Err(unreadable(format!(
                "the JSON is nested more than {MAX_DEPTH} deep"
            )));
        }
        previous = token;
    }
    Ok(out)
}

/// The same string with only the escapes that JSON requires, so that `\u00e9` reads as `é`.
fn unescaped(string: &str) -> Option<String> {
    serde_json::to_string(&serde_json::from_str::<String>(string).ok()?).ok()
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => string_length(bytes),
            _ => bytes
                .iter()
                .take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b))
                .count(),
        };
        let token;
        (token, rest) = rest.split_at_checked(length.max(1))?;
        Some(token)
    })
}

fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'"') {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at + 1
}
