//! Any text around a link. The input is what comes before it, after its length, and what comes after.

use cofferdam_inspect::links::links_in;

use crate::input::{Input, counted};

/// A call with more than this is held whatever they are.
const MAX_LINKS: usize = 200;

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (before, after) = (input.text(), String::from_utf8_lossy(input.0));
    let text = format!("{before}https://planted.test/x{after}");
    let links = links_in(&text);
    let is_found = links.iter().any(|link| link.contains("planted.test/x"));
    assert!(
        is_found || links.len() > MAX_LINKS,
        "{text:?} has only {links:?}"
    );
    assert!(
        links
            .iter()
            .all(|link| !link.is_empty() && !link.contains(char::is_whitespace))
    );
}

/// Markdown, HTML and prose.
pub fn seeds() -> Vec<Vec<u8>> {
    let around = [
        ("[a](//b.test/?", ")"),
        ("<img src=\"c&#46;com\" alt='", "'>"),
        ("See www.d。test, ", "."),
    ];
    around
        .map(|(before, after)| [counted(before.as_bytes()), after.into()].concat())
        .into()
}
