//! office_oxide's elements, as Markdown.

use cofferdam_parser_common::{Numerals, Omissions, SymbolFont};
use cofferdam_parser_sdk::markdown::{
    Blocks, Inline, Script, Style, Table, escape, fenced, picture,
};
use cofferdam_parser_sdk::{Failure, Link};
use office_oxide::ir::{self, Element, InlineContent, ListStyle, TextSpan, VerticalAlign};

/// Word allows 63.
const MAX_COLUMNS: usize = 1000;

#[derive(Default)]
pub struct Writer {
    pub links: Vec<Link>,
    pub omissions: Omissions,
    pub has_lists: bool,
}

impl Writer {
    pub fn markdown(&mut self, elements: &[Element]) -> Result<String, Failure> {
        let mut blocks = Blocks::default();
        self.elements(elements, &mut blocks)?;
        blocks.finish()
    }

    pub fn elements(&mut self, elements: &[Element], blocks: &mut Blocks) -> Result<(), Failure> {
        for element in elements {
            match element {
                Element::Heading(heading) => {
                    blocks.heading(heading.level.into(), &self.inline(&heading.content))
                }
                Element::Paragraph(paragraph) => blocks.paragraph(&self.inline(&paragraph.content)),
                Element::Table(table) => blocks.push(&self.table(table)?),
                Element::List(list) => self.list(list, blocks)?,
                Element::TextBox(text_box) => self.elements(&text_box.content, blocks)?,
                Element::Footnote(note) => blocks.push(&self.note("", note)?),
                Element::Endnote(note) if note.author.is_some() => {
                    blocks.push(&self.note("comment-", note)?)
                }
                Element::Endnote(note) => blocks.push(&self.note("end-", note)?),
                Element::CodeBlock(code) => blocks.push(&fenced("", &code.content)),
                Element::Image(image) => {
                    match image.alt_text.as_ref().and_then(|text| picture(text, "")) {
                        Some(described) => blocks.push(&described),
                        None => self.omissions.add("picture"),
                    }
                }
                _ => {}
            }
        }
        blocks.check_size()
    }

    fn note(&mut self, prefix: &str, note: &ir::Note) -> Result<String, Failure> {
        let author = note
            .author
            .as_ref()
            .map(|name| escape(name) + ": ")
            .unwrap_or_default();
        let text = self.markdown(&note.content)?.replace('\n', "\n    ");
        Ok(format!("[^{prefix}{}]: {author}{text}", note.id))
    }

    fn list(&mut self, list: &ir::List, blocks: &mut Blocks) -> Result<(), Failure> {
        self.has_lists = true;
        let numerals = match list.style {
            Some(ListStyle::LowerAlpha) => Numerals::LowerLetters,
            Some(ListStyle::UpperAlpha) => Numerals::UpperLetters,
            Some(ListStyle::LowerRoman) => Numerals::LowerRoman,
            Some(ListStyle::UpperRoman) => Numerals::UpperRoman,
            _ => Numerals::Digits,
        };
        for (number, item) in (list.start_number.unwrap_or(1).into()..).zip(&list.items) {
            blocks.open_item(&if list.ordered {
                numerals.write(number) + "."
            } else {
                "-".into()
            });
            self.elements(&item.content, blocks)?;
            item.nested
                .iter()
                .try_for_each(|nested| self.list(nested, blocks))?;
            blocks.close();
        }
        Ok(())
    }

    /// A cell that is merged downwards is absent from the rows beneath.
    fn table(&mut self, table: &ir::Table) -> Result<String, Failure> {
        let (mut grid, mut free_from) = (Table::default(), Vec::new());
        for (row, cells) in (0u32..).zip(&table.rows) {
            let mut column = 0;
            for cell in &cells.cells {
                while free_from.get(column).is_some_and(|free| *free > row) {
                    column += 1;
                }
                grid.set(row, column as u32, &self.markdown(&cell.content)?)?;
                let (below, end) = (
                    row.saturating_add(cell.row_span.max(1)),
                    column + (cell.col_span as usize).clamp(1, MAX_COLUMNS),
                );
                grid.continue_down(row + 1..=below - 1, column as u32);
                if column < MAX_COLUMNS {
                    free_from.resize(free_from.len().max(end), 0);
                    free_from[column..end].fill(below);
                }
                column = end;
            }
        }
        grid.finish()
    }

    fn inline(&mut self, content: &[InlineContent]) -> String {
        let (mut inline, plain) = (Inline::default(), Style::default());
        for piece in content {
            match piece {
                InlineContent::Text(span) => self.span(span, &mut inline),
                InlineContent::LineBreak => inline.line_break(),
                InlineContent::FootnoteRef(note) => {
                    inline.push_markdown(&format!("[^{}]", note.note_id), &plain)
                }
                InlineContent::EndnoteRef(note) => {
                    inline.push_markdown(&format!("[^end-{}]", note.note_id), &plain)
                }
                InlineContent::CommentRef(anchor) => {
                    inline.push_markdown(&format!("[^comment-{}]", anchor.comment_id), &plain)
                }
                _ => {}
            }
        }
        inline.take()
    }

    fn span(&mut self, span: &TextSpan, inline: &mut Inline) {
        let style = Style {
            bold: span.bold,
            italic: span.italic,
            struck: span.strikethrough,
            code: false,
            link: span.hyperlink.as_deref().map(Into::into),
        };
        let script = match span.vertical_align {
            Some(VerticalAlign::Superscript) => Some(Script::Super),
            Some(VerticalAlign::Subscript) => Some(Script::Sub),
            _ => None,
        };
        let text = SymbolFont::read(
            span.font_name.as_deref().and_then(SymbolFont::named),
            &span.text,
        );
        inline.push_script(&text, &style, script);
        self.links.extend(span.hyperlink.clone().map(|url| Link {
            text: text.into(),
            url,
        }));
    }
}
