//! EPUB: each of its pages of XHTML, in reading order.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use cofferdam_parser_package::{Package, damaged};
use cofferdam_parser_sdk::markdown::Blocks;
use cofferdam_parser_sdk::{
    Document, Failure, Request, decode, page_marker, selected_pages, unreadable,
};
use rbook::Epub;

use crate::{charset, to_markdown, tree};

/// Elements that HTML too lets stand with no end tag.
const VOID: [&str; 9] = [
    "area", "base", "br", "col", "hr", "img", "input", "link", "meta",
];
/// The styles are read again for each page.
const MAX_STYLE_BYTES: usize = 256 << 10;

pub fn read(content: &[u8], request: &Request, document: &mut Document) -> Result<(), Failure> {
    // It also refuses a bomb, and counts each page towards its limit.
    let mut package = Package::open(content)?;
    if package.part("META-INF/rights.xml")?.is_some()
        || package.part("META-INF/sinf.xml")?.is_some()
    {
        return Err(unreadable("the book is encrypted against copying"));
    }
    let book = Epub::options()
        .skip_toc(true)
        .read(Cursor::new(content.to_vec()))
        .map_err(damaged)?;
    document.title = book
        .metadata()
        .title()
        .map(|title| title.value().to_owned());
    let mut text_of = |path: &str, warnings: &mut Vec<String>| {
        let mut bytes = Vec::new();
        let (mut part, _) = package
            .part(path)?
            .ok_or_else(|| damaged(format!("{path} is missing")))?;
        part.read_to_end(&mut bytes).map_err(damaged)?;
        Ok::<_, Failure>(
            decode(
                &bytes,
                request,
                charset::declared(&bytes).as_deref(),
                warnings,
            )?
            .into_owned(),
        )
    };

    // A class often makes a superscript. A style that is missing costs no text.
    let mut styles = HashMap::new();
    for style in book.manifest().styles() {
        let css = text_of(&style.href().decode(), &mut Vec::new()).unwrap_or_default();
        styles.insert(file_name(style.href().as_str()).to_owned(), css);
    }
    let pages = Vec::from_iter(book.spine().iter().map(|entry| entry.manifest_entry()));
    document.pages = u32::try_from(pages.len()).ok();
    let mut blocks = Blocks::default();
    for index in selected_pages(request, pages.len())? {
        blocks.push(&page_marker(index));
        let page = pages[index]
            .as_ref()
            .filter(|page| page.media_type().contains("ml"));
        let Some(page) = page else {
            document
                .warnings
                .push(format!("left out page {}, which is no text", index + 1));
            continue;
        };
        let html = with_end_tags(&text_of(&page.href().decode(), &mut document.warnings)?);
        let page = tree::parse(&format!("<!doctype html>{html}"))?;
        include_styles(&page, &styles, &mut document.warnings);
        blocks.push(&to_markdown(page, None, false, document)?);
        blocks.check_size()?;
    }
    document.markdown = blocks.finish()?;
    Ok(())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Puts each of `styles` that `page` links to in its link's place.
fn include_styles(
    page: &dom_query::Document,
    styles: &HashMap<String, String>,
    warnings: &mut Vec<String>,
) {
    let mut room = MAX_STYLE_BYTES;
    for link in page.select("link[rel~=stylesheet i]").nodes() {
        let path = link.attr_or("href", "");
        let Some(css) = styles.get(file_name(&path)) else {
            continue;
        };
        let Some(left) = room.checked_sub(css.len()) else {
            warnings.push(
                "ignored a stylesheet that is too large, so hidden text may be shown".to_owned(),
            );
            continue;
        };
        room = left;
        link.rename("style");
        link.set_text(css.as_str());
    }
}

/// To a parser of HTML, `<title/>` only opens an element, which then swallows the rest of the page.
fn with_end_tags(xhtml: &str) -> String {
    let mut html = String::with_capacity(xhtml.len());
    for piece in xhtml.split_inclusive('>') {
        let tag = piece
            .strip_suffix("/>")
            .and_then(|open| open.rsplit_once('<'));
        match tag.and_then(|(_, tag)| tag.split_whitespace().next()) {
            Some(name) if !VOID.contains(&name) => {
                html.extend([&piece[..piece.len() - 2], "></", name, ">"])
            }
            _ => html.push_str(piece),
        }
    }
    html
}
