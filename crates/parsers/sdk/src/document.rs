//! What a parser returns.

use std::collections::HashSet;
use std::fmt;

use crate::remove_invisible;

/// The most Markdown that the host accepts from one document.
pub const MAX_MARKDOWN_BYTES: usize = 64 << 20;

const MAX_LINKS: usize = 10_000;
const MAX_WARNINGS: usize = 50;
const MAX_LABEL_CHARS: usize = 500;

/// A parsed document. Fill it in, then call [`Document::finish`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    /// The format that the content turned out to have, in lower case.
    pub format: String,
    /// The document's text.
    pub markdown: String,
    /// The title that the document gives itself.
    pub title: Option<String>,
    /// Pages, slides or sheets in the whole document.
    pub pages: Option<u32>,
    /// The document's links, in order.
    pub links: Vec<Link>,
    /// What was left out, guessed or could not be read.
    pub warnings: Vec<String>,
    /// The picture, if the document is one.
    pub image: Option<Image>,
}

/// A link in a document.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// What the reader sees.
    pub text: String,
    /// Where it leads.
    pub url: String,
}

/// A picture, encoded afresh from its pixels.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// The type of `bytes`, such as `image/png`.
    pub media_type: String,
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
    /// The encoded picture.
    pub bytes: Vec<u8>,
}

/// Why there is no [`Document`].
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The content has this format, which another parser reads.
    OtherFormat(String),
    /// The document cannot be read, for this reason.
    Unreadable(String),
}

impl Document {
    /// An empty document of the named format.
    pub fn new(format: &str) -> Self {
        Self {
            format: format.to_owned(),
            ..Self::default()
        }
    }

    /// Removes invisible characters and repeated links, and keeps the result within the limits.
    pub fn finish(mut self) -> Result<Self, Failure> {
        let mut invisible = remove_invisible(&mut self.markdown);
        self.markdown
            .truncate(self.markdown.trim_end_matches(['\n', ' ']).len());
        if !self.markdown.is_empty() {
            self.markdown.push('\n');
        }
        Failure::check_size(self.markdown.len())?;

        invisible += self.title.as_mut().map_or(0, tidy_label);
        self.title.take_if(|title| title.is_empty());
        self.tidy_links();
        self.tidy_warnings();
        let is_private = |character: &char| ('\u{E000}'..='\u{F8FF}').contains(character);
        let private = if self.markdown.is_ascii() {
            0
        } else {
            self.markdown.chars().filter(is_private).count()
        };
        if private > 0 {
            self.warnings.push(format!(
                "kept {} whose meaning only the font knows",
                count(private, "symbol")
            ));
        }
        if invisible > 0 {
            self.warnings.push(format!(
                "left out {}",
                count(invisible, "invisible character")
            ));
        }
        Ok(self)
    }

    fn tidy_links(&mut self) {
        let mut seen = HashSet::new();
        self.links.retain_mut(|link| {
            tidy_label(&mut link.text);
            remove_invisible(&mut link.url);
            seen.insert(link.clone())
        });
        if self.links.len() > MAX_LINKS {
            self.warnings.push(format!(
                "listed the first {MAX_LINKS} of {} links",
                seen.len()
            ));
            self.links.truncate(MAX_LINKS);
        }
    }

    fn tidy_warnings(&mut self) {
        let mut seen = HashSet::new();
        self.warnings.retain(|warning| seen.insert(warning.clone()));
        if self.warnings.len() > MAX_WARNINGS {
            let more = self.warnings.drain(MAX_WARNINGS..).count();
            self.warnings
                .push(format!("and {}", count(more, "more warning")));
        }
        for warning in &mut self.warnings {
            tidy_label(warning);
        }
    }
}

/// Makes `label` one short line, and returns how many invisible characters it held.
fn tidy_label(label: &mut String) -> usize {
    let invisible = remove_invisible(label);
    let words: Vec<_> = label.split_whitespace().take(MAX_LABEL_CHARS).collect();
    *label = words.join(" ").chars().take(MAX_LABEL_CHARS).collect();
    invisible
}

impl Failure {
    /// Fails if `bytes` of Markdown are too many, so that a parser can stop early.
    pub fn check_size(bytes: usize) -> Result<(), Self> {
        if bytes > MAX_MARKDOWN_BYTES {
            let limit = MAX_MARKDOWN_BYTES >> 20;
            return Err(unreadable(format!(
                "the document makes more than {limit} MiB of text"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherFormat(format) => write!(f, "the content is {format}"),
            Self::Unreadable(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for Failure {}

/// A failure whose `reason` names the cause in words for a user.
pub fn unreadable(reason: impl Into<String>) -> Failure {
    let mut reason = reason.into();
    tidy_label(&mut reason);
    Failure::Unreadable(reason)
}

/// `1 comment` or `3 comments`, for warnings.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
