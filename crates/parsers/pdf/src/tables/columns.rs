//! Where a table's columns are divided: at its upright rules, and where few entries cover a gap that many rows have.

use super::{Entry, Level};
use crate::rules::Rules;

/// A table with more is a chart.
const MAX_COLUMNS: usize = 200;

/// From left to right, each place between two columns, and whether it is ruled.
pub struct Columns(Vec<(f32, bool)>);

impl Columns {
    pub fn of(levels: &[Level], rules: &Rules) -> Self {
        let entries = || levels.iter().flatten();
        let (left, right) = entries().fold((f32::MAX, f32::MIN), |(left, right), entry| {
            (left.min(entry.start), right.max(entry.end))
        });
        let is_crossed = |y: (f32, f32)| {
            levels
                .iter()
                .any(|level| (y.0..y.1).contains(&level[0].middle().y))
        };
        let ruled = rules
            .upright
            .iter()
            .filter(|rule| (left..right).contains(&rule.at) && is_crossed((rule.start, rule.end)));
        let mut places = Vec::from_iter(ruled.map(|rule| (rule.at, true)));
        let is_ruled_throughout = places.len() > 1;
        places.extend(gutters(levels).into_iter().map(|x| (x, false)));
        places.sort_by(|a, b| a.0.total_cmp(&b.0));
        places.dedup_by(|a, b| a.0 == b.0);
        if places.len() >= MAX_COLUMNS {
            return Self(Vec::new());
        }
        let mut columns = Self(places);
        while let Some(index) = columns.needless(levels, is_ruled_throughout) {
            columns.0.remove(index);
        }
        columns
    }

    pub fn count(&self) -> usize {
        self.0.len() + 1
    }

    /// One that spans several is in the first.
    pub fn of_entry(&self, entry: &Entry) -> usize {
        let inside = entry.start + (0.5 * entry.size).min((entry.end - entry.start) / 2.0);
        self.0.partition_point(|(x, _)| *x < inside)
    }

    /// The place of each ruled division, by the index of the column to its right.
    pub fn ruled(&self) -> impl DoubleEndedIterator<Item = (usize, f32)> {
        let divisions = self.0.iter().enumerate();
        divisions.filter_map(|(index, (x, is_ruled))| is_ruled.then_some((index + 1, *x)))
    }

    /// A division that no rule makes, and that has no two columns on its sides.
    fn needless(&self, levels: &[Level], is_ruled_throughout: bool) -> Option<usize> {
        #[derive(Clone, Default)]
        struct Tally {
            entries: usize,
            /// How many levels also have one in the next column.
            paired: usize,
            signs: usize,
            lowest_level: usize,
            extent: Option<(f32, f32)>,
        }
        let mut tallies = vec![Tally::default(); self.count()];
        for (index, level) in levels.iter().enumerate() {
            for (at, entry) in level.iter().enumerate() {
                let (column, next) = (self.of_entry(entry), level.get(at + 1));
                let tally = &mut tallies[column];
                tally.entries += 1;
                tally.paired +=
                    usize::from(next.is_some_and(|next| self.of_entry(next) == column + 1));
                tally.signs += usize::from(entry.is_sign());
                tally.lowest_level = index;
                tally.extent = Some(
                    tally
                        .extent
                        .map_or((entry.start, entry.end), |(start, end)| {
                            (start.min(entry.start), end.max(entry.end))
                        }),
                );
            }
        }
        let is_header = |tally: &Tally| tally.lowest_level < 3.min(levels.len() / 2);
        // Of the divisions beside a header that is centred over nothing, the narrower goes.
        let width = |index: usize| Some(tallies[index + 1].extent?.0 - tallies[index].extent?.1);
        let is_needless = |index: &usize| {
            let (left, right) = (&tallies[*index], &tallies[index + 1]);
            let is_rare = left.paired
                < if is_ruled_throughout {
                    2.max(left.entries.max(right.entries) / 2)
                } else {
                    1
                };
            let is_stray = is_header(left)
                || is_header(right)
                || width(*index).is_none_or(|width| width < 0.0)
                || is_ruled_throughout;
            !self.0[*index].1
                && (left.entries == left.signs || right.entries == 0 || (is_rare && is_stray))
        };
        (0..self.0.len()).filter(is_needless).min_by(|a, b| {
            width(*a)
                .unwrap_or(0.0)
                .total_cmp(&width(*b).unwrap_or(0.0))
        })
    }
}

/// The middle of each stretch that fewer entries cover than on its two sides, and that more levels have a gap across.
fn gutters(levels: &[Level]) -> Vec<f32> {
    // At each place, the change in how many entries cover it, and in how many gaps do.
    let mut changes = Vec::new();
    for level in levels {
        changes.extend(
            level
                .iter()
                .flat_map(|entry| [(entry.start, 1, 0), (entry.end, -1, 0)]),
        );
        let gaps = level.windows(2).filter(|pair| pair[0].end < pair[1].start);
        changes.extend(gaps.flat_map(|pair| [(pair[0].end, 0, 1), (pair[1].start, 0, -1)]));
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut gutters, mut covering, mut gaps, mut last_fall) = (Vec::new(), 0i32, 0i32, None);
    for together in changes.chunk_by(|a, b| a.0 == b.0) {
        let (x, change) = (
            together[0].0,
            together.iter().map(|each| each.1).sum::<i32>(),
        );
        if change > 0
            && let Some(start) = last_fall.take()
            && (covering == 0 || gaps > covering)
        {
            gutters.push(x.midpoint(start));
        } else if change < 0 {
            last_fall = Some(x);
        }
        covering += change;
        gaps += together.iter().map(|each| each.2).sum::<i32>();
    }
    gutters
}
