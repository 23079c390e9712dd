//! Joins the glyphs of one line into words. A PDF need not draw its spaces, so gaps decide.

use unicode_normalization::UnicodeNormalization;

use crate::bidi;

/// In ems: wider than kerning, and narrower than the tightest space of justified text.
const WORD_GAP: f32 = 0.13;
/// In ems: wider than the loosest space of justified text.
const COLUMN_GAP: f32 = 1.1;
const RAISED_DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];

/// TeX draws a letter and its accent separately. These are the accents, then their combining forms.
const ACCENTS: &str = "`´ˆ˜¯˘˙¨˚˝ˇ¸˛";
const COMBINING: &str =
    "\u{300}\u{301}\u{302}\u{303}\u{304}\u{306}\u{307}\u{308}\u{30A}\u{30B}\u{30C}\u{327}\u{328}";

/// A glyph, measured along its line.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub text: &'a str,
    pub start: f32,
    pub end: f32,
    pub baseline: f32,
    pub size: f32,
}

/// A stretch of a line with a wide gap on either side.
pub struct Cell {
    pub text: String,
    pub start: f32,
    pub end: f32,
}

/// The cells of a line, in reading order.
pub fn cells(mut pieces: Vec<Piece>) -> Vec<Cell> {
    if !pieces
        .iter()
        .any(|piece| bidi::is_right_to_left(piece.text))
    {
        return cells_as_shown(&pieces);
    }
    pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut cells = cells_as_shown(&pieces);
    cells
        .iter_mut()
        .for_each(|cell| cell.text = bidi::reading_order(&cell.text));
    if bidi::is_mostly_right_to_left(cells.iter().flat_map(|cell| cell.text.chars())) {
        cells.reverse();
    }
    cells
}

fn cells_as_shown(pieces: &[Piece]) -> Vec<Cell> {
    let mut cells: Vec<Cell> = Vec::new();
    let mut previous: Option<Piece> = None;
    let mut is_spaced = false;
    for &piece in pieces {
        if piece.text == " " {
            is_spaced = true;
            continue;
        }
        match cells.last_mut().zip(previous) {
            Some((cell, before)) if cell.gap(before, piece) <= COLUMN_GAP => {
                cell.add(before, piece, is_spaced)
            }
            _ => cells.push(Cell {
                text: bidi::as_shown(piece.text).into(),
                start: piece.start,
                end: piece.end,
            }),
        }
        (previous, is_spaced) = (Some(piece), false);
    }
    cells.retain(|cell| !cell.text.trim().is_empty());
    cells
}

impl Cell {
    fn gap(&self, before: Piece, piece: Piece) -> f32 {
        (piece.start - self.end) / piece.size.max(before.size)
    }

    fn add(&mut self, before: Piece, piece: Piece, is_spaced: bool) {
        let is_new_word = is_spaced || self.gap(before, piece) > WORD_GAP;
        self.end = self.end.max(piece.end);
        if overlaps(before, piece) && self.overprint(before, piece) {
            return;
        }
        if is_new_word && !self.text.is_empty() {
            self.text.push(' ');
        }
        match piece.text.as_bytes() {
            &[digit @ b'0'..=b'9'] if self.would_lengthen_a_number(before, piece) => {
                self.text.push(RAISED_DIGITS[usize::from(digit - b'0')]);
            }
            _ => self.text.push_str(&bidi::as_shown(piece.text)),
        }
    }

    /// An exponent or a footnote's mark must not turn 10 into 106.
    fn would_lengthen_a_number(&self, before: Piece, piece: Piece) -> bool {
        let rise = (piece.baseline - before.baseline) / before.size;
        (rise > 0.15 && self.text.ends_with(|c: char| c.is_ascii_digit()))
            || (rise.abs() < 0.05 && self.text.ends_with(RAISED_DIGITS))
    }

    /// Handles a glyph drawn over the last one: the same again to make it bold, or an accent.
    fn overprint(&mut self, before: Piece, piece: Piece) -> bool {
        let (letter, mark) = match (combining(before.text), combining(piece.text)) {
            (Some(mark), None) => (piece.text, mark),
            (None, Some(mark)) => (before.text, mark),
            _ => return before.text == piece.text,
        };
        let Some(kept) = self.text.strip_suffix(before.text) else {
            return false;
        };
        self.text.truncate(kept.len());
        self.text
            .extend(letter.replace('ı', "i").chars().chain([mark]).nfc());
        true
    }
}

fn combining(text: &str) -> Option<char> {
    let accent: char = text.parse().ok()?;
    COMBINING
        .chars()
        .nth(ACCENTS.chars().position(|known| known == accent)?)
}

fn overlaps(a: Piece, b: Piece) -> bool {
    let shared = a.end.min(b.end) - a.start.max(b.start);
    shared > 0.0 && shared > 0.6 * (a.end - a.start).min(b.end - b.start)
}
