//! Every parser in one native library, with no sandbox. For tests and benchmarks only.

use cofferdam_parser_sdk::{Document, Failure, Format, Request};

/// The function that a component exports.
pub type Parser = fn(&[u8], &Request) -> Result<Document, Failure>;

/// Chooses a parser as the host does: by the request, then by one redirect.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let asked = request.format.as_deref().and_then(Format::from_name);
    match parser(asked.or_else(|| Format::hinted_by(request)))(content, request) {
        Err(Failure::OtherFormat(name)) => parser(Format::from_name(&name))(content, request),
        outcome => outcome,
    }
}

/// The parser that reads `format`, or the one for text.
pub fn parser(format: Option<Format>) -> Parser {
    use Format::*;
    match format.unwrap_or(Text) {
        Html | Eml | Epub => cofferdam_parser_html::parse,
        Pdf => cofferdam_parser_pdf::parse,
        Docx | Pptx => cofferdam_parser_office::parse,
        Doc | Ppt => cofferdam_parser_office97::parse,
        Odt | Rtf => cofferdam_parser_writer::parse,
        Xlsx | Xls | Ods => cofferdam_parser_sheet::parse,
        Png | Jpeg | Gif | Webp => cofferdam_parser_image::parse,
        _ => cofferdam_parser_text::parse,
    }
}
