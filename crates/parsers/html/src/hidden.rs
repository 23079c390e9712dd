//! Removes what a person would not see, and says how much there was without repeating it.

use cofferdam_parser_sdk::count;
use dom_query::{Document, NodeRef};

use crate::appearance::{Appearance, Ink};
use crate::layout::Layout;
use crate::stylesheet::Stylesheet;
use crate::{forms, tree};

/// Elements whose text is no part of the page, and no surprise either.
const MACHINERY: &[&str] = &[
    "script",
    "style",
    "title",
    "desc",
    "metadata",
    "annotation",
    "rp",
];
/// Elements whose contents show only in a browser that lacks the element.
const FALLBACKS: &[&str] = &[
    "audio", "canvas", "datalist", "iframe", "noembed", "noframes", "video",
];

#[derive(Default)]
struct Removed<'a> {
    /// Of the elements that stay.
    layouts: Vec<(NodeRef<'a>, Layout)>,
    picture_titles: Vec<NodeRef<'a>>,
    hidden: usize,
    styled: usize,
    comments: usize,
    templates: usize,
    fallbacks: usize,
}

/// Prunes `page`, and returns a warning for each kind of thing that went.
pub fn remove(page: &Document) -> Vec<String> {
    let stylesheet = Stylesheet::of(page);
    let mut removed = Removed::default();
    // The tree changes only after the walk, since selectors look at siblings.
    let mut doomed = Vec::new();
    let mut pending = vec![(page.root(), Ink::of_page(stylesheet.is_partial))];
    while let Some((parent, ink)) = pending.pop() {
        let mut has_hidden_text = false;
        for node in parent.children_it(false) {
            if node.is_element() {
                match removed.judge(&node, ink, &stylesheet) {
                    Some(ink) => pending.push((node, ink)),
                    None => doomed.push(node),
                }
            } else if node.is_comment() {
                removed.comments += usize::from(has_words(&node));
            } else if ink.is_hidden() && node.is_nonempty_text() {
                has_hidden_text = true;
                doomed.push(node);
            }
        }
        removed.styled += usize::from(has_hidden_text);
    }
    for title in &removed.picture_titles {
        if let Some(picture) = title.parent() {
            picture.set_attr("aria-label", &tree::text(title));
        }
    }
    doomed.iter().for_each(NodeRef::remove_from_parent);
    for (element, layout) in &removed.layouts {
        layout.apply(element);
    }
    removed.warnings()
}

impl<'a> Removed<'a> {
    /// The ink of an element that stays, or `None` for one that goes.
    fn judge(&mut self, element: &NodeRef<'a>, inherited: Ink, sheet: &Stylesheet) -> Option<Ink> {
        let name = tree::name(element)?;
        let is_painted =
            element.has_attr("bgcolor") || element.has_attr("background") || &*name == "svg";
        let inherited = if is_painted {
            inherited.on_paint()
        } else {
            inherited
        };
        let tally = match &*name {
            // Pages hide their whole body until a script has run.
            "html" | "body" => return Some(Appearance(sheet.cascade(element)).backdrop(inherited)),
            // A picture that stands for a word, as a tick in a table does.
            "title"
                if element
                    .parent()
                    .is_some_and(|parent| parent.has_name("svg")) =>
            {
                self.picture_titles.push(*element);
                return None;
            }
            name if MACHINERY.contains(&name) => return None,
            "template" => {
                self.templates += 1;
                return None;
            }
            name if FALLBACKS.contains(&name) => &mut self.fallbacks,
            "dialog" if !element.has_attr("open") => &mut self.hidden,
            // A section that is `until-found` is only folded away.
            _ if element
                .attr("hidden")
                .is_some_and(|value| &*value != "until-found") =>
            {
                &mut self.hidden
            }
            name => {
                let appearance = Appearance(sheet.cascade(element));
                let ink = appearance.ink(inherited);
                let is_unseen = match name {
                    "img" | "svg" => ink.hides_pictures(),
                    "input" if forms::is_box(element) => ink.hides_pictures(),
                    "input" => ink.is_hidden(),
                    _ => false,
                };
                if !(appearance.hides_everything() || is_unseen) {
                    let layout = Layout::of(element, name, &appearance, sheet.is_partial);
                    self.layouts
                        .extend((layout != Layout::default()).then_some((*element, layout)));
                    return Some(ink);
                }
                &mut self.styled
            }
        };
        let mut nodes = std::iter::once(*element).chain(element.descendants_it());
        let says_something = |node: NodeRef| {
            node.is_nonempty_text() || node.has_attr("alt") || node.has_attr("value")
        };
        *tally += usize::from(nodes.any(says_something));
        None
    }

    fn warnings(&self) -> Vec<String> {
        let kinds = [
            (self.hidden, "hidden element", ""),
            (self.styled, "element", " hidden by CSS"),
            (self.comments, "comment", ""),
            (self.templates, "template", ""),
            (self.fallbacks, "fallback text", " of frames or media"),
        ];
        let found = kinds.into_iter().filter(|(number, ..)| *number > 0);
        found
            .map(|(number, noun, how)| format!("left out {}{how}", count(number, noun)))
            .collect()
    }
}

fn has_words(comment: &NodeRef) -> bool {
    comment.query_or(false, |node| match &node.data {
        dom_query::NodeData::Comment { contents } => contents.contains(char::is_alphanumeric),
        _ => false,
    })
}
