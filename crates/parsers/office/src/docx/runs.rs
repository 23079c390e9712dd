//! The text within one paragraph.

use std::rc::Rc;

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_package::{Element, Part};
use cofferdam_parser_sdk::markdown::{Inline, Script, Style};
use cofferdam_parser_sdk::{Failure, Link};
use roxmltree::Node;

use super::styles::Properties;
use super::{NOTES, Reader, forms, note_label};
use crate::drawing;

pub struct Paragraph<'a, 'b, 'c> {
    reader: &'a mut Reader<'b, 'c>,
    part: &'a Part,
    by_style: Properties,
    inline: Inline,
    style: Style,
    script: Option<Script>,
    font: Option<SymbolFont>,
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
        by_style: Properties,
    ) -> Self {
        Self {
            reader,
            part,
            by_style,
            inline: Inline::default(),
            style: Style::default(),
            script: None,
            font: None,
            link_text: String::new(),
            fields: Vec::new(),
            floating: Vec::new(),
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
            "t" => self.text(&SymbolFont::read(self.font, node.text().unwrap_or(""))),
            "sym" => self.symbol(node),
            "oMathPara" | "oMath" => {
                if let Some(formula) = self.reader.formula(node) {
                    self.inline.push_markdown(&formula, &Style::default());
                }
            }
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
            "del" => self.reader.omissions.add("tracked deletion"),
            "OLEObject" => self.reader.omissions.add("embedded object"),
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
            "sdt" if forms::is_unfilled(node) => {
                self.children(node)?;
                self.text(forms::UNFILLED)
            }
            "pPr" | "rPr" | "sdtPr" | "moveFrom" | "rt" => {}
            _ => self.children(node)?,
        }
        Ok(())
    }

    fn run(&mut self, run: Node) -> Outcome {
        let own = run.child("rPr");
        let properties = self.reader.styles.resolve(own);
        if properties.hidden.or(self.by_style.hidden) == Some(true) {
            if run.child("t").is_some() {
                self.reader.omissions.add("hidden text");
            }
            return Ok(());
        }
        self.style.bold = properties.bold == Some(true);
        self.style.italic = properties.italic == Some(true);
        self.style.struck = properties.struck == Some(true);
        self.script = properties.script.flatten().or_else(|| shifted(run));
        self.font = properties.font.or(self.by_style.font).flatten();
        self.children(run)
    }

    fn text(&mut self, text: &str) {
        self.inline.push_script(text, &self.style, self.script);
        if self.style.link.is_some() {
            self.link_text.push_str(text);
        }
    }

    fn symbol(&mut self, node: Node) {
        let code = node
            .attr("char")
            .and_then(|code| u32::from_str_radix(code, 16).ok());
        let character = code
            .and_then(char::from_u32)
            .unwrap_or(char::REPLACEMENT_CHARACTER);
        let font = node.attr("font").and_then(SymbolFont::named);
        self.text(&SymbolFont::read(font, &character.to_string()));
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
            Some("begin") => {
                self.fields.push(String::new());
                if let Some(shown) = boundary.child("ffData").and_then(forms::shown) {
                    self.text(&format!(" {shown} "));
                }
            }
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

/// A few characters that are moved off the line by hand: by two points or more, or by less and resized.
fn shifted(run: Node) -> Option<Script> {
    let properties = run.child("rPr")?;
    let half_points: i32 = properties.value("position")?.parse().ok()?;
    let least = if properties.child("sz").is_some() {
        2
    } else {
        4
    };
    let is_short = run.child("t")?.text()?.chars().count() <= 3;
    let script = if half_points > 0 {
        Script::Super
    } else {
        Script::Sub
    };
    (is_short && half_points.unsigned_abs() >= least).then_some(script)
}

fn field_link(instruction: &str) -> Option<Rc<str>> {
    let arguments = instruction
        .trim_start()
        .strip_prefix("HYPERLINK")?
        .trim_start();
    Some(arguments.strip_prefix('"')?.split_once('"')?.0.into())
}
