//! A mistake in a policy, shown on its line.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ParseContext;
use crate::{OsPath, Source};

const MAX_SHOWN: usize = 160;

/// What is wrong with a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyError {
    place: String,
    message: String,
    /// The line, and a marker beneath the fault.
    excerpt: Vec<String>,
    /// The file that it extends, if all that is wrong is that this was not given.
    pub wanted: Option<OsPath>,
}

impl PolicyError {
    /// A fault with no one line to show.
    pub fn new(place: impl ToString, message: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            message: message.to_string(),
            excerpt: Vec::new(),
            wanted: None,
        }
    }

    /// The same place, with another cause.
    pub fn because(self, message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            ..self
        }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.place, self.message)?;
        self.excerpt
            .iter()
            .try_for_each(|line| write!(out, "\n  {line}"))
    }
}

impl std::error::Error for PolicyError {}

/// A policy's name and text.
pub struct Document<'a> {
    name: &'a str,
    text: &'a str,
    line_starts: Vec<usize>,
    pub context: &'a ParseContext,
}

impl<'a> Document<'a> {
    pub fn new(name: &'a str, text: &'a str, context: &'a ParseContext) -> Self {
        let line_starts = [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        Self {
            name,
            text,
            line_starts,
            context,
        }
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    pub fn source(&self, span: &Range<usize>) -> Source {
        Source::Line(self.name.into(), self.line_of(span.start))
    }

    pub fn error(&self, span: Range<usize>, message: impl ToString) -> PolicyError {
        let number = self.line_of(span.start);
        let start = self.line_starts[number - 1];
        let line = self.text[start..].lines().next().unwrap_or_default();
        let width = |end: usize| {
            line[..line.floor_char_boundary(end - start)]
                .chars()
                .count()
        };
        let (column, end) = (width(span.start), width(span.end.max(span.start)));

        let skipped = column.saturating_sub(MAX_SHOWN / 2);
        let shown: String = line.chars().skip(skipped).take(MAX_SHOWN).collect();
        let marker = "^".repeat((end - column).clamp(1, MAX_SHOWN / 2));
        let gutter = " ".repeat(number.to_string().len());
        let excerpt = vec![
            format!("{number} | {}", shown.replace('\t', " ")),
            format!("{gutter} | {}{marker}", " ".repeat(column - skipped)),
        ];
        PolicyError {
            place: self.source(&span).to_string(),
            message: message.to_string(),
            excerpt,
            wanted: None,
        }
    }
}
