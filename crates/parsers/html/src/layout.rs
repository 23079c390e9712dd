//! Where CSS sets text apart, raises it or gives it a font of symbols. The tree is changed to say the same.

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::markdown::Script;
use dom_query::NodeRef;

use crate::appearance::Appearance;
use crate::tree;

/// What CSS does to an element's text, besides hiding it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Layout {
    /// It is a box, which its neighbours' text does not run into.
    is_apart: bool,
    /// So is each of its children.
    parts_children: bool,
    /// The tag that has the same effect.
    tag: Option<&'static str>,
    /// What is drawn before it, if that changes a number.
    sign: Option<char>,
    font: Option<SymbolFont>,
}

impl Layout {
    /// With `has_outside_styles`, the classes of the common frameworks count too.
    pub fn of(
        element: &NodeRef,
        name: &str,
        appearance: &Appearance,
        has_outside_styles: bool,
    ) -> Self {
        let display = appearance.get("display").unwrap_or_default();
        let is_container = |display: &str| display.ends_with("flex") || display.ends_with("grid");
        let has_class = || {
            element
                .class()
                .is_some_and(|classes| classes.split_ascii_whitespace().any(is_container))
        };
        let face = (name == "font").then(|| element.attr("face")).flatten();
        Self {
            is_apart: matches!(
                display,
                "block" | "flex" | "grid" | "list-item" | "table-cell"
            ) || (display == "inline-block" && appearance.get("width").is_some())
                || appearance.is_set_apart(),
            parts_children: is_container(display) || (has_outside_styles && has_class()),
            tag: match appearance.script() {
                _ if !matches!(name, "span" | "font" | "small") => None,
                Some(Script::Super) => Some("sup"),
                Some(Script::Sub) => Some("sub"),
                None => appearance.is_struck().then_some("s"),
            },
            sign: appearance.sign(),
            font: appearance
                .get("font-family")
                .or(face.as_deref())
                .and_then(SymbolFont::named),
        }
    }

    pub fn apply(self, element: &NodeRef) {
        if self.is_apart
            && self.tag.is_none_or(|tag| tag == "s")
            && !element.has_name("sup")
            && !element.has_name("sub")
        {
            set_apart(element);
        }
        if self.parts_children {
            element.element_children().iter().for_each(set_apart);
        }
        if let Some(sign) = self.sign.filter(|_| !element.has_name("li")) {
            element.prepend_child(&element.tree.new_text(sign.to_string()));
        }
        if let Some(tag) = self.tag {
            element.rename(tag);
        }
        // Deeper text may have a font of its own.
        for text in element
            .children()
            .iter()
            .filter(|child| self.font.is_some() && child.is_text())
        {
            text.set_text(SymbolFont::read(self.font, &tree::text(text)).into_owned());
        }
    }
}

/// In a listing, a space would be a change.
fn set_apart(element: &NodeRef) {
    if element
        .parent()
        .is_some_and(|parent| !parent.has_name("pre") && !parent.has_name("code"))
    {
        element.insert_before(&element.tree.new_text(" "));
        element.insert_after(&element.tree.new_text(" "));
    }
}
