//! A hyphen at a line's end may split a word, or be a part of what it stands in.

use std::collections::HashSet;

use cofferdam_parser_sdk::count;

use crate::lines::Line;

const HYPHENS: [char; 2] = ['-', '‐'];
/// These begin far more compounds than words.
const COMPOUND_STARTS: [&str; 5] = ["half", "heavy", "non", "self", "well"];
/// How many of the mended words the warning shows.
const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
pub struct Hyphens {
    /// The words that the pages so far have written with a hyphen within a line, in lower case.
    compounds: HashSet<String>,
    dropped: usize,
    examples: Vec<String>,
}

fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

impl Hyphens {
    pub fn learn(&mut self, lines: &[Line]) {
        let texts = lines
            .iter()
            .flat_map(|line| &line.cells)
            .filter(|cell| cell.text.contains('-'));
        let words = texts
            .flat_map(|cell| cell.text.split(' '))
            .map(bare)
            .filter(|word| word.contains('-'));
        self.compounds.extend(words.map(str::to_lowercase));
    }

    /// Readies `text` for the line `next`, and returns whether that goes on with its last word.
    pub fn join(&mut self, text: &mut String, next: &str) -> bool {
        let Some(stem) = text.strip_suffix(HYPHENS) else {
            return false;
        };
        let first = stem.rsplit([' ', '\n']).next().unwrap_or_default();
        let second = next.split(' ').next().unwrap_or_default();
        if !first.ends_with(char::is_alphanumeric) || !second.starts_with(char::is_alphanumeric) {
            return false;
        }
        // Only a word of letters is ever split. A number, an address or a name in code keeps its hyphen.
        let is_word = |part: &str| {
            bare(part)
                .chars()
                .all(|c| c.is_alphabetic() || "'’".contains(c))
        };
        let compound = format!("{}-{}", bare(first), bare(second)).to_lowercase();
        let is_split = is_word(first)
            && !first.starts_with(['/', '-', '@', '.'])
            && is_word(second)
            && !second.ends_with(['/', '@'])
            && second.starts_with(char::is_lowercase)
            && bare(first).chars().count() > 1
            && !COMPOUND_STARTS.contains(&&*bare(first).to_lowercase())
            && !self.compounds.contains(&compound);
        if is_split {
            text.truncate(stem.len());
            self.dropped += 1;
            if self.examples.len() < MAX_EXAMPLES && compound.len() < 60 {
                self.examples.push(compound);
            }
        }
        true
    }

    pub fn warning(&self) -> Option<String> {
        (self.dropped > 0).then(|| {
            let more = if self.dropped > self.examples.len() {
                ", ..."
            } else {
                ""
            };
            format!(
                "dropped {} that seemed only to split a word at the end of a line ({}{more})",
                count(self.dropped, "hyphen"),
                self.examples.join(", ")
            )
        })
    }
}
