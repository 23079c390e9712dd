//! Word documents.

mod body;
mod forms;
mod numbering;
mod runs;
mod styles;

use std::collections::HashSet;

use cofferdam_parser_common::Omissions;
use cofferdam_parser_package::{Element, Package, Part, damaged};
use cofferdam_parser_sdk::markdown::{Blocks, escape};
use cofferdam_parser_sdk::{Document, Failure, Link};

use self::numbering::Numbering;
use self::styles::Styles;

/// The kinds of note: their part, their element, and the start of their labels.
const NOTES: [(&str, &str, &str); 3] = [
    ("footnotes", "footnote", ""),
    ("endnotes", "endnote", "end-"),
    ("comments", "comment", "comment-"),
];

/// What the parts of one document share while they are read.
struct Reader<'a, 'b> {
    package: &'a mut Package<'b>,
    styles: Styles,
    numbering: Numbering,
    links: &'a mut Vec<Link>,
    /// The labels of the notes that the text refers to.
    cited: HashSet<String>,
    omissions: Omissions,
}

pub fn read(package: &mut Package, main: &Part, document: &mut Document) -> Result<(), Failure> {
    let styles = match main.related(package, "styles")? {
        Some(part) => Styles::read(part.xml()?.root_element()),
        None => Styles::default(),
    };
    let numbering = match main.related(package, "numbering")? {
        Some(part) => Numbering::read(part.xml()?.root_element()),
        None => Numbering::default(),
    };
    let (links, cited) = (&mut document.links, HashSet::new());
    let mut reader = Reader {
        package,
        styles,
        numbering,
        links,
        cited,
        omissions: Omissions::default(),
    };

    let xml = main.xml()?;
    let body = xml
        .root_element()
        .child("body")
        .ok_or_else(|| damaged("the document has no body"))?;
    let mut blocks = Blocks::default();
    blocks.push(&reader.story(main, body)?);
    reader.margins(main, &mut blocks)?;
    reader.notes(main, &mut blocks)?;
    document.markdown = blocks.finish()?;

    reader.omissions.report(document);
    Ok(())
}

impl Reader<'_, '_> {
    /// Writes each different header and footer once, unless it is only a page number.
    fn margins(&mut self, main: &Part, blocks: &mut Blocks) -> Result<(), Failure> {
        let mut seen = HashSet::new();
        for kind in ["header", "footer"] {
            for path in main.targets(kind) {
                let part = Part::read(self.package, path)?;
                let text = self.story(&part, part.xml()?.root_element())?;
                if text.contains(char::is_alphabetic) && seen.insert(text.clone()) {
                    blocks.push(&format!("<!-- {kind} -->\n{text}"));
                }
            }
        }
        Ok(())
    }

    fn notes(&mut self, main: &Part, blocks: &mut Blocks) -> Result<(), Failure> {
        for (kind, element, prefix) in NOTES {
            let Some(part) = main.related(self.package, kind)? else {
                continue;
            };
            for note in part.xml()?.root_element().all(element) {
                let label = note_label(prefix, note.attr("id"));
                if self.cited.remove(&label) {
                    let author = note
                        .attr("author")
                        .map(|name| escape(name) + ": ")
                        .unwrap_or_default();
                    let text = self.story(&part, note)?.replace('\n', "\n    ");
                    blocks.push(&format!("{label}: {author}{text}"));
                }
            }
        }
        Ok(())
    }
}

fn note_label(prefix: &str, id: Option<&str>) -> String {
    format!(
        "[^{prefix}{}]",
        id.and_then(|id| id.parse::<i64>().ok()).unwrap_or(0)
    )
}
