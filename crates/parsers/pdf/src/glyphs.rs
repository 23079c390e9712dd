//! What a page draws: pieces of text and their places, in the order that they were drawn.

use std::ops::Range;

use crate::geometry::{Matrix, Point};

/// In ems. Text that is drawn twice to look bold is shifted by less, and no two letters are so close.
const MAX_OVERPRINT_SHIFT: f32 = 0.09;
/// How many like glyphs of one line each is compared with.
const MAX_COMPARED: usize = 64;

#[derive(Default)]
pub struct Glyphs {
    text: String,
    pub list: Vec<Glyph>,
}

#[derive(Clone, Default)]
pub struct Glyph {
    text: Range<usize>,
    pub place: Place,
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub origin: Point,
    /// The way that the pen moves, as a unit vector.
    pub direction: Point,
    pub width: f32,
    /// The height of an em.
    pub size: f32,
}

impl Glyphs {
    pub fn push(&mut self, text: &str, place: Place) {
        self.insert(self.list.len(), text, place);
    }

    pub fn insert(&mut self, index: usize, text: &str, place: Place) {
        let start = self.text.len();
        self.text.push_str(text);
        self.list.insert(
            index,
            Glyph {
                text: start..self.text.len(),
                place,
            },
        );
    }

    /// Turns the page so that most of its text runs to the right, and returns that turn.
    pub fn turn_upright(&mut self) -> Matrix {
        let ways = [(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)].map(|(x, y)| Point { x, y });
        let share = |way: &&Point| {
            self.list
                .iter()
                .filter(|glyph| glyph.place.direction.along(**way) > 0.99)
                .count()
        };
        let Some(Point { x, y }) = ways[1..]
            .iter()
            .find(|way| share(way) * 2 > self.list.len())
        else {
            return Matrix::default();
        };
        let turn = Matrix([*x, -y, *y, *x, 0.0, 0.0]);
        for Glyph { place, .. } in &mut self.list {
            place.origin = turn.point(place.origin.x, place.origin.y);
            place.direction = turn.vector(place.direction.x, place.direction.y);
        }
        turn
    }

    /// Keeps only the first of the like glyphs that are drawn in one place.
    pub fn remove_overprints(&mut self) {
        let key = |(index, glyph): (usize, &Glyph)| {
            let hash = self.text(glyph).bytes().fold(0u32, |hash, byte| {
                hash.wrapping_mul(257).wrapping_add(byte.into())
            });
            (hash, glyph.place.origin.y, index)
        };
        let mut sorted = Vec::from_iter(
            self.list
                .iter()
                .enumerate()
                .filter(|(_, glyph)| glyph.place.width > 0.0)
                .map(key),
        );
        sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut is_repeat = vec![false; self.list.len()];
        for (at, &(hash, y, index)) in sorted.iter().enumerate() {
            let Place {
                origin,
                size,
                width,
                ..
            } = self.list[index].place;
            let most = (MAX_OVERPRINT_SHIFT * size).min(0.4 * width);
            let near = sorted[..at]
                .iter()
                .rev()
                .take(MAX_COMPARED)
                .take_while(|other| other.0 == hash && y - other.1 <= most);
            for &(.., other) in
                near.filter(|other| (self.list[other.2].place.origin.x - origin.x).abs() <= most)
            {
                is_repeat[index.max(other)] |=
                    self.text(&self.list[index]) == self.text(&self.list[other]);
            }
        }
        let mut is_repeat = is_repeat.into_iter();
        self.list.retain(|_| is_repeat.next() != Some(true));
    }

    pub fn text(&self, glyph: &Glyph) -> &str {
        &self.text[glyph.text.clone()]
    }

    /// Replaces the glyphs from `first` on by one, where the file says what they stand for.
    pub fn replace_from(&mut self, first: usize, text: &str) {
        let Some(mut place) = self.list.get(first).map(|glyph| glyph.place) else {
            return;
        };
        let ends = self
            .list
            .drain(first..)
            .map(|glyph| glyph.place.origin.along(place.direction) + glyph.place.width);
        place.width = ends.fold(f32::MIN, f32::max) - place.origin.along(place.direction);
        self.push(text, place);
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.list.len() * size_of::<Glyph>()
    }
}
