//! The shapes of one slide.

use cofferdam_parser_common::Numerals;
use cofferdam_parser_package::{Element, Package, Part, is_true, read_run};
use cofferdam_parser_sdk::markdown::{Blocks, Inline, Style, Table};
use cofferdam_parser_sdk::{Document, Failure, Link};
use roxmltree::Node;

use crate::lists::Lists;
use crate::{drawing, math};

const LEVELS: usize = 9;

pub struct Slide<'a, 'b> {
    pub package: &'a mut Package<'b>,
    pub part: &'a Part,
    pub document: &'a mut Document,
}

impl Slide<'_, '_> {
    /// The title, then the other shapes in PowerPoint's reading order.
    pub fn shapes(&mut self, slide: Node) -> Result<String, Failure> {
        let mut shapes = self.visible_shapes(slide);
        shapes.sort_by_key(|&shape| !is_title(shape));
        let mut blocks = Blocks::default();
        for shape in shapes {
            match (shape.name(), placeholder(shape)) {
                (_, Some("sldNum" | "dt")) => {}
                ("pic", _) => {
                    blocks.push(
                        &shape
                            .descendant("cNvPr")
                            .and_then(drawing::described_picture)
                            .unwrap_or_default(),
                    );
                }
                ("graphicFrame", _) => match shape.descendant("tbl") {
                    Some(table) => blocks.push(&self.table(table)?),
                    None if shape.descendant("oleObj").is_some() => self
                        .document
                        .warnings
                        .push("left out an embedded object".to_owned()),
                    None => blocks.push(&drawing::embedded(self.package, self.part, shape)?),
                },
                _ if is_title(shape) => {
                    let lines: Vec<_> = paragraphs(shape)
                        .map(|paragraph| self.inline(paragraph))
                        .collect();
                    blocks.heading(2, lines.join(" ").trim());
                }
                // The master gives bullets to the paragraphs of a content placeholder.
                (_, kind) => self.text(shape, matches!(kind, Some("body" | "obj")), &mut blocks),
            }
            self.link_of_shape(shape, &mut blocks);
        }
        blocks.finish()
    }

    /// A click on a whole shape or picture can lead somewhere too.
    fn link_of_shape(&mut self, shape: Node, blocks: &mut Blocks) {
        let properties = shape
            .first_element_child()
            .and_then(|each| each.child("cNvPr"));
        let id = properties.and_then(|each| each.child("hlinkClick")?.relationship_id());
        if let Some(url) = id.and_then(|id| self.part.target(id, "hyperlink")) {
            let (mut inline, link) = (Inline::default(), Some(url.into()));
            inline.push(
                url,
                &Style {
                    link,
                    ..Style::default()
                },
            );
            blocks.paragraph(&inline.take());
            self.document.links.push(Link {
                text: drawing::words(shape),
                url: url.into(),
            });
        }
    }

    pub fn notes(&mut self, notes: Node) -> Result<String, Failure> {
        let mut blocks = Blocks::default();
        for shape in self
            .visible_shapes(notes)
            .into_iter()
            .filter(|&shape| placeholder(shape) == Some("body"))
        {
            self.text(shape, false, &mut blocks);
        }
        blocks.finish()
    }

