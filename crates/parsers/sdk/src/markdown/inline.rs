//! The text of one paragraph, heading or cell.

use std::rc::Rc;

use super::escape::{backticks, link_target, push_escaped};

/// How a piece of text looks, and where it leads.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Style {
    pub bold: bool,
    pub italic: bool,
    pub struck: bool,
    pub code: bool,
    pub link: Option<Rc<str>>,
}

/// Collects styled pieces of text, and writes each marker once and next to a word.
#[derive(Default)]
pub struct Inline {
    runs: Vec<Run>,
    gap: Gap,
}

/// The white space that is due before the next word.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
}

struct Run {
    gap: Gap,
    text: String,
    style: Style,
    is_markdown: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark<'a> {
    Link(&'a str),
    Emphasis(&'static str),
}

impl Inline {
    /// Adds plain text, with each stretch of white space made one space.
    pub fn push(&mut self, text: &str, style: &Style) {
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if index > 0 {
                self.gap = self.gap.max(Gap::Space);
            }
            if word.is_empty() {
                continue;
            }
            match self.runs.last_mut() {
                Some(run) if !run.is_markdown && self.gap != Gap::Line && run.style == *style => {
                    run.text.push_str(std::mem::take(&mut self.gap).as_str());
                    run.text.push_str(word);
                }
                _ => self.start_run(word, style, false),
            }
        }
    }

    /// Adds text that is Markdown already, such as a picture or a footnote's mark.
    pub fn push_markdown(&mut self, markdown: &str, style: &Style) {
        self.start_run(markdown, style, true);
    }

    /// Starts a new line, unless nothing follows.
    pub fn line_break(&mut self) {
        self.gap = Gap::Line;
    }

    fn start_run(&mut self, text: &str, style: &Style, is_markdown: bool) {
        let gap = std::mem::take(&mut self.gap);
        let gap = if self.runs.is_empty() { Gap::None } else { gap };
        self.runs.push(Run {
            gap,
            text: text.to_owned(),
            style: style.clone(),
            is_markdown,
        });
    }

    /// Returns the Markdown, with `\n` for each line break, and starts afresh.
    pub fn take(&mut self) -> String {
        let mut out = String::new();
        let mut open: Vec<Mark> = Vec::new();
        for run in &self.runs {
            let wanted = || run.style.marks();
            let kept = open
                .iter()
                .take_while(|&&mark| wanted().any(|m| m == mark))
                .count();
            open.drain(kept..)
                .rev()
                .for_each(|mark| mark.close(&mut out));
            out.push_str(run.gap.as_str());
            for mark in wanted() {
                if !open.contains(&mark) {
                    mark.open(&mut out);
                    open.push(mark);
                }
            }
            run.write(&mut out);
        }
        open.into_iter().rev().for_each(|mark| mark.close(&mut out));
        self.runs.clear();
        out
    }
}

impl Gap {
    fn as_str(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Space => " ",
            Self::Line => "\n",
        }
    }
}

impl Style {
    fn marks(&self) -> impl Iterator<Item = Mark<'_>> {
        let emphasis = [(self.bold, "**"), (self.italic, "*"), (self.struck, "~~")];
        let emphasis = emphasis
            .into_iter()
            .filter(|(on, _)| *on)
            .map(|(_, m)| Mark::Emphasis(m));
        self.link
            .as_deref()
            .map(Mark::Link)
            .into_iter()
            .chain(emphasis)
    }
}

impl Run {
    fn write(&self, out: &mut String) {
        if self.is_markdown {
            out.push_str(&self.text);
        } else if self.style.code {
            let fence = backticks(&self.text, 1);
            let padding = if fence.len() > 1 { " " } else { "" };
            out.extend([&fence, padding, &self.text, padding, &fence]);
        } else {
            push_escaped(out, &self.text, self.style.link.is_some());
        }
    }
}

impl Mark<'_> {
    fn open(self, out: &mut String) {
        match self {
            // After an exclamation mark, the link would be a picture.
            Self::Link(_) if out.ends_with('!') => out.replace_range(out.len() - 1.., "\\!["),
            Self::Link(_) => out.push('['),
            Self::Emphasis(marker) => out.push_str(marker),
        }
    }

    fn close(self, out: &mut String) {
        match self {
            Self::Link(url) => out.extend(["](", &link_target(url), ")"]),
            Self::Emphasis(marker) => out.push_str(marker),
        }
    }
}
