//! Joins the glyphs of one line into words. A PDF need not draw its spaces, so gaps decide.

use cofferdam_parser_sdk::markdown::Script;
use unicode_normalization::UnicodeNormalization;

use crate::bidi;
use crate::rules::Rules;

/// In ems: wider than kerning, and narrower than the tightest space of justified text.
const WORD_GAP: f32 = 0.13;
/// In ems: wider than the loosest space of justified text.
const COLUMN_GAP: f32 = 1.1;
/// In ems: the same between two numbers, which are not set as loosely as words.
const NUMBER_GAP: f32 = 0.7;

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

/// A stretch of a line with a wide gap, or a rule, on either side.
#[derive(Clone)]
pub struct Cell {
    pub text: String,
    pub start: f32,
    pub end: f32,
}

/// A cell as it grows.
struct Draft<'a> {
    /// The last of these is the one that grows.
    runs: Vec<(String, Option<Script>)>,
    start: f32,
    end: f32,
    previous: Piece<'a>,
    /// The last piece that stood on the line.
    base: Piece<'a>,
}

/// The cells of a line, in reading order.
pub fn cells(mut pieces: Vec<Piece>, rules: &Rules) -> Vec<Cell> {
    if !pieces
        .iter()
        .any(|piece| bidi::is_right_to_left(piece.text))
    {
        return cells_as_shown(&pieces, rules);
    }
    pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut cells = cells_as_shown(&pieces, rules);
    cells
        .iter_mut()
        .for_each(|cell| cell.text = bidi::reading_order(&cell.text));
    if bidi::is_mostly_right_to_left(cells.iter().flat_map(|cell| cell.text.chars())) {
        cells.reverse();
    }
    cells
}

fn cells_as_shown(pieces: &[Piece], rules: &Rules) -> Vec<Cell> {
    let (mut drafts, mut is_spaced) = (Vec::<Draft>::new(), false);
    for &piece in pieces {
        if piece.text == " " {
            is_spaced = true;
            continue;
        }
        match drafts
            .last_mut()
            .filter(|draft| draft.reaches(piece, rules))
        {
            Some(draft) => draft.add(piece, is_spaced),
            None => drafts.push(Draft {
                runs: vec![(bidi::as_shown(piece.text).into(), None)],
                start: piece.start,
                end: piece.end,
                previous: piece,
                base: piece,
            }),
        }
        is_spaced = false;
    }
    let finished = |Draft {
                        runs, start, end, ..
                    }| {
        let runs: Vec<(String, _)> = runs;
        let text = Script::join(runs.iter().map(|(text, script)| (text.as_str(), *script)));
        let text = text.trim().replace("  ", " ");
        (!text.is_empty()).then_some(Cell { text, start, end })
    };
    drafts.into_iter().filter_map(finished).collect()
}

impl<'a> Draft<'a> {
    fn gap(&self, piece: Piece) -> f32 {
        (piece.start - self.end) / piece.size.max(self.previous.size)
    }

    fn reaches(&self, piece: Piece, rules: &Rules) -> bool {
        let (gap, has_digit) = (self.gap(piece), |piece: Piece| {
            piece
                .text
                .contains(|c: char| c.is_ascii_digit() || "%)($-−".contains(c))
        });
        let is_ruled = || {
            rules.part(
                self.previous.start.midpoint(self.end),
                piece.start.midpoint(piece.end),
                piece.baseline + piece.size / 3.0,
            )
        };
        gap <= WORD_GAP
            || !(gap > COLUMN_GAP
                || (gap > NUMBER_GAP && has_digit(self.previous) && has_digit(piece))
                || is_ruled())
    }

    fn add(&mut self, piece: Piece<'a>, is_spaced: bool) {
        let is_new_word = is_spaced || self.gap(piece) > WORD_GAP;
        let before = std::mem::replace(&mut self.previous, piece);
        self.end = self.end.max(piece.end);
        if overlaps(before, piece) && self.accent(before, piece) {
            return;
        }
        let script = self.script_of(piece, is_new_word);
        // A note's number, raised at the start of its text, must not run into that.
        let follows_mark = before.size < 0.9 * piece.size
            && before.baseline - piece.baseline > 0.15 * piece.size
            && self.runs.len() == 1;
        if follows_mark && piece.text.starts_with(char::is_numeric) && self.runs[0].0.len() <= 3 {
            self.runs[0].1 = Some(Script::Super);
        }
        if is_new_word || follows_mark {
            self.push(
                " ",
                script.filter(|_| self.runs.last().is_some_and(|run| run.1 == script)),
            );
        }
        self.push(&bidi::as_shown(piece.text), script);
        if script.is_none() {
            self.base = piece;
        }
    }

    fn push(&mut self, text: &str, script: Option<Script>) {
        match self.runs.last_mut().filter(|(_, last)| *last == script) {
            Some((run, _)) => run.push_str(text),
            None => self.runs.push((text.into(), script)),
        }
    }

    /// A script is smaller than its base. But an exponent of any size must not turn 10 into 106.
    fn script_of(&self, piece: Piece, is_new_word: bool) -> Option<Script> {
        let (rise, scale) = (
            (piece.baseline - self.base.baseline) / self.base.size,
            piece.size / self.base.size,
        );
        let is_digit =
            |text: &str| text.starts_with(|c: char| c.is_ascii_digit() || "-−".contains(c));
        let is_exponent =
            !is_new_word && is_digit(self.base.text) && is_digit(piece.text) && scale < 1.1;
        match rise {
            0.15.. if (0.4..0.9).contains(&scale) || is_exponent => Some(Script::Super),
            ..-0.08 if (0.4..0.9).contains(&scale) && !is_new_word => Some(Script::Sub),
            _ => None,
        }
    }

    /// Handles an accent that is drawn over the last letter, or under the next.
    fn accent(&mut self, before: Piece, piece: Piece<'a>) -> bool {
        let (letter, mark) = match (combining(before.text), combining(piece.text)) {
            (Some(mark), None) => (piece.text, mark),
            (None, Some(mark)) => (before.text, mark),
            _ => return false,
        };
        let Some((text, _)) = self
            .runs
            .last_mut()
            .filter(|(text, _)| text.ends_with(before.text))
        else {
            return false;
        };
        text.truncate(text.len() - before.text.len());
        text.extend(letter.replace('ı', "i").chars().chain([mark]).nfc());
        if letter == piece.text {
            self.base = piece;
        }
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
