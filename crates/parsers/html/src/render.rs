//! Writes the pruned tree as Markdown.

use cofferdam_parser_common::Numerals;
use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::{Blocks, Inline, Script, Style, fenced, picture};
use dom_query::NodeRef;

use crate::links::Links;
use crate::{forms, math, table, tree};

/// Beneath this depth only the text is kept, which bounds the recursion.
const MAX_DEPTH: usize = 256;

pub struct Renderer<'a> {
    links: &'a mut Links,
    blocks: Blocks,
    inline: Inline,
    style: Style,
    /// The level of the heading that is being written.
    heading: Option<usize>,
    /// Within an ordered list.
    counter: Option<Counter>,
    depth: usize,
}

#[derive(Clone, Copy)]
struct Counter {
    next: i64,
    step: i64,
    numerals: Numerals,
}

impl Counter {
    fn of(list: &NodeRef) -> Self {
        let is_reversed = list.has_attr("reversed");
        let items = || {
            list.children_it(false)
                .filter(|child| child.has_name("li"))
                .count() as i64
        };
        Self {
            next: number(list, "start").unwrap_or_else(|| if is_reversed { items() } else { 1 }),
            step: if is_reversed { -1 } else { 1 },
            numerals: match &*list.attr_or("type", "") {
                "a" => Numerals::LowerLetters,
                "A" => Numerals::UpperLetters,
                "i" => Numerals::LowerRoman,
                "I" => Numerals::UpperRoman,
                _ => Numerals::Digits,
            },
        }
    }
}

type Outcome = Result<(), Failure>;

impl<'a> Renderer<'a> {
    pub fn new(links: &'a mut Links) -> Self {
        let (blocks, inline, style) = Default::default();
        Self {
            links,
            blocks,
            inline,
            style,
            heading: None,
            counter: None,
            depth: 0,
        }
    }

    /// The Markdown of everything beneath `parent`.
    pub fn render(mut self, parent: &NodeRef) -> Result<String, Failure> {
        self.block(parent)?;
        self.blocks.finish()
    }

