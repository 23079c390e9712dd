//! Sorts a page's glyphs into lines.

use crate::bidi::is_right_to_left;
use crate::geometry::Point;
use crate::glyphs::{Glyph, Glyphs, Place};
use crate::rules::Rules;
use crate::words::{self, Cell, Piece};

/// In ems. Superscripts stay within this distance of their baseline, and the next line does not.
const BASELINE_SHIFT: f32 = 0.55;
const MAX_DROP_IN_BLOCK: f32 = 2.0;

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

    pub fn is_upright(&self) -> bool {
        self.direction.x > 0.99
    }

    pub fn start(&self) -> f32 {
        self.cells
            .iter()
            .map(|cell| cell.start)
            .fold(f32::MAX, f32::min)
    }

    pub fn end(&self) -> f32 {
        self.cells
            .iter()
            .map(|cell| cell.end)
            .fold(f32::MIN, f32::max)
    }
}

/// The lines of a page, in the order that they were drawn.
pub fn assemble(glyphs: &Glyphs, rules: &Rules) -> Vec<Line> {
    let runs = glyphs
        .list
        .chunk_by(|before, after| continues(glyphs, before, after));
    runs.filter_map(|run| line(glyphs, run, rules)).collect()
}

/// Sorts the blocks of lines by their tops, and keeps each block together.
pub fn from_the_top(lines: Vec<Line>) -> Vec<Line> {
    let mut blocks = Vec::<Vec<Line>>::new();
    for line in lines {
        let follows =
            |above: &Line| drop_between(above, &line).is_some_and(|drop| drop < MAX_DROP_IN_BLOCK);
        match blocks
            .last_mut()
            .filter(|block| block.last().is_some_and(follows))
        {
            Some(block) => block.push(line),
            None => blocks.push(vec![line]),
        }
    }
    // Blocks that begin nearly level stay in the order of drawing.
    blocks.sort_by_key(|block| {
        (
            !block[0].is_upright(),
            (-block[0].baseline / 4.0).round() as i32,
        )
    });
    blocks.into_iter().flatten().collect()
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

fn line(glyphs: &Glyphs, run: &[Glyph], rules: &Rules) -> Option<Line> {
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
    let no_rules = Rules::default();
    let cells = words::cells(
        run.iter().map(piece).collect(),
        if direction.x > 0.99 { rules } else { &no_rules },
    );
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
