//! The text within one paragraph.

use std::rc::Rc;

use cofferdam_parser_sdk::markdown::{Inline, Style};
use cofferdam_parser_sdk::{Failure, Link};
use roxmltree::Node;

use super::{NOTES, Reader, note_label};
use crate::drawing;
use crate::part::Part;
use crate::xml::Element;

pub struct Paragraph<'a, 'b, 'c> {
    reader: &'a mut Reader<'b, 'c>,
    part: &'a Part,
    hidden_by_style: Option<bool>,
    inline: Inline,
    style: Style,
    link_text: String,
    /// The instructions of the fields that are open, such as `HYPERLINK "..."`.
    fields: Vec<String>,
    /// Text boxes and charts, which are written after the paragraph that anchors them.
    floating: Vec<String>,
}

type Outcome = Result<(), Failure>;

impl<'a, 'b, 'c> Paragraph<'a, 'b, 'c> {
    pub(super) fn new(
        reader: &'a mut Reader<'b, 'c>,
        part: &'a Part,
        hidden_by_style: Option<bool>,
    ) -> Self {
        let (inline, style, link_text, fields, floating) = Default::default();
        Self {
            reader,
            part,
            hidden_by_style,
            inline,
            style,
            link_text,
            fields,
            floating,
        }
    }

    /// The paragraph's inline Markdown, and the blocks that float beside it.
    pub fn read(mut self, paragraph: Node) -> Result<(String, Vec<String>), Failure> {
        self.children(paragraph)?;
        self.switch_link(None);
        Ok((self.inline.take(), self.floating))
    }

    fn children(&mut self, parent: Node) -> Outcome {
        parent.children().try_for_each(|child| self.element(child))
    }

    fn element(&mut self, node: Node) -> Outcome {
        match node.name() {
            "r" => self.run(node)?,
            "t" => self.text(node.text().unwrap_or("")),
            "tab" | "ptab" => self.text(" "),
            "noBreakHyphen" => self.text("-"),
            "br" | "cr" => self.inline.line_break(),
            "hyperlink" => {
                let url = node
                    .relationship_id()
                    .and_then(|id| self.part.target(id, "hyperlink"));
                let anchor = node
                    .attr("anchor")
                    .map(|anchor| format!("#{anchor}"))
                    .unwrap_or_default();
                self.link(node, url.map(|url| format!("{url}{anchor}").into()))?;
            }
            "fldSimple" => self.link(node, node.attr("instr").and_then(field_link))?,
            "fldChar" => self.field_boundary(node),
            "instrText" => self
                .fields
                .last_mut()
                .into_iter()
                .for_each(|field| field.extend(node.text())),
            "footnoteReference" | "endnoteReference" | "commentReference" => self.cite(node),
            "del" => self.reader.deletions += 1,
            "docPr" => {
                let picture = drawing::described_picture(node);
                picture
                    .into_iter()
                    .for_each(|picture| self.inline.push_markdown(&picture, &self.style));
            }
            "graphicData"
                if node
                    .child("chart")
                    .or_else(|| node.child("relIds"))
                    .is_some() =>
            {
                self.floating
                    .push(drawing::embedded(self.reader.package, self.part, node)?);
            }
            "txbxContent" => self.floating.push(self.reader.story(self.part, node)?),
            // The other choices say the same again for older programs.
            "AlternateContent" => node
                .first_element_child()
                .map_or(Ok(()), |choice| self.children(choice))?,
            "num" => self.formula_part("(", node, ")/")?,
            "den" => self.formula_part("(", node, ")")?,
            "sup" => self.formula_part("^(", node, ")")?,
            "sub" => self.formula_part("_(", node, ")")?,
            "rad" => self.formula_part("√(", node, ")")?,
            "pPr" | "rPr" | "sdtPr" | "moveFrom" | "rt" => {}
            _ => self.children(node)?,
        }
        Ok(())
    }

    fn run(&mut self, run: Node) -> Outcome {
        let own = run.child("rPr");
        let properties = self.reader.styles.resolve(own);
        if properties.hidden.or(self.hidden_by_style) == Some(true) {
            self.reader.hidden_runs += usize::from(run.child("t").is_some());
            return Ok(());
        }
        self.style.bold = properties.bold == Some(true);
        self.style.italic = properties.italic == Some(true);
        self.style.struck = properties.struck == Some(true);
        let is_raised = own.and_then(|own| own.value("vertAlign")) == Some("superscript");
        if is_raised
            && run
                .child("t")
                .and_then(|t| t.text())
                .is_some_and(|t| t.starts_with(char::is_numeric))
        {
            self.text("^");
        }
        self.children(run)
    }

    fn text(&mut self, text: &str) {
        self.inline.push(text, &self.style);
        if self.style.link.is_some() {
            self.link_text.push_str(text);
        }
    }

    fn formula_part(&mut self, before: &str, node: Node, after: &str) -> Outcome {
        if node.descendant("t").is_some() {
            self.inline.push_markdown(before, &self.style);
            self.children(node)?;
            self.inline.push_markdown(after, &self.style);
        }
        Ok(())
    }

    fn link(&mut self, node: Node, url: Option<Rc<str>>) -> Outcome {
        self.switch_link(url);
        self.children(node)?;
        self.switch_link(None);
        Ok(())
    }

    /// Lists the link that has been open until now, and opens the next.
    fn switch_link(&mut self, next: Option<Rc<str>>) {
        if let Some(url) = std::mem::replace(&mut self.style.link, next) {
            self.reader.links.push(Link {
                text: std::mem::take(&mut self.link_text),
                url: url.to_string(),
            });
        }
    }

    fn field_boundary(&mut self, boundary: Node) {
        match boundary.attr("fldCharType") {
            Some("begin") => self.fields.push(String::new()),
            Some("separate") => {
                if let Some(url) = self.fields.last().and_then(|field| field_link(field)) {
                    self.switch_link(Some(url));
                }
            }
            _ => {
                if self
                    .fields
                    .pop()
                    .and_then(|field| field_link(&field))
                    .is_some()
                {
                    self.switch_link(None);
                }
            }
        }
    }

    fn cite(&mut self, reference: Node) {
        for (_, _, prefix) in NOTES
            .iter()
            .filter(|(_, element, _)| reference.name().starts_with(element))
        {
            let label = note_label(prefix, reference.attr("id"));
            self.inline.push_markdown(&label, &Style::default());
            self.reader.cited.insert(label);
        }
    }
}

fn field_link(instruction: &str) -> Option<Rc<str>> {
    let arguments = instruction
        .trim_start()
        .strip_prefix("HYPERLINK")?
        .trim_start();
    Some(arguments.strip_prefix('"')?.split_once('"')?.0.into())
}
