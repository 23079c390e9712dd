//! anydoc's blocks, as Markdown.

use std::collections::HashMap;

use anydoc::model::{self, Block, CellSlot, ImageSource, LinkTarget, inlines_to_plain_text};
use cofferdam_parser_common::{Omissions, check_box, latex};
use cofferdam_parser_sdk::markdown::{
    Blocks, Inline, Script, Style, Table, escape, fenced, picture,
};
use cofferdam_parser_sdk::{Document, Failure, Link};

use crate::marks;

struct Writer<'a> {
    links: &'a mut Vec<Link>,
    omissions: &'a mut Omissions,
    /// By its id, the number of each note.
    notes: HashMap<&'a str, usize>,
}

pub fn document(
    read: &model::Document,
    document: &mut Document,
    omissions: &mut Omissions,
) -> Result<(), Failure> {
    let notes = read
        .notes
        .iter()
        .map(|note| note.id.as_str())
        .zip(1..)
        .collect();
    let (mut writer, mut blocks) = (
        Writer {
            links: &mut document.links,
            omissions,
            notes,
        },
        Blocks::default(),
    );
    writer.blocks(&read.blocks, &mut blocks)?;
    for (note, number) in read.notes.iter().zip(1..) {
        blocks.push(&format!(
            "[^{number}]: {}",
            writer.markdown(&note.blocks)?.replace('\n', "\n    ")
        ));
    }
    document.markdown = blocks.finish()?.replace(marks::ALL, "");
    Ok(())
}

impl Writer<'_> {
    fn markdown(&mut self, content: &[Block]) -> Result<String, Failure> {
        let mut blocks = Blocks::default();
        self.blocks(content, &mut blocks)?;
        blocks.finish()
    }

    fn blocks(&mut self, content: &[Block], blocks: &mut Blocks) -> Result<(), Failure> {
        for block in content {
            match block {
                Block::Heading { level, content, .. } => {
                    blocks.heading((*level).into(), &self.inline(content))
                }
                Block::Paragraph(content) => blocks.paragraph(&self.inline(content)),
                Block::List(list) => {
                    for (index, item) in (0..).zip(&list.items) {
                        let usual = || list.marker.label(list.start.saturating_add(index));
                        blocks.open_item(&item.marker_label.as_deref().map_or_else(usual, escape));
                        self.blocks(&item.blocks, blocks)?;
                        blocks.close();
                    }
                }
                Block::Table(table) => blocks.push(&self.table(table)?),
                Block::BlockQuote(content) => {
                    blocks.open_quote();
                    self.blocks(content, blocks)?;
                    blocks.close();
                }
                Block::CodeBlock { text, .. } => {
                    blocks.push(&fenced("", &text.replace(marks::SUPER, "^")))
                }
                Block::Rule => blocks.push("---"),
                Block::Math(formula) => {
                    blocks.push(&latex::formula(formula, true).unwrap_or_default())
                }
            }
        }
        blocks.check_size()
    }

    fn table(&mut self, table: &model::Table) -> Result<String, Failure> {
        let mut grid = Table::default();
        for (row, slots) in (0u32..).zip(&table.grid) {
            for (column, slot) in (0..).zip(slots) {
                if let CellSlot::Origin(cell) = slot {
                    grid.set(row, column, &self.markdown(&cell.blocks)?)?;
                    grid.continue_down(
                        row + 1..=row.saturating_add(cell.row_span.saturating_sub(1)),
                        column,
                    );
                }
            }
        }
        grid.finish()
    }

    fn inline(&mut self, content: &[model::Inline]) -> String {
        let mut inline = Inline::default();
        self.pieces(content, &Style::default(), &mut inline);
        inline.take()
    }

    fn pieces(&mut self, content: &[model::Inline], outer: &Style, inline: &mut Inline) {
        for piece in content {
            let markdown = match piece {
                model::Inline::Text { text, style } => {
                    let style = Style {
                        bold: style.bold,
                        italic: style.italic,
                        struck: style.strike,
                        code: style.code,
                        link: outer.link.clone(),
                    };
                    push_marked(text, &style, inline);
                    None
                }
                model::Inline::Link {
                    content,
                    target: LinkTarget::External(url) | LinkTarget::Relative(url),
                } => {
                    let text = inlines_to_plain_text(content).replace(marks::ALL, "");
                    self.links.push(Link {
                        text,
                        url: url.clone(),
                    });
                    self.pieces(
                        content,
                        &Style {
                            link: Some(url.as_str().into()),
                            ..Style::default()
                        },
                        inline,
                    );
                    None
                }
                model::Inline::Link { content, .. } => {
                    self.pieces(content, outer, inline);
                    None
                }
                model::Inline::Image { alt, source } => {
                    let described = picture(
                        alt,
                        if let ImageSource::External(url) = source {
                            url
                        } else {
                            ""
                        },
                    );
                    if described.is_none() {
                        self.omissions.add("picture");
                    }
                    described
                }
                model::Inline::NoteRef(id) => self
                    .notes
                    .get(id.as_str())
                    .map(|number| format!("[^{number}]")),
                model::Inline::Math(formula) => latex::formula(formula, false),
                model::Inline::Checkbox(is_ticked) => Some(check_box(*is_ticked).into()),
                model::Inline::LineBreak => {
                    inline.line_break();
                    None
                }
                model::Inline::Anchor(_) => None,
            };
            if let Some(markdown) = markdown {
                inline.push_markdown(&markdown, outer);
            }
        }
    }
}

fn push_marked(text: &str, style: &Style, inline: &mut Inline) {
    for piece in text.split_inclusive(marks::ALL) {
        inline.push(piece.trim_end_matches(marks::ALL), style);
        match piece.chars().next_back() {
            Some(marks::SUPER) => inline.begin_script(Script::Super),
            Some(marks::SUB) => inline.begin_script(Script::Sub),
            Some(marks::END) => inline.end_script(),
            _ => {}
        }
    }
}
