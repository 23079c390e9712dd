//! What a form's controls show.

use cofferdam_parser_common::check_box;
use dom_query::NodeRef;

use crate::tree;

fn kind(input: &NodeRef) -> String {
    input.attr_or("type", "").to_ascii_lowercase()
}

pub fn is_box(input: &NodeRef) -> bool {
    matches!(&*kind(input), "checkbox" | "radio")
}

pub fn input(node: &NodeRef) -> String {
    let value = node.attr_or("value", "");
    match &*kind(node) {
        _ if is_box(node) => check_box(node.has_attr("checked")).into(),
        "hidden" | "password" | "file" | "image" | "color" => String::new(),
        // A browser shows no other value of these.
        "number" | "range" if value.trim().parse::<f64>().is_err() => String::new(),
        _ => value.into(),
    }
}

/// The chosen options, and then the others. With none marked, a browser chooses the first of a drop-down list.
pub fn select(node: &NodeRef) -> String {
    let options = Vec::from_iter(tree::elements(*node, "option"));
    let marked = options
        .iter()
        .rposition(|option| option.has_attr("selected"));
    let is_chosen = |index: usize| match node.has_attr("multiple") {
        true => options[index].has_attr("selected"),
        false => marked.unwrap_or(0) == index,
    };
    let written = |index: usize| {
        format!(
            "{} {}",
            check_box(is_chosen(index)),
            tree::text(&options[index]).trim()
        )
    };
    let (chosen, others): (Vec<_>, Vec<_>) =
        (0..options.len()).partition(|index| is_chosen(*index));
    Vec::from_iter(chosen.into_iter().chain(others).map(written)).join(" ")
}

/// A box that the page draws by itself.
pub fn drawn_box(node: &NodeRef) -> Option<&'static str> {
    Some(check_box(node.attr("aria-checked")?.parse().ok()?))
}

pub fn gauge(node: &NodeRef) -> String {
    let number = |name| node.attr(name)?.trim().parse::<f64>().ok();
    number("value")
        .map(|value| format!("{value} of {}", number("max").unwrap_or(1.0)))
        .unwrap_or_default()
}
