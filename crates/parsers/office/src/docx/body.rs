//! Paragraphs and tables.

use cofferdam_parser_package::{Element, Part};
use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::{Blocks, Table};
use roxmltree::Node;

use super::Reader;
use super::numbering::LEVELS;
use super::runs::Paragraph;
use crate::lists::Lists;
use crate::math;

impl Reader<'_, '_> {
    /// The Markdown of anything that holds paragraphs: the body, a cell, a note or a text box.
    pub(super) fn story(&mut self, part: &Part, story: Node) -> Result<String, Failure> {
        let (mut blocks, mut lists) = (Blocks::default(), Lists::default());
        for node in unwrapped(story) {
            match node.name() {
                "p" => self.paragraph(part, node, &mut blocks, &mut lists)?,
                "tbl" => {
                    lists.end(&mut blocks);
                    blocks.push(&self.table(part, node)?);
                }
                "oMathPara" | "oMath" => blocks.push(&self.formula(node).unwrap_or_default()),
                "altChunk" => self.omissions.add("embedded document"),
                _ => {}
            }
        }
        blocks.finish()
    }

    pub fn formula(&mut self, node: Node) -> Option<String> {
        if math::has_unseen_text(node) {
            self.omissions.add("hidden or deleted term");
        }
        math::formula(node)
    }

    fn paragraph(
        &mut self,
        part: &Part,
        node: Node,
        blocks: &mut Blocks,
        lists: &mut Lists,
    ) -> Result<(), Failure> {
        let properties = self.styles.resolve(node.child("pPr"));
        let (text, floating) = Paragraph::new(self, part, properties).read(node)?;
        // List 0 takes a paragraph out of its style's list.
        let list = properties.list.filter(|&list| list != 0);
        let level = properties.list_level.unwrap_or(0).min(LEVELS - 1);
        let label = list.and_then(|list| self.numbering.next_label(list, level));

        if text.is_empty() {
            // An empty paragraph is spacing, and does not end a list.
        } else if let Some(heading) = properties.heading_level() {
            lists.end(blocks);
            blocks.heading(
                heading,
                format!("{} {text}", label.unwrap_or_default()).trim_start(),
            );
        } else if list.is_some() {
            lists.item(blocks, level, label.as_deref(), &text);
        } else if properties.quote.is_some() {
            lists.end(blocks);
            blocks.open_quote();
            blocks.paragraph(&text);
            blocks.close();
        } else {
            lists.end(blocks);
            blocks.paragraph(&text);
        }
        floating.iter().for_each(|block| blocks.push(block));
        Ok(())
    }

    fn table(&mut self, part: &Part, node: Node) -> Result<String, Failure> {
        let number =
            |node: Option<Node>, name| node?.value(name)?.parse::<u16>().ok().map(u32::from);
        let mut table = Table::default();
        for (row, cells) in (0..).zip(
            unwrapped(node)
                .into_iter()
                .filter(|node| node.name() == "tr"),
        ) {
            let mut column = number(cells.child("trPr"), "gridBefore").unwrap_or(0);
            for cell in unwrapped(cells)
                .into_iter()
                .filter(|node| node.name() == "tc")
            {
                let properties = cell.child("tcPr");
                table.set(row, column, &self.story(part, cell)?)?;
                let merge = properties.and_then(|properties| properties.child("vMerge"));
                if merge.is_some_and(|merge| merge.attr("val") != Some("restart")) {
                    table.continue_down(row..=row, column);
                }
                column = column.saturating_add(number(properties, "gridSpan").unwrap_or(1).max(1));
            }
        }
        table.finish()
    }
}

/// The children of `parent`, with content controls and tracked insertions replaced by theirs.
fn unwrapped<'a>(parent: Node<'a, 'a>) -> Vec<Node<'a, 'a>> {
    let mut nodes = Vec::new();
    for child in parent.children() {
        match child.name() {
            "sdt" | "sdtContent" | "customXml" | "ins" | "moveTo" => nodes.extend(unwrapped(child)),
            "AlternateContent" => {
                nodes.extend(child.first_element_child().into_iter().flat_map(unwrapped))
            }
            _ => nodes.push(child),
        }
    }
    nodes
}