    fn visible_shapes<'a>(&mut self, parent: Node<'a, 'a>) -> Vec<Node<'a, 'a>> {
        let mut shapes = Vec::new();
        for child in parent.children() {
            let is_hidden = || {
                child
                    .first_element_child()?
                    .child("cNvPr")?
                    .attr("hidden")
                    .map(is_true)
            };
            match child.name() {
                "sp" | "pic" | "graphicFrame" | "grpSp" if is_hidden() == Some(true) => {
                    self.document
                        .warnings
                        .push("left out a hidden shape".to_owned());
                }
                "sp" | "pic" | "graphicFrame" => shapes.push(child),
                "cSld" | "spTree" | "grpSp" | "AlternateContent" | "Choice" => {
                    shapes.extend(self.visible_shapes(child));
                }
                _ => {}
            }
        }
        shapes
    }

    fn text(&mut self, shape: Node, has_bullets: bool, blocks: &mut Blocks) {
        let mut lists = Lists::default();
        let mut counters = [0u32; LEVELS];
        for paragraph in paragraphs(shape) {
            let text = self.inline(paragraph);
            if text.is_empty() {
                continue;
            }
            let properties = paragraph.child("pPr");
            let has = |name| properties.and_then(|properties| properties.child(name));
            let level = properties
                .and_then(|p| p.attr("lvl")?.parse().ok())
                .unwrap_or(0)
                .min(LEVELS - 1);
            counters[level + 1..].fill(0);
            if let Some(numbering) = has("buAutoNum") {
                let start = numbering
                    .attr("startAt")
                    .and_then(|n| n.parse::<u16>().ok())
                    .unwrap_or(1);
                let label = label(
                    numbering.attr("type").unwrap_or(""),
                    u32::from(start) + counters[level],
                );
                lists.item(blocks, level, Some(&label), &text);
                counters[level] += 1;
                continue;
            }
            counters[level] = 0;
            if has("buChar").is_some() || (has_bullets && has("buNone").is_none()) {
                lists.item(blocks, level, None, &text);
            } else {
                lists.end(blocks);
                blocks.paragraph(&text);
            }
        }
        lists.end(blocks);
    }

    fn inline(&mut self, paragraph: Node) -> String {
        let mut inline = Inline::default();
        for run in paragraph.children() {
            if run.name() == "br" {
                inline.line_break();
            }
            if run.descendant("oMath").is_some() {
                let formula = math::formula(run).unwrap_or_default();
                inline.push_markdown(&formula, &Style::default());
                continue;
            }
            let (text, script) = read_run(run);
            let style = run
                .child("rPr")
                .map(|properties| self.style(properties))
                .unwrap_or_default();
            inline.push_script(&text, &style, script);
            self.document.links.extend(style.link.map(|url| Link {
                text,
                url: url.to_string(),
            }));
        }
        inline.take()
    }

    fn style(&self, properties: Node) -> Style {
        let link = properties
            .child("hlinkClick")
            .and_then(|link| link.relationship_id());
        Style {
            bold: properties.attr("b").is_some_and(is_true),
            italic: properties.attr("i").is_some_and(is_true),
            struck: properties
                .attr("strike")
                .is_some_and(|strike| strike != "noStrike"),
            code: false,
            link: link
                .and_then(|id| self.part.target(id, "hyperlink"))
                .map(Into::into),
        }
    }

    fn table(&mut self, node: Node) -> Result<String, Failure> {
        let mut table = Table::default();
        for (row, cells) in (0..).zip(node.all("tr")) {
            for (column, cell) in (0..).zip(cells.all("tc")) {
                if cell.attr("vMerge").is_some_and(is_true) {
                    table.continue_down(row..=row, column);
                } else {
                    let lines: Vec<_> = paragraphs(cell)
                        .map(|paragraph| self.inline(paragraph))
                        .collect();
                    table.set(row, column, &lines.join("\n"))?;
                }
            }
        }
        table.finish()
    }
}

/// `scheme` is like `alphaLcParenR`.
fn label(scheme: &str, number: u32) -> String {
    let numerals = match scheme.get(..7) {
        Some("alphaLc") => Numerals::LowerLetters,
        Some("alphaUc") => Numerals::UpperLetters,
        Some("romanLc") => Numerals::LowerRoman,
        Some("romanUc") => Numerals::UpperRoman,
        _ => Numerals::Digits,
    };
    numerals.write(number.into()) + if scheme.contains("Paren") { ")" } else { "." }
}

fn paragraphs<'a>(shape: Node<'a, 'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    shape.all("txBody").flat_map(|body| body.all("p"))
}

fn placeholder<'a>(shape: Node<'a, 'a>) -> Option<&'a str> {
    Some(
        shape
            .first_element_child()?
            .descendant("ph")?
            .attr("type")
            .unwrap_or("obj"),
    )
}

fn is_title(shape: Node) -> bool {
    matches!(placeholder(shape), Some("title" | "ctrTitle"))
}
