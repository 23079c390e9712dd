//! One run of rich text, as slides, drawings and a workbook's cells have it.

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::markdown::Script;
use roxmltree::Node;

use crate::Element;

/// Its text as it is seen, and whether that is off the line.
pub fn read_run(run: Node) -> (String, Option<Script>) {
    let texts = run.descendants().filter(|node| node.name() == "t");
    let text: String = texts.filter_map(|node| node.text()).collect();
    let Some(properties) = run.child("rPr") else {
        return (text, None);
    };
    let typeface = |kind| SymbolFont::named(properties.child(kind)?.attr("typeface")?);
    let font = typeface("latin").or_else(|| SymbolFont::named(properties.value("rFont")?));
    let text = match typeface("sym").filter(|_| font.is_none()) {
        Some(font) => text
            .chars()
            .map(|each| font.translate_private(each))
            .collect(),
        None => SymbolFont::read(font, &text).into_owned(),
    };
    let baseline = properties
        .attr("baseline")
        .and_then(|shift| shift.trim_end_matches('%').parse::<f32>().ok());
    let script = match (properties.value("vertAlign"), baseline.unwrap_or_default()) {
        (Some("superscript"), _) | (_, 1.0..) => Some(Script::Super),
        (Some("subscript"), _) | (_, ..=-1.0) => Some(Script::Sub),
        _ => None,
    };
    (text, script)
}

/// The plain text of a paragraph or a cell, with its scripts marked.
pub fn read_runs(parent: Node) -> String {
    let runs = parent.children().filter_map(|child| match child.name() {
        "br" => Some(("\n".into(), None)),
        "r" | "fld" | "t" => Some(read_run(child)),
        _ => None,
    });
    let runs = Vec::from_iter(runs);
    Script::join(runs.iter().map(|(text, script)| (text.as_str(), *script)))
}
