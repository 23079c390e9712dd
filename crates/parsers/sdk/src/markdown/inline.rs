//! The text of one paragraph, heading or cell.

use std::ops::Range;
use std::rc::Rc;

use super::Script;
use super::escape::{backticks, link_target, push_escaped};

/// Deeper scripts are not marked, since each level reads its text again.
const MAX_SCRIPT_DEPTH: usize = 16;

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
    /// The scripts that have begun, each with its first run.
    open: Vec<(Script, usize)>,
    /// Those that have ended, with their runs. One that is within another comes first.
    scripts: Vec<(Script, Range<usize>)>,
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
    /// What begins a script here, and what ends one.
    before: String,
    after: String,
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
            let is_at_edge = self.is_at_edge_of_script();
            match self.runs.last_mut().filter(|_| !is_at_edge) {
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

    /// Raises or lowers what follows, until [`Inline::end_script`]. One script can be within another.
    pub fn begin_script(&mut self, script: Script) {
        // Word processors split a script wherever anything else about it changes.
        let next = self.runs.len();
        let resumed = self
            .scripts
            .pop_if(|(last, runs)| *last == script && runs.end == next && self.gap == Gap::None);
        self.open
            .push((script, resumed.map_or(next, |(_, runs)| runs.start)));
    }

    /// Ends the script that has begun last.
    pub fn end_script(&mut self) {
        let ended = self
            .open
            .pop()
            .map(|(script, first)| (script, first..self.runs.len()));
        self.scripts.extend(
            ended.filter(|(_, runs)| !runs.is_empty() && self.open.len() < MAX_SCRIPT_DEPTH),
        );
    }

    /// Adds plain text that may be raised or lowered.
    pub fn push_script(&mut self, text: &str, style: &Style, script: Option<Script>) {
        script
            .into_iter()
            .for_each(|script| self.begin_script(script));
        self.push(text, style);
        script.into_iter().for_each(|_| self.end_script());
    }

    fn is_at_edge_of_script(&self) -> bool {
        let next = self.runs.len();
        self.open.last().is_some_and(|(_, first)| *first == next)
            || self
                .scripts
                .last()
                .is_some_and(|(_, runs)| runs.end == next)
    }

    fn mark_scripts(&mut self) {
        let unfinished = self
            .open
            .iter_mut()
            .take(MAX_SCRIPT_DEPTH)
            .rev()
            .map(|(script, first)| (*script, std::mem::take(first)..self.runs.len()));
        self.scripts
            .extend(unfinished.filter(|(_, runs)| !runs.is_empty()));
        for (script, Range { start, end }) in self.scripts.drain(..) {
            let mut text = String::new();
            for run in &self.runs[start..end] {
                text.extend([run.gap.as_str(), &run.before, &run.text, &run.after]);
            }
            if script == Script::Sub && script.in_unicode(text.trim()).is_some() {
                for run in &mut self.runs[start..end] {
                    run.text = script.in_unicode(&run.text).unwrap_or_default();
                }
                continue;
            }
            let before = self.runs[..start].last().map_or("", |run| &run.text);
            let after = self.runs.get(end).filter(|run| run.gap == Gap::None);
            let (open, close) =
                script.marks(before, text.trim(), after.map_or("", |run| &run.text));
            self.runs[start].before.insert_str(0, open);
            self.runs[end - 1].after.push_str(close);
        }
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
            before: String::new(),
            after: String::new(),
        });
    }

    /// Returns the Markdown, with `\n` for each line break, and starts afresh.
    pub fn take(&mut self) -> String {
        self.mark_scripts();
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
            out.push_str(&run.before);
            run.write(&mut out);
            out.push_str(&run.after);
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
