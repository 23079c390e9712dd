//! HTML as a person would see it, and the mail and the books that are made of it.

mod appearance;
mod charset;
mod css;
mod epub;
mod forms;
mod hidden;
mod layout;
mod links;
mod mail;
mod main_content;
mod math;
mod render;
mod stylesheet;
mod table;
mod tree;

use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, decode, export_parser, identify, mislabelled,
};

use crate::links::Links;
use crate::render::Renderer;

export_parser!(parse);

/// Turns a web page, a mail or an EPUB into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, &[Format::Html, Format::Eml, Format::Epub])?;
    let mut document = Document::new(format.name());
    match format {
        Format::Eml => mail::read(content, &mut document)?,
        Format::Epub => epub::read(content, request, &mut document)?,
        _ => read_page(content, request, &mut document)?,
    }
    document.finish()
}

fn read_page(content: &[u8], request: &Request, document: &mut Document) -> Result<(), Failure> {
    let wants_main = request.flag("main")?;
    document.warnings.extend(mislabelled(request));
    let declared = charset::declared(content);
    let page = tree::parse(&decode(
        content,
        request,
        declared.as_deref(),
        &mut document.warnings,
    )?)?;

    let title = tree::elements(page.root(), "title").find(|title| !tree::is_in_svg(title));
    document.title = title.map(|title| tree::text(&title));
    let has_scripts = tree::elements(page.root(), "script").next().is_some();
    document.markdown = to_markdown(page, request.url.as_deref(), wants_main, document)?;
    if document.markdown.is_empty() {
        let cause = if has_scripts {
            "; it may need JavaScript, which is not run"
        } else {
            ""
        };
        document
            .warnings
            .push(format!("the page has no visible text{cause}"));
    }
    Ok(())
}

/// Adds the page's links and warnings to `document`.
fn to_markdown(
    mut page: dom_query::Document,
    url: Option<&str>,
    wants_main: bool,
    document: &mut Document,
) -> Result<String, Failure> {
    let mut links = Links::new(&page, url);
    document.warnings.extend(math::prefer_to_drawings(&page));
    document.warnings.extend(hidden::remove(&page));
    if wants_main {
        page = main_content::extract(page, &mut document.warnings)?;
    }
    let markdown = Renderer::new(&mut links).render(&page.root())?;
    document.links.extend(links.into_list());
    Ok(markdown)
}
