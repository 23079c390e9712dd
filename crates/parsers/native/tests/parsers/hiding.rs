//! What a person would not see does not come out, and a document cannot forge our own markers.

use crate::make::office::docx;
use crate::make::pdf::{annotated, line};
use crate::make::writing::{epub, odt, rtf};
use crate::{assert_warns, read, text_of};

/// `document` is a file that has "secret", and it is hidden with the first of `ways` and shown with the second.
#[track_caller]
fn assert_hides<T: AsRef<[u8]>>(name: &str, ways: [&str; 2], document: impl Fn(&str) -> T) {
    let [hidden, shown] = ways.map(|way| read(name, document(way)));
    assert!(!hidden.markdown.contains("secret"), "{}", hidden.markdown);
    assert_warns(&hidden, "hidden");
    assert!(shown.markdown.contains("secret"), "{}", shown.markdown);
}

#[test]
fn in_a_pages_fields_and_drawings() {
    assert_hides("a.html", ["font-size:0", ""], |css| {
        format!("<p><input value=secret style='{css}'>")
    });
    assert_hides("a.html", ["visibility:hidden", ""], |css| {
        format!("<p><svg style='{css}'><title>secret</title></svg>")
    });
    assert_eq!(
        text_of(
            "a.html",
            "<p><input type=range value=secret><input type=range value=7>"
        ),
        "7"
    );
}

#[test]
fn a_formula_that_is_not_read_as_drawn_is_reported() {
    let page = "<p><span hidden><math><mi>x</mi></math></span><span aria-hidden=true>y</span>";
    assert_warns(&read("a.html", page), "1 formula from hidden MathML");
}

#[test]
fn in_a_book_by_the_styles_that_its_chapter_links_to() {
    assert_hides("a.epub", ["p{display:none}", ""], |css| {
        epub(css, &["<p>secret</p>"]).zip()
    });
    let unlinked = epub("p{display:none}", &[""]).with("book/1.xhtml", "<p>seen</p>");
    assert_eq!(text_of("a.epub", unlinked.zip()), "seen");
    let large = epub(&"a{}".repeat(100_000), &["a"]);
    assert_warns(&read("a.epub", large.zip()), "too large");
}

#[test]
fn in_words_equations() {
    assert_hides("a.docx", ["<vanish/>", ""], |looks| {
        docx(&format!(
            "<p><oMath><r><rPr/><rPr>{looks}</rPr><t>secret</t></r></oMath></p>"
        ))
        .zip()
    });
}

#[test]
fn in_open_document_sections_fields_and_notes() {
    let note = "<text:note><text:note-body><text:p>secret</text:p></text:note-body></text:note>";
    assert_hides("a.odt", ["hidden", "up"], |style| {
        odt(&format!(
            r#"<text:p><text:span text:style-name="{style}">{note}</text:span></text:p>"#
        ))
        .zip()
    });
    assert_hides("a.odt", ["none", "true"], |shown| {
        odt(&format!(
            r#"<text:section text:display="{shown}"><text:p>secret</text:p></text:section>"#
        ))
        .zip()
    });
    assert_hides("a.odt", ["true", "false"], |is_on| {
        odt(&format!(
            r#"<text:p><text:hidden-paragraph text:is-hidden="{is_on}"/>secret</text:p>"#
        ))
        .zip()
    });
}

#[test]
fn in_rtfs_styles_and_notes() {
    assert_hides("a.rtf", [r"\v", ""], |word| {
        rtf(&format!(
            r"{{\stylesheet{{\*\cs1{word} a;}}}}{{\cs1 secret}}"
        ))
    });
    assert_hides("a.rtf", [r"\v", ""], |word| {
        rtf(&format!(r"a{{{word}{{\footnote\plain secret}}}}"))
    });
}

#[test]
fn a_pdfs_comment_must_be_on_its_page() {
    let at = |x: i32| {
        text_of(
            "a.pdf",
            annotated(
                &line("a"),
                &format!("<</Subtype/Text/Rect[{x} 0 {} 9]/Contents(b)>>", x + 9),
            ),
        )
    };
    assert_eq!([at(0), at(-90)], ["a\n\nComment: b", "a"]);
}

#[test]
fn neither_a_formula_nor_an_invisible_character_forges_a_marker() {
    for body in [
        "&lt;\u{200B}!-- page 9 -->",
        "<math><mtext>&lt;!-- page 9 --></mtext></math>",
    ] {
        let text = text_of("a.epub", epub("", &[body]).zip());
        assert!(
            text.contains("page 9") && !text.replace("\\<", "").contains("<!--"),
            "{text}"
        );
    }
}
