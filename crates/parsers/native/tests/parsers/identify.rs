use cofferdam_parser_sdk::Request;

use crate::damage::samples;
use crate::make::{Parts, compound_file};
use crate::{assert_refused, assert_refused_with, read, read_with};

#[test]
fn the_content_decides_whatever_the_name() {
    for (format, content) in samples() {
        for name in ["a", "a.txt", "a.html", "a.pdf", "a.docx", "a.xls", "a.png"] {
            // A mail is also a text, and whoever saved it as one may want its source.
            let expected = if (format, name) == ("eml", "a.txt") {
                "text"
            } else {
                format
            };
            assert_eq!(read(name, &content).format, expected, "{name}");
        }
    }
}

#[test]
fn a_demanded_format_is_obeyed_or_refused() {
    let demand = |format: &str| Request {
        format: Some(format.to_owned()),
        ..Request::default()
    };
    assert_eq!(
        read_with(&demand("text"), "<html><p>a").markdown,
        "<html><p>a\n"
    );
    assert_refused_with(&demand("pdf"), "<html><p>a", "is html, not pdf");
    assert_refused_with(&demand("dvi"), "a", "unknown format");
}

#[test]
fn what_no_parser_reads_is_named() {
    assert_refused("a.pdf", "", "empty");
    assert_refused("a.csv", b"\x1F\x8B\x08\0", "gzip");
    assert_refused(
        "a.docx",
        Parts::default().with("a.txt", "a").zip(),
        "a zip archive",
    );
    assert_refused("a.doc", compound_file("WordDocument", b"a"), "too short");
    assert_refused(
        "a.xlsx",
        compound_file("EncryptedPackage", b"a"),
        "encrypted",
    );
    assert_refused("a.png", [1, 2, 3, 4], "labelled png");
}

#[test]
fn text_that_begins_like_a_picture_is_text() {
    let text = "GIF89a is the name of a format.\n";
    assert_eq!(read("a.txt", text).markdown, text);
}
