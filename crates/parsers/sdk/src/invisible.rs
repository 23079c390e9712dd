//! Characters that a model reads and a person does not see.

/// Removes invisible and control characters from `text`, and returns how many are worth reporting.
///
/// A single joiner or variation selector after a character that it can affect stays, because
/// emoji, Persian and Indic scripts need them. Soft hyphens go without being counted.
pub fn remove_invisible(text: &mut String) -> usize {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~' | b'\n' | b'\t');
    if text
        .as_bytes()
        .chunks(64)
        .all(|chunk| chunk.iter().fold(true, |all, &b| all & is_plain(b)))
    {
        return 0;
    }
    let mut removed = remove_colours(text);
    // These part words, which must not be joined.
    let is_break = |character| {
        matches!(
            character,
            '\u{B}' | '\u{C}' | '\u{1C}'..='\u{1F}' | '\u{85}'
        )
    };
    if text.contains(is_break) {
        *text = text.replace(is_break, " ");
    }
    let mut previous = ' ';
    text.retain(|character| {
        let keep = match character {
            ' '..='~' => true,
            _ if is_joiner(character) => !previous.is_ascii() && !is_joiner(previous),
            _ if is_selector(character) => takes_selector(previous, character),
            _ => !is_invisible(character),
        };
        if keep {
            previous = character;
        } else if !matches!(character, '\u{AD}' | '\r') {
            removed += 1;
        }
        keep
    });
    removed
}

/// Removes a terminal's colour codes whole, since without its escape one would read as `[32m`.
fn remove_colours(text: &mut String) -> usize {
    let mut pieces = text.split("\u{1B}[");
    let (Some(first), Some(second)) = (pieces.next(), pieces.next()) else {
        return 0;
    };
    let mut plain = first.to_owned();
    let mut removed = 0;
    for piece in std::iter::once(second).chain(pieces) {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        plain.push_str(rest.strip_prefix(['m', 'K']).unwrap_or(piece));
        removed += 1;
    }
    *text = plain;
    removed
}

/// Whether [`remove_invisible`] would remove it after a punctuation mark.
pub(crate) fn is_ignorable(character: char) -> bool {
    is_invisible(character) || is_joiner(character) || is_selector(character)
}

fn is_joiner(character: char) -> bool {
    matches!(character, '\u{200C}' | '\u{200D}')
}

fn is_selector(character: char) -> bool {
    matches!(character, '\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..='\u{E01EF}')
}

fn takes_selector(base: char, selector: char) -> bool {
    match selector {
        _ if is_joiner(base) || is_selector(base) => false,
        '\u{FE0E}' | '\u{FE0F}' => !base.is_ascii() || matches!(base, '0'..='9' | '#' | '*'),
        _ => matches!(base, '\u{3400}'..='\u{9FFF}' | '\u{20000}'..='\u{3FFFF}'),
    }
}

/// Controls, and Unicode's default-ignorable code points other than joiners and selectors.
fn is_invisible(character: char) -> bool {
    matches!(character,
        '\0'..='\u{8}' | '\u{B}'..='\u{1F}' | '\u{7F}'..='\u{9F}' | '\u{AD}' | '\u{34F}'
        | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{180E}' | '\u{200B}'
        | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{3164}'
        | '\u{FEFF}' | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}'
        | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}')
}
