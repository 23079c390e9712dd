//! Drops a page's navigation, sidebars and footers.

use cofferdam_parser_sdk::Failure;
use dom_query::{Document, NodeRef};
use dom_smoothie::{Config, Readability};

use crate::tree;

/// Readability's time grows with the square of the depth.
const MAX_SCORED_DEPTH: usize = 100;
const NAVIGATION: &str =
    "nav, body > footer, [role=navigation], [role=search], [role=complementary]";

/// Takes the author's word for where the content is, and otherwise scores the page.
pub fn extract(page: Document, warnings: &mut Vec<String>) -> Result<Document, Failure> {
    page.select(NAVIGATION).remove();
    if keep_declared_main(&page) {
        return Ok(page);
    }
    if let Some(article) = readable_article(&page) {
        return tree::parse(&article);
    }
    warnings.push("found no main content, so left out only the navigation".to_owned());
    Ok(page)
}

fn keep_declared_main(page: &Document) -> bool {
    let has_text = |node: &&NodeRef| node.descendants_it().any(|node| node.is_nonempty_text());
    let candidates = page.select("main, [role=main]");
    let Some(main) = candidates.nodes().iter().find(has_text) else {
        return false;
    };
    main.remove_from_parent();
    page.root().remove_children();
    page.root().append_child(main);
    true
}

fn readable_article(page: &Document) -> Option<String> {
    let is_too_deep = |node: NodeRef| node.ancestors_it(None).nth(MAX_SCORED_DEPTH).is_some();
    if page.root().descendants_it().any(is_too_deep) {
        return None;
    }
    // Classes name the language of a code block.
    let config = Config {
        keep_classes: true,
        ..Config::default()
    };
    let article = Readability::with_document(page.clone(), None, Some(config))
        .ok()?
        .parse()
        .ok()?;
    // Of a manual with many sections, Readability keeps only the one that scores best.
    let trimmings = page.select("a[href], aside").text();
    let prose = letters(&page.root().text()).saturating_sub(letters(&trimmings));
    if letters(&article.text_content) * 2 <= prose {
        return None;
    }
    // Readability takes the headline for metadata, and removes it.
    let headline = page.select_single("h1");
    let is_missing = !article
        .text_content
        .trim_start()
        .starts_with(headline.text().trim());
    let headline = if is_missing {
        headline.html()
    } else {
        Default::default()
    };
    Some(format!("{headline}{}", article.content))
}

fn letters(text: &str) -> usize {
    text.chars()
        .filter(|character| !character.is_whitespace())
        .count()
}
