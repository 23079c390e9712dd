//! Paragraphs, headings and other blocks, nested in lists and quotes.

use super::escape::push_line;
use crate::{Failure, MAX_MARKDOWN_BYTES};

/// Writes blocks one after another, each indented for the lists and quotes that are open.
#[derive(Default)]
pub struct Blocks {
    out: String,
    containers: Vec<Container>,
    last_was_in_list: bool,
}

struct Container {
    /// A list item's marker, or `None` for a quote.
    marker: Option<String>,
    has_content: bool,
}

impl Blocks {
    /// Adds a paragraph of inline Markdown, keeping its line breaks.
    pub fn paragraph(&mut self, inline: &str) {
        let mut block = String::with_capacity(inline.len());
        for line in inline.lines() {
            if !block.is_empty() {
                block.push_str("  \n");
            }
            push_line(&mut block, line);
        }
        self.push(&block);
    }

    /// Adds a heading of inline Markdown. Levels run from 1 to 6.
    pub fn heading(&mut self, level: usize, inline: &str) {
        if !inline.is_empty() {
            self.push(&format!(
                "{} {}",
                "#".repeat(level.clamp(1, 6)),
                inline.replace('\n', " ")
            ));
        }
    }

    /// Adds a block that is Markdown already. An empty one is ignored.
    pub fn push(&mut self, block: &str) {
        if block.is_empty() {
            return;
        }
        self.separate();
        for line in block.lines() {
            // Indentation multiplies the text, so stop as soon as `finish` is bound to fail.
            if self.out.len() > MAX_MARKDOWN_BYTES {
                return;
            }
            for container in &mut self.containers {
                container.write_prefix(&mut self.out);
            }
            self.out.extend([line, "\n"]);
        }
        self.last_was_in_list = self.containers.iter().any(|open| open.marker.is_some());
    }

    /// Leaves a blank line, except between the items of a list.
    fn separate(&mut self) {
        let opens_item = self
            .containers
            .iter()
            .any(|c| c.marker.is_some() && !c.has_content);
        if self.out.is_empty() || (opens_item && self.last_was_in_list) {
            return;
        }
        for container in self.containers.iter_mut().filter(|open| open.has_content) {
            container.write_prefix(&mut self.out);
        }
        self.out.truncate(self.out.trim_end_matches(' ').len());
        self.out.push('\n');
    }

    /// Opens a list item with a marker such as `-` or `3.`.
    pub fn open_item(&mut self, marker: &str) {
        self.containers.push(Container {
            marker: Some(marker.to_owned()),
            has_content: false,
        });
    }

    /// Opens a quote.
    pub fn open_quote(&mut self) {
        self.containers.push(Container {
            marker: None,
            has_content: false,
        });
    }

    /// Closes the innermost item or quote.
    pub fn close(&mut self) {
        self.containers.pop();
    }

    /// Fails if there is too much Markdown already.
    pub fn check_size(&self) -> Result<(), Failure> {
        Failure::check_size(self.out.len())
    }

    /// Returns the Markdown, unless there is too much of it.
    pub fn finish(mut self) -> Result<String, Failure> {
        self.check_size()?;
        self.out.pop();
        Ok(self.out)
    }
}

impl Container {
    fn write_prefix(&mut self, out: &mut String) {
        match &self.marker {
            None => out.push_str("> "),
            Some(marker) if self.has_content => out.extend((0..=marker.len()).map(|_| ' ')),
            Some(marker) => out.extend([marker, " "]),
        }
        self.has_content = true;
    }
}
