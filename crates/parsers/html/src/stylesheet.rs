//! The page's own `<style>` elements, and which of their declarations reach an element.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use cssparser::{Parser, Token};
use dom_query::{Document, Matcher, NodeRef};
use selectors::context::SelectorCaches;

use crate::css::{self, Declaration};
use crate::tree;

/// Selectors are parsed and matched recursively, so long ones are ignored.
const MAX_SELECTOR_BYTES: usize = 300;
/// Bounds the rules that are tried on one element, and so keeps the time linear.
const MAX_RULES_PER_KEY: usize = 200;
/// A rule with `~` looks at all of an element's earlier siblings. Once that has cost this much, such rules are ignored.
const MAX_SIBLING_STEPS: usize = 20_000_000;

/// Rules, filed under the `#id`, `.class` or tag that an element needs in order to match.
#[derive(Default)]
pub struct Stylesheet {
    rules: HashMap<String, Vec<Rule>>,
    count: usize,
    /// Without these, `:nth-child` would count each row's siblings again.
    caches: RefCell<SelectorCaches>,
    /// What is left of [`MAX_SIBLING_STEPS`].
    sibling_steps: Cell<usize>,
    /// The page also uses styles from elsewhere.
    pub is_partial: bool,
}

struct Rule {
    matcher: Matcher,
    walks_siblings: bool,
    /// Specificity, then position.
    rank: (u32, usize),
    declarations: Rc<[Declaration]>,
}

impl Stylesheet {
    pub fn of(page: &Document) -> Self {
        let is_partial = page
            .select_single("link[rel~=stylesheet i], script[src]")
            .exists();
        let mut sheet = Self {
            is_partial,
            sibling_steps: Cell::new(MAX_SIBLING_STEPS),
            ..Self::default()
        };
        for style in tree::elements(page.root(), "style") {
            let is_fallback = style
                .parent()
                .is_some_and(|parent| parent.has_name("noscript"));
            if !is_fallback && css::applies_on_screen(&style.attr_or("media", "")) {
                let text = style.text();
                sheet.is_partial |= text.contains("@import");
                css::rules(&text, &mut |selectors, found| sheet.add(selectors, found));
            }
        }
        sheet
    }

    fn add(&mut self, selectors: &str, declarations: Vec<Declaration>) {
        if declarations.is_empty() {
            return;
        }
        let declarations: Rc<[_]> = declarations.into();
        let mut input = Parser::new(selectors);
        while !input.is_exhausted() {
            let Selector {
                text,
                key,
                specificity,
            } = Selector::read(&mut input);
            let rules = self.rules.entry(key).or_default();
            // Of what is drawn before or after an element, only its paint and a sign before it bear on its text.
            let (text, declarations) = match [":before", ":after"]
                .iter()
                .find_map(|end| text.strip_suffix(end))
            {
                Some(owner) => (
                    owner.trim_end_matches(':'),
                    for_owner(&declarations, text.ends_with("before")),
                ),
                None => (text, declarations.clone()),
            };
            if text.len() <= MAX_SELECTOR_BYTES
                && !declarations.is_empty()
                && rules.len() < MAX_RULES_PER_KEY
                && let Ok(matcher) = Matcher::new(text)
            {
                self.count += 1;
                rules.push(Rule {
                    matcher,
                    walks_siblings: text.replace("~=", "").contains('~'),
                    rank: (specificity, self.count),
                    declarations,
                });
            }
        }
    }

    /// The declarations for `element`, its `style` attribute's included, weakest first.
    pub fn cascade(&self, element: &NodeRef) -> Vec<Declaration> {
        let mut declarations: Vec<_> = self
            .matching(element)
            .iter()
            .flat_map(|rule| &*rule.declarations)
            .cloned()
            .collect();
        if let Some(style) = element.attr("style") {
            declarations.extend(css::declarations(&style));
        }
        declarations.sort_by_key(|declaration| declaration.important);
        declarations
    }

    fn pay_for_siblings(&self, element: &NodeRef) -> bool {
        let left = self.sibling_steps.get();
        let earlier = std::iter::successors(element.prev_sibling(), NodeRef::prev_sibling);
        self.sibling_steps.set(left - earlier.take(left).count());
        left > 0
    }

    fn matching(&self, element: &NodeRef) -> Vec<&Rule> {
        if self.count == 0 {
            return Vec::new();
        }
        let classes = element.class().unwrap_or_default();
        let keys = (classes
            .split_ascii_whitespace()
            .map(|class| format!(".{class}")))
        .chain(element.id_attr().map(|id| format!("#{id}")))
        .chain(tree::name(element).map(|name| name.to_string()))
        .chain([String::new()]);
        let candidates = keys.filter_map(|key| self.rules.get(&key)).flatten();
        let mut rules: Vec<_> = candidates
            .filter(|rule| !rule.walks_siblings || self.pay_for_siblings(element))
            .filter(|rule| {
                rule.matcher
                    .match_element_with_caches(element, &mut self.caches.borrow_mut())
            })
            .collect();
        rules.sort_by_key(|rule| rule.rank);
        rules
    }
}

fn for_owner(declarations: &[Declaration], is_before: bool) -> Rc<[Declaration]> {
    let passed_on = |found: &Declaration| {
        let property = match found.property {
            "background" | "background-color" | "background-image" => "background-image",
            "content" if is_before => "content-before",
            _ => return None,
        };
        Some(Declaration {
            property,
            ..found.clone()
        })
    };
    declarations.iter().filter_map(passed_on).collect()
}

struct Selector<'a> {
    text: &'a str,
    /// Empty if the selector could match any element.
    key: String,
    specificity: u32,
}

impl<'a> Selector<'a> {
    /// Reads up to and including the next comma.
    fn read(input: &mut Parser<'a>) -> Self {
        let start = input.position();
        let mut selector = Self {
            text: "",
            key: String::new(),
            specificity: 0,
        };
        let mut previous = Token::Comma;
        while let Ok(token) = input.next_including_whitespace().cloned() {
            if matches!(token, Token::Function(_) | Token::SquareBracketBlock) {
                css::skip_block(input);
            }
            match token {
                Token::Comma => break,
                Token::WhiteSpace(_) => {}
                _ => {
                    selector.note(&previous, &token);
                    selector.text = input.slice_from(start);
                }
            }
            previous = token;
        }
        selector
    }

    fn note(&mut self, previous: &Token, token: &Token) {
        if matches!(
            previous,
            Token::WhiteSpace(_) | Token::Delim('>' | '+' | '~')
        ) {
            self.key.clear();
        }
        let (weight, key) = match (previous, token) {
            (_, Token::IDHash(id)) => (1 << 16, Some(format!("#{id}"))),
            (Token::Delim('.'), Token::Ident(class)) => (1 << 8, Some(format!(".{class}"))),
            (Token::Colon, _) | (_, Token::SquareBracketBlock) => (1 << 8, None),
            (_, Token::Ident(tag)) => (1, Some(tag.to_ascii_lowercase())),
            _ => (0, None),
        };
        self.specificity = self.specificity.saturating_add(weight);
        if let Some(key) = key {
            self.key = key;
        }
    }
}
