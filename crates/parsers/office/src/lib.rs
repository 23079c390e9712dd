//! Word documents and PowerPoint presentations, transitional or strict.

mod docx;
mod drawing;
mod lists;
mod math;
mod pptx;

use cofferdam_parser_package::{Element, Package, Part};
use cofferdam_parser_sdk::{Document, Failure, Format, Request, export_parser, identify};

export_parser!(parse);

/// Turns a DOCX or PPTX file into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, &[Format::Docx, Format::Pptx])?;
    let mut document = Document::new(format.name());
    let package = &mut Package::open(content)?;
    let root = Part::root(package)?;
    let usual = if format == Format::Docx {
        "word/document.xml"
    } else {
        "ppt/presentation.xml"
    };
    let main = Part::read(
        package,
        root.targets("officeDocument").next().unwrap_or(usual),
    )?;

    document.title = title(package, &root);
    match format {
        Format::Docx => docx::read(package, &main, &mut document)?,
        _ => pptx::read(package, &main, request, &mut document)?,
    }
    document.finish()
}

/// Damaged properties are no reason to withhold the text.
fn title(package: &mut Package, root: &Part) -> Option<String> {
    let properties = root.related(package, "core-properties").ok()??;
    Some(
        properties
            .xml()
            .ok()?
            .root_element()
            .child("title")?
            .text()?
            .to_owned(),
    )
}
