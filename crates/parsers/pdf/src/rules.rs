//! The level and upright lines that a page draws, which tables are ruled with.

use crate::geometry::{Bounds, Matrix, Point};

/// In points. Lines that are closer are one, as in a double rule.
pub const TOLERANCE: f32 = 2.5;
/// In points. A filled rectangle that is thicker is shading.
const MAX_THICKNESS: f32 = 3.0;
/// A page with more is a drawing, and its lines are not looked at.
const MAX_SEGMENTS: usize = 100_000;
const MAX_RULES: usize = 1_000;

/// Follows the operators that build and paint paths.
#[derive(Default)]
pub struct Paths {
    /// The corners of each part of the current path.
    current: Vec<Vec<Point>>,
    points: usize,
    pub segments: Vec<Bounds>,
}

impl Paths {
    pub fn apply(&mut self, operator: &[u8], numbers: &[f32], to_page: Matrix) {
        let corner = |x, y| to_page.point(x, y);
        let mut add = |corners: &[Point], is_new: bool| {
            self.points += corners.len();
            match self.current.last_mut().filter(|_| !is_new) {
                _ if self.points > MAX_SEGMENTS => {}
                Some(part) => part.extend(corners),
                None => self.current.push(corners.into()),
            }
        };
        match (operator, numbers) {
            (b"m" | b"c" | b"v" | b"y", &[.., x, y]) => add(&[corner(x, y)], true),
            (b"l", &[x, y]) => add(&[corner(x, y)], false),
            (b"re", &[x, y, width, height]) => {
                let (right, top) = (x + width, y + height);
                add(
                    &[
                        corner(x, y),
                        corner(right, y),
                        corner(right, top),
                        corner(x, top),
                        corner(x, y),
                    ],
                    true,
                )
            }
            (b"h", _) => self.close(),
            (b"s" | b"b" | b"b*", _) => {
                self.close();
                self.paint(true)
            }
            (b"S" | b"B" | b"B*", _) => self.paint(true),
            (b"f" | b"F" | b"f*", _) => self.paint(false),
            (b"n", _) => (self.current, self.points) = Default::default(),
            _ => {}
        }
    }

    fn close(&mut self) {
        if let Some(part) = self
            .current
            .last_mut()
            .filter(|_| self.points <= MAX_SEGMENTS)
        {
            part.push(part[0]);
            self.points += 1;
        }
    }

    fn paint(&mut self, is_stroked: bool) {
        let around = |corners: &[Point]| {
            corners
                .iter()
                .map(|&low| Bounds { low, high: low })
                .reduce(Bounds::around)
        };
        for part in std::mem::take(&mut self.current)
            .iter()
            .filter(|part| part.len() > 1)
        {
            let shapes = part
                .windows(if is_stroked { 2 } else { part.len() })
                .filter_map(around);
            let is_thin = |shape: &Bounds| {
                (shape.high.x - shape.low.x).min(shape.high.y - shape.low.y) <= MAX_THICKNESS
            };
            self.segments.extend(
                shapes
                    .filter(is_thin)
                    .take(MAX_SEGMENTS - self.segments.len()),
            );
        }
        self.points = 0;
    }
}

/// One line, at `at` across its direction.
#[derive(Clone, Copy)]
pub struct Rule {
    pub at: f32,
    pub start: f32,
    pub end: f32,
}

impl Rule {
    pub fn spans(&self, place: f32) -> bool {
        (self.start - TOLERANCE..=self.end + TOLERANCE).contains(&place)
    }
}

/// Each list is in order of `at`.
#[derive(Default)]
pub struct Rules {
    pub level: Vec<Rule>,
    pub upright: Vec<Rule>,
}

impl Rules {
    pub fn of(segments: &[Bounds], turn: Matrix) -> Self {
        let (mut level, mut upright) = (Vec::new(), Vec::new());
        for Bounds { low, high } in segments.iter().map(|segment| segment.moved(turn)) {
            match high.x - low.x >= high.y - low.y {
                true => level.push(Rule {
                    at: low.y.midpoint(high.y),
                    start: low.x,
                    end: high.x,
                }),
                false => upright.push(Rule {
                    at: low.x.midpoint(high.x),
                    start: low.y,
                    end: high.y,
                }),
            }
        }
        let rules = Self {
            level: joined(level),
            upright: joined(upright),
        };
        let is_drawing = segments.len() == MAX_SEGMENTS
            || rules.level.len().max(rules.upright.len()) > MAX_RULES;
        if is_drawing { Self::default() } else { rules }
    }

    /// Whether an upright rule passes between `left` and `right`, at the height `y`.
    pub fn part(&self, left: f32, right: f32, y: f32) -> bool {
        let beyond = &self.upright[self.upright.partition_point(|rule| rule.at < left)..];
        beyond
            .iter()
            .take_while(|rule| rule.at <= right)
            .any(|rule| (rule.start..=rule.end).contains(&y))
    }

    /// The area of each set of rules that touch, if an upright one divides it.
    pub fn grids(&self) -> Vec<Bounds> {
        let mut unused = self.level.clone();
        let (mut grids, mut upright) = (Vec::new(), self.upright.clone());
        while let Some(first) = unused.pop() {
            let (mut pending, mut crossing) = (vec![first], Vec::new());
            let mut area = Bounds::new([first.start, first.at, first.end, first.at]);
            while let Some(level) = pending.pop() {
                area = area.around(Bounds::new([level.start, level.at, level.end, level.at]));
                for rule in
                    upright.extract_if(.., |rule| rule.spans(level.at) && level.spans(rule.at))
                {
                    area = area.around(Bounds::new([rule.at, rule.start, rule.at, rule.end]));
                    pending.extend(
                        unused.extract_if(.., |other| rule.spans(other.at) && other.spans(rule.at)),
                    );
                    crossing.push(rule.at);
                }
            }
            let inside = area.low.x + 2.0 * TOLERANCE..area.high.x - 2.0 * TOLERANCE;
            grids.extend(crossing.iter().any(|x| inside.contains(x)).then_some(area));
        }
        grids
    }
}

/// Makes one rule of the pieces that lie end to end, as those of each cell do.
fn joined(mut pieces: Vec<Rule>) -> Vec<Rule> {
    pieces.retain(|piece| (piece.at + piece.start + piece.end).is_finite());
    pieces.sort_unstable_by(|a, b| a.at.total_cmp(&b.at));
    let (mut rules, mut rest) = (Vec::<Rule>::new(), &mut pieces[..]);
    while let Some(&Rule { at, .. }) = rest.first() {
        let (in_line, first);
        (in_line, rest) =
            rest.split_at_mut(rest.partition_point(|piece| piece.at <= at + TOLERANCE));
        in_line.sort_unstable_by(|a, b| a.start.total_cmp(&b.start));
        first = rules.len();
        for piece in in_line {
            match rules[first..]
                .last_mut()
                .filter(|rule| piece.start <= rule.end + TOLERANCE)
            {
                Some(rule) => rule.end = rule.end.max(piece.end),
                None => rules.push(Rule { at, ..*piece }),
            }
        }
    }
    rules.retain(|rule| rule.end - rule.start > 2.0 * TOLERANCE);
    rules
}
