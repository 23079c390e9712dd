//! The Markdown of a workbook, built a sheet at a time.

use std::ops::Range;

use calamine::Dimensions;
use cofferdam_parser_sdk::markdown::{Blocks, Table, escape};
use cofferdam_parser_sdk::{Document, Failure, Format, Request, selected_pages, unreadable};

pub struct Book<'a> {
    pub document: Document,
    /// The one sheet that the user asked for.
    only: Option<&'a str>,
    selected: Range<usize>,
    request: &'a Request,
    names: Vec<String>,
    blocks: Blocks,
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
        })
    }

    /// Notes that a sheet exists, and says whether it should be read and added.
    pub fn wants(&mut self, name: &str) -> bool {
        self.names.push(name.to_owned());
        self.only.is_none_or(|only| only == name) && self.selected.contains(&(self.names.len() - 1))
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
