//! Word documents and PowerPoint presentations of 1997 to 2003, as office_oxide reads them.

mod write;

use std::collections::HashSet;
use std::io::{Cursor, Read};

use cofferdam_parser_sdk::markdown::Blocks;
use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, export_parser, identify, page_marker, selected_pages,
    unreadable,
};
use memchr::memmem;
use office_oxide::DocumentFormat;
use office_oxide::ir::Section;

use crate::write::Writer;

export_parser!(parse);

/// Turns a DOC or PPT file into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, &[Format::Doc, Format::Ppt])?;
    let kind = if format == Format::Doc {
        DocumentFormat::Doc
    } else {
        DocumentFormat::Ppt
    };
    let file = office_oxide::Document::from_reader(Cursor::new(content.to_vec()), kind);
    let read = file
        .map_err(|why| unreadable(format!("the file cannot be read: {why}")))?
        .to_ir();

    let mut document = Document::new(format.name());
    (document.title, document.warnings) = (read.metadata.title, read.metadata.warnings);
    if read.metadata.text_truncated {
        document
            .warnings
            .push("the file is truncated or damaged, so text may be missing".to_owned());
    }
    let (mut writer, mut blocks) = (Writer::default(), Blocks::default());
    if format == Format::Doc {
        write_text(&read.sections, &mut writer, &mut blocks)?;
        document.warnings.extend(doubts(content, writer.has_lists));
    } else {
        document.pages = u32::try_from(read.sections.len()).ok();
        for index in selected_pages(request, read.sections.len())? {
            let slide = &read.sections[index];
            document.warnings.extend(
                slide
                    .hidden
                    .then(|| format!("slide {} is hidden in the slide show", index + 1)),
            );
            blocks.push(&page_marker(index));
            write_slide(slide, &mut writer, &mut blocks)?;
        }
    }
    document.markdown = blocks.finish()?;
    document.links = writer.links;
    writer.omissions.report(&mut document);
    document.finish()
}

/// What office_oxide loses of a Word document, and does not say.
fn doubts(content: &[u8], has_lists: bool) -> impl Iterator<Item = String> {
    let has_field = |name: &str| {
        let wide = Vec::from_iter(name.encode_utf16().flat_map(u16::to_le_bytes));
        memmem::find(content, name.as_bytes())
            .or(memmem::find(content, &wide))
            .is_some()
    };
    let has_choices = has_field("FORMCHECKBOX") || has_field("FORMDROPDOWN");
    let doubts = [
        has_choices.then_some("left out the form's boxes and choices"),
        has_lists.then_some("guessed the bullets and numbers of lists"),
        uses_symbol_font(content)
            .then_some("may show letters of the Symbol font as Latin ones, such as m for μ"),
    ];
    doubts
        .into_iter()
        .flatten()
        .map(|doubt| format!("{doubt}; a copy saved as DOCX keeps them"))
}

/// Word and LibreOffice both make Symbol the font 1, so this looks for the property that chooses that.
fn uses_symbol_font(content: &[u8]) -> bool {
    let mut text = Vec::new();
    let stream = cfb::CompoundFile::open(Cursor::new(content))
        .and_then(|mut file| file.open_stream("WordDocument")?.read_to_end(&mut text));
    stream.is_ok() && memmem::find(&text, b"\x4F\x4A\x01\x00").is_some()
}

/// After the text, each different header and footer, unless it is only a page number.
fn write_text(
    sections: &[Section],
    writer: &mut Writer,
    blocks: &mut Blocks,
) -> Result<(), Failure> {
    for section in sections {
        writer.elements(&section.elements, blocks)?;
    }
    let mut seen = HashSet::new();
    for section in sections {
        let headers = [
            &section.first_page_header,
            &section.header,
            &section.even_page_header,
        ]
        .map(|each| ("header", each));
        let footers = [
            &section.first_page_footer,
            &section.footer,
            &section.even_page_footer,
        ]
        .map(|each| ("footer", each));
        for (kind, margin) in headers.into_iter().chain(footers) {
            let text = writer.markdown(margin.as_ref().map_or(&[], |margin| &margin.content))?;
            if text.contains(char::is_alphabetic) && seen.insert(text.clone()) {
                blocks.push(&format!("<!-- {kind} -->\n{text}"));
            }
        }
    }
    Ok(())
}

fn write_slide(slide: &Section, writer: &mut Writer, blocks: &mut Blocks) -> Result<(), Failure> {
    writer.elements(&slide.elements, blocks)?;
    let notes = writer.markdown(slide.speaker_notes.as_deref().unwrap_or_default())?;
    if !notes.is_empty() {
        blocks.heading(3, "Notes");
        blocks.push(&notes);
    }
    Ok(())
}
