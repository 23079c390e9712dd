//! DOCX and PPTX.

use super::{Parts, R};

pub const WORD: &str = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";

/// A part of a Word document. Its elements need no prefix.
pub fn word_part(root: &str, content: &str) -> String {
    format!(r#"<{root} xmlns="{WORD}" xmlns:r="{R}">{content}</{root}>"#)
}

pub fn docx(body: &str) -> Parts {
    let relationships = [
        ("styles", "styles", "styles.xml"),
        ("numbering", "numbering", "numbering.xml"),
        ("notes", "footnotes", "footnotes.xml"),
        ("site", "hyperlink", "https://example.com/"),
    ];
    Parts::default()
        .relating("", &[("main", "officeDocument", "word/document.xml")])
        .with(
            "word/document.xml",
            word_part("document", &format!("<body>{body}</body>")),
        )
        .relating("word/document.xml", &relationships)
}

pub fn paragraph(properties: &str, text: &str) -> String {
    format!("<p><pPr>{properties}</pPr><r><t>{text}</t></r></p>")
}

/// The slides are filed in reverse, as they are after someone has reordered them.
pub fn pptx(slides: &[&str]) -> Parts {
    let names: Vec<_> = (1..=slides.len())
        .rev()
        .map(|number| format!("slide{number}.xml"))
        .collect();
    let list: String = names
        .iter()
        .map(|name| format!(r#"<sldId id="1" r:id="{name}"/>"#))
        .collect();
    let relationships: Vec<_> = names
        .iter()
        .map(|name| (&**name, "slide", &**name))
        .collect();
    let main = format!(r#"<presentation xmlns:r="{R}"><sldIdLst>{list}</sldIdLst></presentation>"#);
    let parts = Parts::default().with("ppt/presentation.xml", main);
    let parts = parts.relating("ppt/presentation.xml", &relationships);
    let add = |parts: Parts, (name, shapes): (&String, &&str)| {
        parts.with(&format!("ppt/{name}"), slide(shapes))
    };
    names.iter().zip(slides).fold(parts, add)
}

pub fn slide(shapes: &str) -> String {
    format!("<sld><cSld><spTree>{shapes}</spTree></cSld></sld>")
}

pub fn shape(placeholder: &str, paragraphs: &str) -> String {
    format!(
        r#"<sp><nvSpPr><nvPr><ph type="{placeholder}"/></nvPr></nvSpPr><txBody>{paragraphs}</txBody></sp>"#
    )
}
