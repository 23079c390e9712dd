//! What several built-in parsers share.

pub mod latex;
mod numerals;
mod symbols;

use cofferdam_parser_sdk::markdown::Script;
use cofferdam_parser_sdk::{Document, count};

pub use crate::numerals::Numerals;
pub use crate::symbols::SymbolFont;

/// How a box, or one of several choices, is written.
pub fn check_box(is_ticked: bool) -> &'static str {
    if is_ticked { "[x]" } else { "[ ]" }
}

/// Reads OpenDocument's `text-position`, such as `super 58%` or `-33% 100%`.
pub fn script_at(position: &str) -> Option<Script> {
    let shift = position.split(' ').next()?;
    match (shift, shift.trim_end_matches('%').parse().unwrap_or(0.0)) {
        ("super", _) | (_, 1.0..) => Some(Script::Super),
        ("sub", _) | (_, ..=-1.0) => Some(Script::Sub),
        _ => None,
    }
}

/// Counts what is left out of a document, by kind.
#[derive(Default)]
pub struct Omissions(Vec<(&'static str, usize)>);

impl Omissions {
    /// Counts one more of what `noun` names.
    pub fn add(&mut self, noun: &'static str) {
        match self.0.iter_mut().find(|(known, _)| *known == noun) {
            Some((_, number)) => *number += 1,
            None => self.0.push((noun, 1)),
        }
    }

    /// Warns of these in a finished text document, and of its having no text.
    pub fn report(&self, document: &mut Document) {
        document.warnings.extend(self.warnings());
        if document.markdown.is_empty() {
            document
                .warnings
                .push("the document has no text".to_owned());
        }
    }

    /// One for each kind.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|(noun, number)| format!("left out {}", count(*number, noun)))
    }
}
