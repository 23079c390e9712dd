//! MathML, as LaTeX.

use cofferdam_parser_common::latex;
use cofferdam_parser_sdk::count;
use dom_query::{Document, NodeRef};

use crate::tree;

/// Beneath this only the text is kept, which bounds the recursion.
const MAX_DEPTH: usize = 100;

/// KaTeX and MathJax draw a formula out of positioned letters, and hide its MathML beside that. The
/// MathML takes the place of both. Nothing makes the two say the same, so this returns a warning.
pub fn prefer_to_drawings(page: &Document) -> Option<String> {
    let mut replaced = 0;
    for math in tree::elements(page.root(), "math") {
        let Some(holder) = math.parent().filter(|holder| {
            holder
                .first_element_child()
                .is_some_and(|first| first.id == math.id)
        }) else {
            continue;
        };
        let is_drawing = |node: &NodeRef| {
            node.attr("aria-hidden").as_deref() == Some("true") && node.id != holder.id
        };
        let is_alone =
            math.next_element_sibling().is_none() && holder.immediate_text().trim().is_empty();
        let mut beside = [holder.prev_element_sibling(), holder.next_element_sibling()]
            .into_iter()
            .flatten();
        if let Some(drawing) = beside.find(is_drawing).filter(|_| is_alone) {
            drawing.replace_with(&math);
            replaced += 1;
        }
    }
    (replaced > 0).then(|| {
        format!(
            "read {} from hidden MathML, and not as drawn",
            count(replaced, "formula")
        )
    })
}

pub fn formula(math: &NodeRef) -> Option<String> {
    latex::formula(
        &element(math, 0),
        math.attr("display").as_deref() == Some("block"),
    )
}

/// Two numbers side by side are not one.
fn row(parts: &[String]) -> String {
    let mut row = String::new();
    for part in parts {
        if row.ends_with(|c: char| c.is_ascii_digit())
            && part.starts_with(|c: char| c.is_ascii_digit())
        {
            row.push_str("\\ ");
        }
        row.push_str(part);
    }
    row
}

fn element(node: &NodeRef, depth: usize) -> String {
    let name = tree::name(node).unwrap_or_default();
    let text = || tree::text(node);
    match &*name {
        "mi" => return latex::name(&text()),
        "mtext" | "ms" => return latex::words(&text()),
        "mo" if text().trim().len() > 2 && text().is_ascii() => return latex::name(&text()),
        "mn" | "mo" => return latex::symbols(text().trim()),
        "mphantom" | "annotation-xml" => return String::new(),
        _ if depth == MAX_DEPTH => return latex::symbols(&text()),
        _ => {}
    }
    let children = node.element_children();
    if &*name == "mtable" {
        let cells = |row: &NodeRef| {
            row.element_children()
                .iter()
                .map(|cell| element(cell, depth + 1))
                .collect()
        };
        return latex::matrix(children.iter().map(cells));
    }
    let parts = Vec::from_iter(children.iter().map(|child| element(child, depth + 1)));
    let attribute = |name, usual: &str| node.attr(name).map_or(usual.into(), String::from);
    let limit = |base: &str, label: &str, is_below| {
        latex::accented(base, &tree::text(&children[1]), is_below)
            .unwrap_or_else(|| latex::stacked(base, label, is_below))
    };
    match (&*name, &parts[..]) {
        ("mfrac", [above, below])
            if attribute("linethickness", "1").trim_end_matches(char::is_alphabetic) == "0" =>
        {
            format!("{{{above} \\atop {below}}}")
        }
        ("mfrac", [above, below]) => latex::command("frac", &[above, below]),
        ("msqrt", _) => latex::root("", &row(&parts)),
        ("mroot", [radicand, degree]) => latex::root(degree, radicand),
        ("msub", [base, below]) => latex::scripts(base, below, ""),
        ("msup", [base, above]) => latex::scripts(base, "", above),
        ("msubsup" | "munderover", [base, below, above]) => latex::scripts(base, below, above),
        ("munder", [base, label]) => limit(base, label, true),
        ("mover", [base, label]) => limit(base, label, false),
        ("mfenced", _) => latex::bracketed(
            &attribute("open", "("),
            &parts.join(&latex::symbols(&attribute("separators", ","))),
            &attribute("close", ")"),
        ),
        ("mmultiscripts", [base, scripts @ ..]) => {
            let split = children[1..]
                .iter()
                .position(|child| child.has_name("mprescripts"))
                .unwrap_or(scripts.len());
            let pairs = |scripts: &[String]| {
                String::from_iter(
                    scripts
                        .as_chunks()
                        .0
                        .iter()
                        .map(|[below, above]| latex::scripts("", below, above)),
                )
            };
            pairs(scripts.get(split + 1..).unwrap_or_default()) + base + &pairs(&scripts[..split])
        }
        ("maction" | "semantics", [shown, ..]) => shown.clone(),
        (_, []) => latex::symbols(&text()),
        _ => row(&parts),
    }
}
