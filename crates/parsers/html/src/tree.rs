//! Builds the tree as a browser does, and walks it without recursion.

use std::cell::Cell;

use cofferdam_parser_sdk::{Failure, unreadable};
use dom_query::{Document, LocalName, NodeData, NodeId, NodeRef};
use html5ever::ParseOpts;
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::Tracer;

/// The tree builder searches its open elements at each tag, so depth costs quadratic time.
const MAX_DEPTH: usize = 4_000;
/// Bounds those searches in all, counting only the depth that ordinary pages do not reach.
const MAX_SEARCH_STEPS: usize = 100_000_000;
const ORDINARY_DEPTH: usize = 100;
/// Unclosed tags such as `<b>` are opened again in each paragraph, so a small page can make many.
const MAX_NODES: usize = 4_000_000;
const CHUNK_BYTES: usize = 2 << 10;

pub fn parse(mut html: &str) -> Result<Document, Failure> {
    let mut options = ParseOpts::default();
    options.tree_builder.scripting_enabled = false;
    let mut parser = html5ever::parse_document(Document::default(), options);
    let (mut nodes, mut steps) = (0, 0usize);
    while !html.is_empty() {
        let chunk;
        (chunk, html) = html.split_at(html.floor_char_boundary(CHUNK_BYTES));
        parser.process(chunk.into());
        let open = OpenElements::default();
        parser.tokenizer.sink.trace_handles(&open);
        let (depth, before) = (open.0.get(), nodes);
        nodes = parser.tokenizer.sink.sink.tree.len();
        steps = steps
            .saturating_add((nodes - before).saturating_mul(depth.saturating_sub(ORDINARY_DEPTH)));
        if depth > MAX_DEPTH {
            return Err(unreadable(format!(
                "the HTML is nested more than {MAX_DEPTH} deep"
            )));
        } else if steps > MAX_SEARCH_STEPS {
            return Err(unreadable("the HTML has too many deeply nested elements"));
        } else if nodes > MAX_NODES {
            return Err(unreadable(format!(
                "the HTML has more than {MAX_NODES} elements and texts"
            )));
        }
    }
    Ok(parser.finish())
}

#[derive(Default)]
struct OpenElements(Cell<usize>);

impl Tracer for OpenElements {
    type Handle = NodeId;

    fn trace_handle(&self, _: &NodeId) {
        self.0.update(|count| count + 1);
    }
}

/// The tag of an element.
pub fn name(node: &NodeRef) -> Option<LocalName> {
    node.qual_name_ref().map(|name| name.local.clone())
}

/// The elements beneath `root` that have the tag `name`.
pub fn elements<'a>(root: NodeRef<'a>, name: &str) -> impl Iterator<Item = NodeRef<'a>> {
    let nodes: Vec<_> = root
        .descendants_it()
        .filter(|node| node.has_name(name))
        .collect();
    nodes.into_iter()
}

pub fn is_in_svg(node: &NodeRef) -> bool {
    node.qual_name_ref()
        .is_some_and(|name| name.ns == html5ever::ns!(svg))
}

/// All the text in and beneath `node`, with a line end for each `<br>` and `<div>`.
pub fn text(node: &NodeRef) -> String {
    let mut text = String::new();
    for node in std::iter::once(*node).chain(node.descendants_it()) {
        node.query(|node| match &node.data {
            NodeData::Text { contents } => text.push_str(contents),
            NodeData::Element(element) => match &*element.name.local {
                "br" => text.push('\n'),
                "sup" => text.push('^'),
                "div" | "p" | "li" | "tr" if !text.ends_with('\n') => text.push('\n'),
                _ => {}
            },
            _ => {}
        });
    }
    text
}
