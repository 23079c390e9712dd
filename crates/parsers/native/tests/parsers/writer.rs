use crate::make::writing::{odt, rtf};
use crate::{assert_refused, assert_warns, read, table, text_of};

#[test]
fn an_open_document_text_has_headings_and_tables() {
    let row = |a, b| {
        let cells = [a, b]
            .map(|text| format!("<table:table-cell><text:p>{text}</text:p></table:table-cell>"));
        format!("<table:table-row>{}</table:table-row>", cells.concat())
    };
    let body = format!(
        r#"<text:h text:outline-level="2">Tides</text:h><table:table>{}{}</table:table>"#,
        row("Port", "Height"),
        row("Brest", "-7.1")
    );
    assert_eq!(
        read("a.odt", odt(&body).zip()).markdown,
        format!("## Tides\n\n{}", table(&["Port | Height", "Brest | -7.1"]))
    );
}

#[test]
fn a_comment_does_not_run_into_the_text() {
    let body = "<text:p>1<office:annotation><creator>Ann</creator><text:p>2</text:p></office:annotation></text:p>";
    assert_eq!(
        text_of("a.odt", odt(body).zip()),
        "1[^1]\n\n[^1]: Comment by Ann: 2"
    );
}

#[test]
fn hidden_and_deleted_text_is_left_out_and_reported() {
    let span = r#"<text:p>Pay 10<text:span text:style-name="hidden">0</text:span></text:p>"#;
    for (name, content, what) in [
        ("a.odt", odt(span).zip(), "hidden text"),
        ("a.rtf", rtf(r"Pay 10{\v 0}").into(), "hidden text"),
        (
            "a.rtf",
            rtf(r"Pay 10{\deleted 0}").into(),
            "tracked deletion",
        ),
    ] {
        let document = read(name, content);
        assert_eq!(document.markdown, "Pay 10\n");
        assert_warns(&document, what);
    }
}

#[test]
fn rtf_has_unicode_code_pages_and_tables() {
    assert_eq!(
        text_of("a.rtf", rtf(r"\u321?\'f3d\u378? \u-10179?\u-8704?")),
        "Łódź 😀"
    );
    let row = |a, b| format!(r"\trowd\cellx1000\cellx2000\intbl {a}\cell {b}\cell\row ");
    assert_eq!(
        read("a.rtf", rtf(&(row("a", "b") + &row("1", "2") + r"\pard"))).markdown,
        table(&["a | b", "1 | 2"])
    );
}

#[test]
fn an_encrypted_text_is_refused() {
    let file = odt("").with(
        "META-INF/manifest.xml",
        "<manifest><encryption-data/></manifest>",
    );
    assert_refused("a.odt", file.zip(), "encrypted");
}
