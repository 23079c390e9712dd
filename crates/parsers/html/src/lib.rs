//! HTML, as a person would see it.

mod appearance;
mod charset;
mod css;
mod hidden;
mod links;
mod main_content;
mod render;
mod stylesheet;
mod table;
mod tree;

use cofferdam_parser_sdk::{Document, Failure, Format, Request, decode, export_parser, identify};

use crate::links::Links;
use crate::render::Renderer;

export_parser!(parse);

/// Turns a web page into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let mut document = Document::new(identify(content, request, &[Format::Html])?.name());
    let wants_main = request.flag("main")?;
    let declared = charset::declared(content);
    let html = decode(
        content,
        request,
        declared.as_deref(),
        &mut document.warnings,
    )?;
    let mut page = tree::parse(&html)?;

    let title = tree::elements(page.root(), "title").find(|title| !tree::is_in_svg(title));
    document.title = title.map(|title| tree::text(&title));
    let has_scripts = tree::elements(page.root(), "script").next().is_some();
    let mut links = Links::new(&page, request.url.as_deref());
    document.warnings.extend(hidden::remove(&page));
    if wants_main {
        page = main_content::extract(page, &mut document.warnings)?;
    }

    document.markdown = Renderer::new(&mut links).render(&page.root())?;
    document.links = links.into_list();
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
    document.finish()
}
