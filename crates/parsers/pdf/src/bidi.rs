//! A page shows Arabic and Hebrew from left to right. This puts them back in reading order.

use std::borrow::Cow;

pub fn is_right_to_left(text: &str) -> bool {
    !text.is_ascii() && text.chars().any(is_right_to_left_letter)
}

pub fn is_mostly_right_to_left(text: impl Iterator<Item = char>) -> bool {
    let letters = text.filter(|character| character.is_alphabetic());
    letters
        .map(|letter| {
            if is_right_to_left_letter(letter) {
                1
            } else {
                -1
            }
        })
        .sum::<i64>()
        > 0
}

fn is_right_to_left_letter(character: char) -> bool {
    matches!(character, '\u{590}'..='\u{8FF}' | '\u{FB1D}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}')
        && !character.is_numeric()
}

fn is_left_to_right(character: char) -> bool {
    character.is_alphanumeric() && !is_right_to_left_letter(character)
}

/// A ligature's letters come in reading order already, and are about to be turned round.
pub fn as_shown(glyph: &str) -> Cow<'_, str> {
    if !is_right_to_left(glyph) {
        return glyph.into();
    }
    let mut text: Vec<_> = glyph.chars().collect();
    match glyph.contains(is_left_to_right) {
        true => reverse_runs(&mut text, is_right_to_left_letter, is_left_to_right),
        false => text.reverse(),
    }
    text.into_iter().collect()
}

pub fn reading_order(shown: &str) -> String {
    let mut text: Vec<_> = shown.chars().collect();
    if is_mostly_right_to_left(shown.chars()) {
        text.reverse();
        reverse_runs(&mut text, is_left_to_right, is_right_to_left_letter);
    } else {
        reverse_runs(&mut text, is_right_to_left_letter, is_left_to_right);
    }
    text.into_iter().collect()
}

/// Reverses each stretch that starts and ends with a `member` and holds no `stranger`.
fn reverse_runs(text: &mut [char], member: fn(char) -> bool, stranger: fn(char) -> bool) {
    for run in text.split_mut(|&character| stranger(character)) {
        let first = run.iter().position(|&character| member(character));
        if let Some((first, last)) = first.zip(run.iter().rposition(|&character| member(character)))
        {
            run[first..=last].reverse();
        }
    }
}
