//! The text of a PDF, page by page.

mod annotations;
mod bidi;
mod font;
mod forms;
mod geometry;
mod glyphs;
mod hyphens;
mod interpreter;
mod layout;
mod lines;
mod rules;
mod state;
mod streams;
mod strings;
mod tables;
mod words;

use cofferdam_parser_sdk::markdown::Blocks;
use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, count, export_parser, identify, page_marker,
    selected_pages, unreadable,
};
use hayro_syntax::{DecryptionError, LoadPdfError, Pdf};

use crate::hyphens::Hyphens;
use crate::interpreter::Interpreter;
use crate::rules::Rules;

export_parser!(parse);

/// How many pages a warning names.
const MAX_LISTED_PAGES: usize = 10;

/// Turns a PDF into Markdown, with a marker before each page.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let mut document = Document::new(identify(content, request, &[Format::Pdf])?.name());
    let pdf = open(content, request.option("password"))?;
    let pages = pdf.pages();
    document.pages = u32::try_from(pages.len()).ok();
    document.title = pdf.metadata().title.as_deref().map(strings::decode);

    let selected = selected_pages(request, pages.len())?;
    let mut interpreter = Interpreter::default();
    let (mut blocks, mut hyphens) = (Blocks::default(), Hyphens::default());
    let (mut blank_pages, mut has_scans) = (Vec::new(), false);
    for index in selected.clone() {
        let (mut glyphs, segments) = interpreter.run_page(&pages[index])?;
        let turn = glyphs.turn_upright();
        let rules = Rules::of(&segments, turn);
        glyphs.remove_overprints();
        let is_form = forms::insert_values(&pages[index], turn, &mut glyphs);
        let mut lines = lines::assemble(&glyphs, &rules);
        // A form's questions are drawn in the order that its author added them.
        if is_form {
            lines = lines::from_the_top(lines);
        }
        if lines.is_empty() {
            has_scans |= interpreter.saw_picture;
            blank_pages.push(index + 1);
        }
        blocks.push(&page_marker(index));
        layout::write(lines, &rules, &mut hyphens, &mut blocks)?;
        annotations::write(&pages[index], turn, &glyphs, &mut blocks, &mut document)?;
        blocks.check_size()?;
    }
    document.markdown = blocks.finish()?;

    if !is_complete(content) {
        if blank_pages.len() == selected.len() {
            return Err(unreadable("the PDF is truncated"));
        }
        document
            .warnings
            .push("the PDF is truncated, so text may be missing".to_owned());
    }
    document
        .warnings
        .extend(no_text(&blank_pages, selected.len(), has_scans));
    document.warnings.extend(interpreter.warnings());
    document.warnings.extend(hyphens.warning());
    document.finish()
}

fn open(content: &[u8], password: Option<&str>) -> Result<Pdf, Failure> {
    let reason = match Pdf::new_with_password(content.to_vec(), password.unwrap_or("")) {
        Ok(pdf) if !pdf.pages().is_empty() => return Ok(pdf),
        Err(LoadPdfError::Decryption(DecryptionError::PasswordProtected)) => match password {
            Some(_) => "the PDF is encrypted, and the password is wrong",
            None => "the PDF is encrypted: give its password with the password option",
        },
        Err(LoadPdfError::Decryption(_)) => "the PDF is encrypted in a way that cannot be read",
        _ if !is_complete(content) => "the PDF is truncated",
        _ => "the PDF is damaged: it has no pages that can be found",
    };
    Err(unreadable(reason))
}

fn is_complete(content: &[u8]) -> bool {
    let end = content
        .iter()
        .rposition(|&byte| byte > b' ')
        .map_or(0, |last| last + 1);
    content[end.saturating_sub(1024)..end]
        .windows(5)
        .any(|window| window == b"%%EOF")
}

fn no_text(blank_pages: &[usize], total: usize, has_scans: bool) -> Option<String> {
    let cause = if has_scans {
        "; a scan needs OCR, which is not done"
    } else {
        ""
    };
    if blank_pages.len() == total {
        return Some(format!("the PDF has no text{cause}"));
    }
    let mut listed: Vec<_> = blank_pages
        .iter()
        .take(MAX_LISTED_PAGES)
        .map(usize::to_string)
        .collect();
    listed.extend((blank_pages.len() > MAX_LISTED_PAGES).then(|| "...".to_owned()));
    let pages = count(blank_pages.len(), "page");
    (!listed.is_empty()).then(|| format!("no text on {pages} ({}){cause}", listed.join(", ")))
}
