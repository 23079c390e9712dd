//! ODT, RTF, EPUB and mail.

use super::Parts;

/// It has the text styles `up`, `down`, `greek` and `hidden`.
pub fn odt(body: &str) -> Parts {
    let namespaces = ["office", "style", "table", "text"]
        .map(|name| format!(r#" xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0""#))
        .concat();
    let styles = [
        ("up", r#"style:text-position="super 58%""#),
        ("down", r#"style:text-position="-33% 58%""#),
        ("greek", r#"style:font-name="Symbol2""#),
        ("hidden", r#"text:display="none""#),
    ]
    .map(|(name, looks)| format!(r#"<style:style style:name="{name}" style:family="text"><style:text-properties {looks}/></style:style>"#))
    .concat();
    let fonts = r#"<office:font-face-decls><style:font-face style:name="Symbol2" font-family="Symbol"/></office:font-face-decls>"#;
    let content = format!(
        "<office:document-content{namespaces}>{fonts}<office:automatic-styles>{styles}</office:automatic-styles>\
         <office:body><office:text>{body}</office:text></office:body></office:document-content>"
    );
    Parts::default()
        .with("mimetype", "application/vnd.oasis.opendocument.text")
        .with("content.xml", content)
}

/// Its font 1 is Symbol.
pub fn rtf(body: &str) -> String {
    format!(
        r"{{\rtf1\ansi\ansicpg1252{{\fonttbl{{\f0 Arial;}}{{\f1\fcharset2 Symbol;}}}}\f0 {body}\par}}"
    )
}

/// The chapters are filed in reverse, so that only the spine gives their order.
pub fn epub(css: &str, chapters: &[&str]) -> Parts {
    let numbers = || (1..=chapters.len()).rev();
    let items = String::from_iter(numbers().map(|n| {
        format!(r#"<item id="c{n}" href="{n}.xhtml" media-type="application/xhtml+xml"/>"#)
    }));
    let spine = String::from_iter(numbers().map(|n| format!(r#"<itemref idref="c{n}"/>"#)));
    let package = format!(
        r#"<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/" version="3.0" unique-identifier="id">
        <metadata><dc:identifier id="id">a</dc:identifier><dc:title>Tides</dc:title><dc:language>en</dc:language></metadata>
        <manifest><item id="css" href="a.css" media-type="text/css"/>{items}</manifest><spine>{spine}</spine></package>"#
    );
    let container = r#"<container><rootfiles><rootfile full-path="book/a.opf" media-type="application/oebps-package+xml"/></rootfiles></container>"#;
    let parts = Parts::default()
        .with("mimetype", "application/epub+zip")
        .with("META-INF/container.xml", container)
        .with("book/a.opf", package)
        .with("book/a.css", css);
    numbers().zip(chapters).fold(parts, |parts, (n, body)| {
        parts.with(
            &format!("book/{n}.xhtml"),
            format!("<html><head><title/><link rel='stylesheet' href='a.css'/></head><body>{body}</body></html>"),
        )
    })
}

/// `rest` is more headers, an empty line and the body.
pub fn mail(rest: &str) -> String {
    format!("From: Ann <ann@example.org>\nMIME-Version: 1.0\n{rest}\n").replace('\n', "\r\n")
}
