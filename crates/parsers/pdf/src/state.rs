//! The part of the graphics state that decides where text lands.

use std::rc::Rc;

use crate::font::{Font, Symbol};
use crate::geometry::{Matrix, Point};
use crate::glyphs::Place;

#[derive(Clone, Default)]
pub struct State {
    pub to_page: Matrix,
    pub font: Option<Rc<Font>>,
    pub font_size: f32,
    /// Where the current line starts.
    line: Matrix,
    /// Where the next glyph goes.
    pen: Matrix,
    character_spacing: f32,
    word_spacing: f32,
    /// Horizontal scaling, less one.
    stretch: f32,
    leading: f32,
    rise: f32,
}

impl State {
    /// Carries out an operator that only sets numbers, and ignores any other.
    pub fn apply(&mut self, operator: &[u8], numbers: &[f32]) {
        match (operator, numbers) {
            (b"cm", &[a, b, c, d, e, f]) => {
                self.to_page = Matrix([a, b, c, d, e, f]).then(self.to_page)
            }
            (b"BT", _) => self.start_line(Matrix::default()),
            (b"Tm", &[a, b, c, d, e, f]) => self.start_line(Matrix([a, b, c, d, e, f])),
            (b"Td", &[x, y]) => self.start_line(Matrix::translation(x, y).then(self.line)),
            (b"TD", &[x, y]) => {
                self.leading = -y;
                self.apply(b"Td", &[x, y]);
            }
            (b"T*" | b"'", _) => self.apply(b"Td", &[0.0, -self.leading]),
            (b"\"", &[word, character]) => {
                (self.word_spacing, self.character_spacing) = (word, character);
                self.apply(b"T*", &[]);
            }
            (b"Tc", &[spacing]) => self.character_spacing = spacing,
            (b"Tw", &[spacing]) => self.word_spacing = spacing,
            (b"Tz", &[percent]) => self.stretch = percent / 100.0 - 1.0,
            (b"TL", &[leading]) => self.leading = leading,
            (b"Ts", &[rise]) => self.rise = rise,
            (b"Tf", &[size]) => self.font_size = size,
            _ => {}
        }
    }

    fn start_line(&mut self, line: Matrix) {
        (self.line, self.pen) = (line, line);
    }

    /// Moves the pen back by thousandths of an em, as a number among a `TJ`'s strings does.
    pub fn kern(&mut self, thousandths: f32) {
        self.advance(-thousandths / 1000.0 * self.font_size);
    }

    /// Calls `draw` with each symbol of `string` and its place on the page.
    pub fn show(&mut self, font: &Font, string: &[u8], mut draw: impl FnMut(&Symbol, Place)) {
        let to_page = self.pen.then(self.to_page);
        let (step, up) = match font.is_vertical {
            true => (to_page.vector(0.0, -1.0), to_page.vector(1.0, 0.0)),
            false => (
                to_page.vector(1.0 + self.stretch, 0.0),
                to_page.vector(0.0, 1.0),
            ),
        };
        let em = Point {
            x: step.x * self.font_size,
            y: step.y * self.font_size,
        };
        let mut place = Place {
            direction: em.unit(),
            size: up.length() * self.font_size.abs() * font.em,
            ..Place::default()
        };
        let (start, em_width) = (to_page.point(0.0, self.rise), em.length());
        let mut moved = 0.0;
        font.for_each_symbol(string, |symbol| {
            place.origin.x = start.x + step.x * moved;
            place.origin.y = start.y + step.y * moved;
            place.width = symbol.width * em_width;
            draw(symbol, place);
            moved += symbol.width * self.font_size + self.character_spacing;
            moved += if symbol.takes_word_spacing {
                self.word_spacing
            } else {
                0.0
            };
        });
        self.advance(if font.is_vertical { -moved } else { moved });
    }

    fn advance(&mut self, distance: f32) {
        let step = match self.font.as_ref().is_some_and(|font| font.is_vertical) {
            true => Matrix::translation(0.0, distance),
            false => Matrix::translation(distance * (1.0 + self.stretch), 0.0),
        };
        self.pen = step.then(self.pen);
    }
}
