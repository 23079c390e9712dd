//! What a page draws: pieces of text and their places, in the order that they were drawn.

use std::ops::Range;

use crate::geometry::Point;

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
        let start = self.text.len();
        self.text.push_str(text);
        self.list.push(Glyph {
            text: start..self.text.len(),
            place,
        });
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
