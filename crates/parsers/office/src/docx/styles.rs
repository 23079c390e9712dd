//! Named styles, as far as they make a paragraph a heading, a list item or a quote.

use std::collections::HashMap;

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_package::Element;
use cofferdam_parser_sdk::markdown::Script;
use roxmltree::Node;

/// Styles can be based on each other in a circle.
const MAX_ANCESTORS: usize = 16;
/// The outline level of ordinary text.
const BODY_LEVEL: usize = 9;

#[derive(Default)]
pub struct Styles(HashMap<String, Named>);

struct Named {
    based_on: Option<String>,
    properties: Properties,
}

/// What a style or a paragraph sets. `None` leaves it to the style beneath.
#[derive(Clone, Copy, Default)]
pub struct Properties {
    outline_level: Option<usize>,
    pub list: Option<u32>,
    pub list_level: Option<usize>,
    pub quote: Option<bool>,
    pub bold: Option<bool>,
    pub italic: Option<bool>,
    pub struck: Option<bool>,
    pub hidden: Option<bool>,
    pub script: Option<Option<Script>>,
    pub font: Option<Option<SymbolFont>>,
}

impl Styles {
    pub fn read(root: Node) -> Self {
        Self(
            root.all("style")
                .filter_map(|style| Some((style.attr("styleId")?.into(), named(style))))
                .collect(),
        )
    }

    /// The properties in a `pPr` or `rPr`, over those of the style that it names.
    pub fn resolve(&self, node: Option<Node>) -> Properties {
        let Some(node) = node else {
            return Properties::default();
        };
        let id = node.value("pStyle").or_else(|| node.value("rStyle"));
        let first = id.and_then(|id| self.0.get(id));
        let chain = std::iter::successors(first, |style| self.0.get(style.based_on.as_ref()?));
        let own = Properties::read(node);
        let resolved = chain
            .take(MAX_ANCESTORS)
            .fold(own, |above, style| above.over(style.properties));
        // Generated documents often use the built-in styles without defining them.
        resolved.over(
            id.filter(|_| first.is_none())
                .map(Properties::implied_by)
                .unwrap_or_default(),
        )
    }
}

fn named(style: Node) -> Named {
    let [paragraph, run] =
        ["pPr", "rPr"].map(|name| style.child(name).map(Properties::read).unwrap_or_default());
    let properties = Properties::implied_by(style.value("name").unwrap_or(""))
        .over(paragraph)
        .over(run);
    Named {
        based_on: style.value("basedOn").map(str::to_owned),
        properties,
    }
}

impl Properties {
    fn read(node: Node) -> Self {
        let numbering = node.child("numPr");
        Self {
            outline_level: node
                .value("outlineLvl")
                .and_then(|level| level.parse().ok()),
            list: numbering.and_then(|numbering| numbering.value("numId")?.parse().ok()),
            list_level: numbering.and_then(|numbering| numbering.value("ilvl")?.parse().ok()),
            quote: None,
            bold: node.toggle("b"),
            italic: node.toggle("i"),
            struck: node.toggle("strike").or_else(|| node.toggle("dstrike")),
            hidden: node.toggle("vanish"),
            script: node.value("vertAlign").map(|place| match place {
                "superscript" => Some(Script::Super),
                "subscript" => Some(Script::Sub),
                _ => None,
            }),
            font: node
                .child("rFonts")
                .and_then(|fonts| fonts.attr("ascii").or(fonts.attr("hAnsi")))
                .map(SymbolFont::named),
        }
    }

    /// Built-in styles have English names whatever the language of the document.
    fn implied_by(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let heading = name
            .strip_prefix("heading")
            .and_then(|n| n.trim().parse::<usize>().ok()?.checked_sub(1));
        Self {
            outline_level: heading.or((name == "title").then_some(0)),
            quote: name.ends_with("quote").then_some(true),
            ..Self::default()
        }
    }

    fn over(self, beneath: Self) -> Self {
        Self {
            outline_level: self.outline_level.or(beneath.outline_level),
            list: self.list.or(beneath.list),
            list_level: self.list_level.or(beneath.list_level),
            quote: self.quote.or(beneath.quote),
            bold: self.bold.or(beneath.bold),
            italic: self.italic.or(beneath.italic),
            struck: self.struck.or(beneath.struck),
            hidden: self.hidden.or(beneath.hidden),
            script: self.script.or(beneath.script),
            font: self.font.or(beneath.font),
        }
    }

    pub fn heading_level(&self) -> Option<usize> {
        self.outline_level
            .filter(|&level| level < BODY_LEVEL)
            .map(|level| level + 1)
    }
}
