//! Sorts a page's glyphs into lines.

use crate::bidi::is_right_to_left;
use crate::geometry::Point;
use crate::glyphs::{Glyph, Glyphs, Place};
use crate::words::{self, Cell, Piece};

/// In ems. Superscripts stay within this distance of their baseline, and the next line does not.
const BASELINE_SHIFT: f32 = 0.55;

pub struct Line {
    /// There is at least one.
    pub cells: Vec<Cell>,
    pub direction: Point,
    pub baseline: f32,
    pub size: f32,
}

impl Line {
    pub fn text(&self) -> String {
        self.cells
            .iter()
            .map(|cell| cell.text.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// The lines of a page, in the order that they were drawn.
pub fn assemble(glyphs: &Glyphs) -> Vec<Line> {
    let runs = glyphs
        .list
        .chunk_by(|before, after| continues(glyphs, before, after));
    runs.filter_map(|run| line(glyphs, run)).collect()
}

fn continues(glyphs: &Glyphs, before: &Glyph, after: &Glyph) -> bool {
    let (a, b) = (before.place, after.place);
    let step = Point {
        x: b.origin.x - a.origin.x,
        y: b.origin.y - a.origin.y,
    };
    let size = a.size.max(b.size);
    let may_go_back =
        || is_right_to_left(glyphs.text(before)) || is_right_to_left(glyphs.text(after));
    a.direction.along(b.direction) > 0.95
        && step.above(a.direction).abs() <= BASELINE_SHIFT * size
        && (step.along(a.direction) >= -size || may_go_back())
}

fn line(glyphs: &Glyphs, run: &[Glyph]) -> Option<Line> {
    let Place {
        origin,
        direction,
        size,
        ..
    } = typical(run).place;
    let piece = |glyph: &Glyph| {
        let Place {
            origin,
            width,
            size,
            ..
        } = glyph.place;
        let start = origin.along(direction);
        Piece {
            text: glyphs.text(glyph),
            start,
            end: start + width,
            baseline: origin.above(direction),
            size,
        }
    };
    let cells = words::cells(run.iter().map(piece).collect());
    (!cells.is_empty()).then_some(Line {
        cells,
        direction,
        baseline: origin.above(direction),
        size,
    })
}

/// A glyph of the size that most of the line has, by majority vote.
fn typical(run: &[Glyph]) -> &Glyph {
    let (mut leader, mut lead) = (&run[0], 0);
    for glyph in run {
        leader = if lead == 0 { glyph } else { leader };
        lead += if glyph.place.size == leader.place.size {
            1
        } else {
            -1
        };
    }
    leader
}

/// How many ems `below` lies beneath `above`, if it does.
pub fn drop_between(above: &Line, below: &Line) -> Option<f32> {
    let drop = (above.baseline - below.baseline) / below.size;
    (drop > 0.0 && above.direction.along(below.direction) > 0.95).then_some(drop)
}
