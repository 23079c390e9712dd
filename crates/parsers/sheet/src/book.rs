//! The Markdown of a workbook, built a sheet at a time.

use std::ops::Range;

use calamine::Dimensions;
use cofferdam_parser_common::Omissions;
use cofferdam_parser_sdk::markdown::{Blocks, Inline, Style, Table, escape};
use cofferdam_parser_sdk::{Document, Failure, Format, Link, Request, selected_pages, unreadable};

pub struct Book<'a> {
    pub document: Document,
    /// The one sheet that the user asked for.
    only: Option<&'a str>,
    selected: Range<usize>,
    request: &'a Request,
    names: Vec<String>,
    blocks: Blocks,
    /// The text boxes and comments of the sheet that is being read.
    asides: Vec<String>,
    comments: usize,
    pub omissions: Omissions,
}

impl<'a> Book<'a> {
    pub fn new(format: Format, request: &'a Request) -> Result<Self, Failure> {
        Ok(Self {
            document: Document::new(format.name()),
            only: request.option("sheet"),
            // How many sheets there are is known only at the end, where the range is checked again.
            selected: selected_pages(request, usize::MAX)?,
            request,
            names: Vec::new(),
            blocks: Blocks::default(),
            asides: Vec::new(),
            comments: 0,
            omissions: Omissions::default(),
        })
    }

    /// Notes that a sheet exists, and says whether it should be read and added.
    pub fn wants(&mut self, name: &str) -> bool {
        self.names.push(name.to_owned());
        self.only.is_none_or(|only| only == name) && self.selected.contains(&(self.names.len() - 1))
    }

    /// Returns the mark that goes in its cell.
    pub fn add_comment(&mut self, author: Option<&str>, text: &str) -> String {
        self.comments += 1;
        let label = format!("[^comment-{}]", self.comments);
        // Excel also writes the author's name at the start of the text.
        let author = author.filter(|name| !name.is_empty() && !text.starts_with(name));
        let author = author.map(|name| format!("{name}: ")).unwrap_or_default();
        let text = escape(&format!("{author}{}", text.trim())).replace('\n', "\n    ");
        self.asides.push(format!("{label}: {text}"));
        label
    }

    pub fn add_text_box(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.asides.push(format!(
                "Text box: {}",
                escape(text.trim()).replace('\n', "\n    ")
            ));
        }
    }

    /// A cell's text as a link.
    pub fn add_link(&mut self, text: &str, url: &str) -> String {
        let text = if text.trim().is_empty() { url } else { text };
        self.document.links.push(Link {
            text: text.into(),
            url: url.into(),
        });
        let (mut inline, link) = (Inline::default(), Some(url.into()));
        inline.push(
            text,
            &Style {
                link,
                ..Style::default()
            },
        );
        inline.take()
    }

    pub fn add(&mut self, name: &str, is_hidden: bool, table: Table) -> Result<(), Failure> {
        self.blocks.heading(
            2,
            &format!(
                "{}{}",
                escape(name),
                if is_hidden { " (hidden)" } else { "" }
            ),
        );
        let table = table.finish_with_titles()?;
        self.blocks.push(if table.is_empty() {
            "(no cells)"
        } else {
            &table
        });
        self.asides
            .drain(..)
            .for_each(|aside| self.blocks.push(&aside));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Document, Failure> {
        if self.names.is_empty() {
            return Err(unreadable("the file is damaged: it has no sheets"));
        }
        if let Some(only) = self
            .only
            .filter(|&only| self.names.iter().all(|name| name != only))
        {
            return Err(unreadable(format!(
                "there is no sheet {only:?}: the sheets are {:?}",
                self.names
            )));
        }
        selected_pages(self.request, self.names.len())?;
        self.document.warnings.extend(self.omissions.warnings());
        self.document.pages = u32::try_from(self.names.len()).ok();
        self.document.markdown = self.blocks.finish()?;
        self.document.finish()
    }
}

pub fn merge(table: &mut Table, ranges: &[Dimensions]) {
    for Dimensions {
        start: (top, left),
        end: (bottom, _),
    } in ranges
    {
        table.continue_down(top.saturating_add(1)..=*bottom, *left);
    }
}
