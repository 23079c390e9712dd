//! Office's equations, as LaTeX.

use cofferdam_parser_common::latex;
use cofferdam_parser_package::{Element, is_true};
use roxmltree::Node;

/// `node` is one equation, or a paragraph of them.
pub fn formula(node: Node) -> Option<String> {
    let equations = node
        .descendants()
        .filter(|each| each.name() == "oMath")
        .map(children);
    let is_displayed = node.descendant("oMathPara").is_some();
    latex::formula(&Vec::from_iter(equations).join(" \\\\ "), is_displayed)
}

fn children(node: Node) -> String {
    node.children().map(element).collect()
}

/// Whether `text` is hidden, or a tracked deletion.
fn is_unseen(text: &Node) -> bool {
    let is_hidden = |run: Node| {
        run.all("rPr")
            .any(|looks| looks.toggle("vanish") == Some(true))
    };
    let mut around = text.ancestors().take_while(|each| each.name() != "oMath");
    around.any(|each| matches!(each.name(), "del" | "moveFrom") || is_hidden(each))
}

/// Whether [`formula`] leaves some of it out.
pub fn has_unseen_text(node: Node) -> bool {
    node.descendants()
        .any(|each| each.name() == "t" && is_unseen(&each))
}

fn plain_text(node: Node) -> String {
    let texts = node
        .descendants()
        .filter(|each| each.name() == "t" && !is_unseen(each));
    texts.filter_map(|each| each.text()).collect()
}

fn element(node: Node) -> String {
    let part = |name| node.child(name).map(children).unwrap_or_default();
    let properties = node.children().find(|child| child.name().ends_with("Pr"));
    let property = |name, usual| {
        properties
            .and_then(|each| each.value(name))
            .unwrap_or(usual)
    };
    let is_on = |name| properties.and_then(|each| each.toggle(name)) == Some(true);
    match node.name() {
        "r" if is_on("nor") => latex::words(&plain_text(node)),
        "r" if node.ancestors().any(|each| each.name() == "fName") => {
            latex::name(&plain_text(node))
        }
        "r" => latex::symbols(&plain_text(node)),
        "f" => match property("type", "bar") {
            "noBar" => format!("{{{} \\atop {}}}", part("num"), part("den")),
            _ => latex::command("frac", &[&part("num"), &part("den")]),
        },
        "d" => {
            let items = Vec::from_iter(node.all("e").map(children));
            let inner = items.join(&latex::symbols(property("sepChr", "|")));
            latex::bracketed(property("begChr", "("), &inner, property("endChr", ")"))
        }
        "sSub" | "sSup" | "sSubSup" => latex::scripts(&part("e"), &part("sub"), &part("sup")),
        "sPre" => latex::scripts("", &part("sub"), &part("sup")) + &part("e"),
        "rad" => latex::root(&part("deg"), &part("e")),
        "nary" => {
            let operator = latex::scripts(
                &latex::symbols(property("chr", "∫")),
                &part("sub"),
                &part("sup"),
            );
            format!("{operator} {{{}}}", part("e").trim())
        }
        "func" => format!("{}{{{}}}", part("fName"), part("e").trim()),
        "limLow" => latex::stacked(&part("e"), &part("lim"), true),
        "limUpp" => latex::stacked(&part("e"), &part("lim"), false),
        "acc" => marked(&part("e"), property("chr", "\u{302}"), false),
        "bar" => marked(&part("e"), "¯", property("pos", "bot") == "bot"),
        "groupChr" => marked(
            &part("e"),
            property("chr", "⏟"),
            property("pos", "bot") == "bot",
        ),
        "borderBox" => latex::command("boxed", &[&part("e")]),
        "m" => latex::matrix(
            node.all("mr")
                .map(|row| row.all("e").map(children).collect()),
        ),
        "eqArr" => latex::matrix(
            node.all("e")
                .map(|row| vec![children(row).replace("\\&", "&")]),
        ),
        "phant" if !is_true(property("show", "1")) => String::new(),
        "del" | "moveFrom" => String::new(),
        name if name.ends_with("Pr") => String::new(),
        _ => children(node),
    }
}

fn marked(base: &str, mark: &str, is_below: bool) -> String {
    latex::accented(base, mark, is_below)
        .unwrap_or_else(|| latex::stacked(base, &latex::symbols(mark), is_below))
}