    fn children(&mut self, parent: &NodeRef) -> Outcome {
        self.depth += 1;
        for child in parent.children_it(false) {
            match tree::name(&child) {
                Some(name) if self.depth < MAX_DEPTH => self.element(&name, &child)?,
                _ => self.inline.push(&tree::text(&child), &self.style),
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn element(&mut self, name: &str, node: &NodeRef) -> Outcome {
        match name {
            "b" | "strong" => self.styled(node, |style| style.bold = true)?,
            "i" | "em" if node.first_child().is_some() => {
                self.styled(node, |style| style.italic = true)?
            }
            "s" | "del" | "strike" => self.styled(node, |style| style.struck = true)?,
            "code" | "kbd" | "samp" | "tt" => self.styled(node, |style| style.code = true)?,
            "a" => {
                let link = self.links.add(node);
                self.styled(node, |style| style.link = link)?;
            }
            "sup" => self.script(node, Script::Super)?,
            "sub" => self.script(node, Script::Sub)?,
            "math" => self.markdown(math::formula(node)),
            "svg" => {
                self.markdown(picture(&node.attr_or("aria-label", ""), ""));
                self.children(node)?
            }
            "q" => self.between("“", node, "”")?,
            "button" | "label" | "option" | "text" | "textarea" => self.between(" ", node, " ")?,
            "br" => self.inline.line_break(),
            "img" => self.picture(node),
            "input" => self.control(&forms::input(node)),
            "progress" | "meter" => self.control(&forms::gauge(node)),
            _ if let Some(state) = forms::drawn_box(node) => {
                self.control(state);
                self.children(node)?
            }
            // An icon from a font.
            "i" | "span" if node.first_child().is_none() => {
                self.markdown(picture(&node.attr_or("aria-label", ""), ""))
            }
            "select" => self.control(&forms::select(node)),
            "hr" => self.ready_made("---"),
            "pre" | "xmp" | "listing" | "plaintext" => self.code_block(node),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.heading(name, node)?,
            "ul" | "ol" | "menu" => self.list(name == "ol", node)?,
            "li" => self.item(node)?,
            "blockquote" => self.contained(node, Blocks::open_quote)?,
            "table" if table::holds_data(node) => self.table(node)?,
            "address" | "article" | "aside" | "caption" | "center" | "dd" | "details"
            | "dialog" | "div" | "dl" | "dt" | "fieldset" | "figcaption" | "figure" | "footer"
            | "form" | "header" | "legend" | "main" | "nav" | "p" | "section" | "summary"
            | "table" | "td" | "th" | "tr" => self.block(node)?,
            _ => self.children(node)?,
        }
        Ok(())
    }

    fn end_paragraph(&mut self) {
        let text = self.inline.take();
        match self.heading {
            Some(level) => self.blocks.heading(level, &text),
            None => self.blocks.paragraph(&text),
        }
    }

    fn block(&mut self, node: &NodeRef) -> Outcome {
        self.end_paragraph();
        self.children(node)?;
        self.end_paragraph();
        Ok(())
    }

    fn ready_made(&mut self, markdown: &str) {
        self.end_paragraph();
        self.blocks.push(markdown);
    }

    fn contained(&mut self, node: &NodeRef, open: impl FnOnce(&mut Blocks)) -> Outcome {
        self.end_paragraph();
        open(&mut self.blocks);
        self.block(node)?;
        self.blocks.close();
        Ok(())
    }

    fn styled(&mut self, node: &NodeRef, change: impl FnOnce(&mut Style)) -> Outcome {
        let outer = self.style.clone();
        change(&mut self.style);
        self.children(node)?;
        self.style = outer;
        Ok(())
    }

    fn between(&mut self, before: &str, node: &NodeRef, after: &str) -> Outcome {
        self.inline.push(before, &self.style);
        self.children(node)?;
        self.inline.push(after, &self.style);
        Ok(())
    }

    fn script(&mut self, node: &NodeRef, script: Script) -> Outcome {
        self.inline.begin_script(script);
        self.children(node)?;
        self.inline.end_script();
        Ok(())
    }

    fn markdown(&mut self, markdown: Option<String>) {
        if let Some(markdown) = markdown {
            self.inline.push_markdown(&markdown, &self.style);
        }
    }

    fn heading(&mut self, name: &str, node: &NodeRef) -> Outcome {
        self.end_paragraph();
        let outer = std::mem::replace(&mut self.heading, name[1..].parse().ok());
        self.block(node)?;
        self.heading = outer;
        Ok(())
    }

    fn list(&mut self, is_ordered: bool, node: &NodeRef) -> Outcome {
        let outer = std::mem::replace(&mut self.counter, is_ordered.then(|| Counter::of(node)));
        self.block(node)?;
        self.counter = outer;
        Ok(())
    }

    fn item(&mut self, node: &NodeRef) -> Outcome {
        let marker = self.counter.as_mut().map_or("-".to_owned(), |counter| {
            let position = number(node, "value").unwrap_or(counter.next);
            counter.next = position + counter.step;
            format!("{}.", counter.numerals.write(position))
        });
        self.contained(node, |blocks| blocks.open_item(&marker))
    }

    fn picture(&mut self, node: &NodeRef) {
        let source = self
            .links
            .resolve(&node.attr_or("src", ""))
            .unwrap_or_default();
        self.markdown(picture(&node.attr_or("alt", ""), &source));
    }

    fn control(&mut self, shown: &str) {
        self.inline.push(&format!(" {shown} "), &self.style);
    }

    fn code_block(&mut self, node: &NodeRef) {
        let code = tree::text(node);
        if !code.trim().is_empty() {
            let holders = [node.first_element_child(), Some(*node), node.parent()];
            let language = holders
                .iter()
                .flatten()
                .find_map(language)
                .unwrap_or_default();
            self.ready_made(&fenced(&language, code.trim_start_matches('\n')));
        }
    }

    fn table(&mut self, node: &NodeRef) -> Outcome {
        for caption in node
            .children_it(false)
            .filter(|child| child.has_name("caption"))
        {
            self.block(&caption)?;
        }
        let markdown = table::render(node, |cell| {
            let (style, depth) = (self.style.clone(), self.depth + 1);
            Renderer {
                style,
                depth,
                ..Renderer::new(self.links)
            }
            .render(cell)
        })?;
        self.ready_made(&markdown);
        Ok(())
    }
}

fn number(node: &NodeRef, attribute: &str) -> Option<i64> {
    node.attr(attribute)?
        .trim()
        .parse::<i32>()
        .ok()
        .map(i64::from)
}

fn language(node: &NodeRef) -> Option<String> {
    let prefixes = ["language-", "lang-", "highlight-source-"];
    let classes = node.class()?;
    let mut classes = classes.split_ascii_whitespace();
    let name = classes.find_map(|class| prefixes.iter().find_map(|p| class.strip_prefix(p)))?;
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "+#-_".contains(c))
        .then(|| name.to_owned())
}
