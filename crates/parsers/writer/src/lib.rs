//! OpenDocument text and RTF, as anydoc reads them.
//!
//! anydoc runs a superscript into its base, takes a symbol for a letter, and shows text that is hidden
//! or deleted. So `odt` and `rtf` first rewrite those, and it is given the result.

mod marks;
mod odt;
mod rtf;
mod write;

use std::cell::RefCell;

use anydoc::ConvertError;
use cofferdam_parser_common::Omissions;
use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, export_parser, identify, unreadable,
};

export_parser!(parse);

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// anydoc says only in its log what it has skipped or mended.
struct Log;

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("anydoc")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            // Its own words quote names from the file, which no reader of that sees.
            let warning = match record.args().to_string() {
                said if said.starts_with("recovered") => {
                    "the file is truncated or damaged, so text may be missing"
                }
                _ => "left out a part that is missing or damaged",
            };
            WARNINGS.with_borrow_mut(|warnings| warnings.push(warning.to_owned()));
        }
    }

    fn flush(&self) {}
}

/// Turns an ODT or RTF file into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, &[Format::Odt, Format::Rtf])?;
    let (mut document, mut omissions) = (Document::new(format.name()), Omissions::default());
    // It fails only if it has been set, for an earlier document.
    _ = log::set_logger(&Log);
    log::set_max_level(log::LevelFilter::Warn);
    let read = match format {
        Format::Odt => anydoc::to_document(
            &odt::rewrite(content, &mut document, &mut omissions)?,
            anydoc::Format::Odt,
        ),
        _ => anydoc::to_document(&rtf::rewrite(content, &mut omissions), anydoc::Format::Rtf),
    };
    document.warnings.extend(WARNINGS.take());
    let read = read.map_err(|error| match error {
        ConvertError::Encrypted => {
            unreadable("the file is encrypted: save a copy without its password")
        }
        error => unreadable(format!("the file cannot be read: {error}")),
    })?;
    write::document(&read, &mut document, &mut omissions)?;
    omissions.report(&mut document);
    document.finish()
}
