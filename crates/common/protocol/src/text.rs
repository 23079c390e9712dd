//! Making a worker's text safe to show.

use std::borrow::Cow;

/// `text` with everything that a terminal would obey, or that reorders text, spelled out instead.
/// Line breaks and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character| {
        is_active(character) && !matches!(character, '\n' | '\t')
    })
}

/// As [`printable`], but on one line, so that it cannot pass for a message of its own.
pub fn one_line(text: &str) -> Cow<'_, str> {
    escape(text, is_active)
}

/// As [`one_line`], and also spelling out what would take no room, for text that is to be approved.
pub fn visible(text: &str) -> Cow<'_, str> {
    let is_unseen = |character: char| {
        (character.is_whitespace() && character != ' ')
            || matches!(character, '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200d}'
                | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{e0000}'..='\u{e0fff}')
    };
    escape(text, |character| {
        is_active(character) || is_unseen(character)
    })
}

/// At most the first `most` bytes of `text`, with a mark if more followed.
pub fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(most)]).into()
    }
}

/// `path` on one line, and without its middle if it is very long.
pub fn shown_path(path: &std::path::Path) -> String {
    const KEPT_BYTES: usize = 250;
    let text = path.to_string_lossy();
    if text.len() <= 2 * KEPT_BYTES {
        return one_line(&text).into();
    }
    let end = &text[text.ceil_char_boundary(text.len() - KEPT_BYTES)..];
    one_line(&format!("{}{end}", shortened(&text, KEPT_BYTES))).into()
}

/// `text` in pieces of at most `most` bytes, which is at least four.
pub fn pieces(mut text: &str, most: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(most));
        (!piece.is_empty()).then_some(piece)
    })
}

fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, must_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&must_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if must_escape(character) {
            escaped.extend(character.escape_default())
        } else {
            escaped.push(character)
        }
    }
    escaped.into()
}

/// A command as a person would type it, cut to a length that a message can hold.
pub fn command_line(program: &str, arguments: &[std::ffi::OsString]) -> String {
    let words = [program.into()]
        .into_iter()
        .chain(arguments.iter().map(|argument| argument.to_string_lossy()));
    let words: Vec<String> = words
        .map(|word| cofferdam_policy::shell_word(&word))
        .collect();
    shortened(&words.join(" "), 4096).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_become_text() {
        assert_eq!(
            printable("a\x1b[2J\r\u{9b}\u{202e}é\n\t"),
            "a\\u{1b}[2J\\r\\u{9b}\\u{202e}é\n\t"
        );
        assert_eq!(one_line("a\nb"), "a\\nb");
    }

    #[test]
    fn text_is_never_cut_inside_a_character() {
        assert_eq!(shortened("aéé", 2), "a…");
        assert_eq!(pieces("aéé€", 4).collect::<Vec<_>>(), ["aé", "é", "€"]);
    }
}
