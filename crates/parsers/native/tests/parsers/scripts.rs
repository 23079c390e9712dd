//! Superscripts, subscripts and fonts of symbols, in each format that has them.

use crate::make::office::{docx, pptx, shape};
use crate::make::pdf::{Pdf, one_page};
use crate::make::sheet::xlsx;
use crate::make::writing::{epub, odt, rtf};
use crate::{assert_warns, read, text_of};

const EXPECTED: &str = "10^-6 of H₂O in 50 μg";

/// The runs of [`EXPECTED`], each with the one of `[plain, raised, lowered, symbol]` that it is set in.
fn runs([plain, up, down, greek]: [&str; 4], run: impl Fn(&str, &str) -> String) -> String {
    [
        (plain, "10"),
        (up, "-6"),
        (plain, " of H"),
        (down, "2"),
        (plain, "O in 50 "),
        (greek, "m"),
        (plain, "g"),
    ]
    .map(|(looks, text)| run(looks, text))
    .concat()
}

#[test]
fn on_a_web_page_and_in_a_book() {
    assert_eq!(
        text_of(
            "a.html",
            "<p>10<sup>-6</sup> of H<sub>2</sub>O in 50 <font face=Symbol>m</font>g"
        ),
        EXPECTED
    );
    let body = runs(["", "up", "down", "greek"], |class, text| {
        format!(r#"<span class="{class}">{text}</span>"#)
    });
    for css in [
        ".up{vertical-align:super} .down{vertical-align:sub}",
        ".up,.down{font-size:.8em;position:relative} .up{top:-.33em} .down{top:.08em}",
    ] {
        let css = format!("{css} .greek{{font-family:Symbol}}");
        assert_eq!(text_of("a.epub", epub(&css, &[&body]).zip()), EXPECTED);
    }
}

#[test]
fn in_word_by_name_or_moved_by_hand() {
    let greek = r#"<rFonts ascii="Symbol" hAnsi="Symbol"/>"#;
    for [up, down] in [
        [
            r#"<vertAlign val="superscript"/>"#,
            r#"<vertAlign val="subscript"/>"#,
        ],
        [
            r#"<position val="8"/>"#,
            r#"<position val="-2"/><sz val="19"/>"#,
        ],
    ] {
        let body = runs(["", up, down, greek], |looks, text| {
            format!("<r><rPr>{looks}</rPr><t>{text}</t></r>")
        });
        assert_eq!(
            text_of("a.docx", docx(&format!("<p>{body}</p>")).zip()),
            EXPECTED
        );
    }
}

#[test]
fn an_inserted_symbol_is_read_or_reported() {
    let with = |font| {
        docx(&format!(
            r#"<p><r><t>10</t><sym font="{font}" char="F0B1"/><t>2</t></r></p>"#
        ))
        .zip()
    };
    assert_eq!(text_of("a.docx", with("Symbol")), "10±2");
    let unknown = read("a.docx", with("Webdings"));
    assert!(!unknown.markdown.contains("102"));
    assert_warns(&unknown, "symbol");
}

#[test]
fn on_a_slide() {
    let looks = [
        "",
        r#"<rPr baseline="30000"/>"#,
        r#"<rPr baseline="-25000"/>"#,
        r#"<rPr><latin typeface="Symbol"/></rPr>"#,
    ];
    let body = runs(looks, |looks, text| format!("<r>{looks}<t>{text}</t></r>"));
    assert!(
        text_of(
            "a.pptx",
            pptx(&[&shape("body", &format!("<p>{body}</p>"))]).zip()
        )
        .ends_with(EXPECTED)
    );
}

#[test]
fn in_a_cell() {
    let looks = [
        "",
        r#"<vertAlign val="superscript"/>"#,
        r#"<vertAlign val="subscript"/>"#,
        r#"<rFont val="Symbol"/>"#,
    ];
    let body = runs(looks, |looks, text| {
        format!("<r><rPr>{looks}</rPr><t>{text}</t></r>")
    });
    let sheet =
        format!(r#"<sheetData><row><c r="A1" t="inlineStr"><is>{body}</is></c></row></sheetData>"#);
    assert!(text_of("a.xlsx", xlsx("", &[("S", &sheet)]).zip()).contains("10⁻⁶ of H₂O in 50 μg"));
}

#[test]
fn in_open_document_text_and_rtf() {
    let body = runs(["", "up", "down", "greek"], |style, text| {
        format!(r#"<text:span text:style-name="{style}">{text}</text:span>"#)
    });
    assert_eq!(
        text_of("a.odt", odt(&format!("<text:p>{body}</text:p>")).zip()),
        EXPECTED
    );
    let body = runs([r"\f0", r"\super", r"\sub", r"\f1"], |word, text| {
        format!("{{{word} {text}}}")
    });
    assert_eq!(text_of("a.rtf", rtf(&body)), EXPECTED);
}

#[test]
fn in_a_pdf() {
    let mut pdf = Pdf::new();
    pdf.resources(
        "/Font<</F<</Subtype/Type1/BaseFont/Helvetica>>/S<</Subtype/Type1/BaseFont/Symbol>>>>",
    );
    let looks = [
        "/F 10 Tf 0 Ts",
        "/F 6 Tf 4 Ts",
        "/F 6 Tf -2 Ts",
        "/S 10 Tf 0 Ts",
    ];
    let content = runs(looks, |state, text| format!("{state} ({text}) Tj "));
    let file = pdf.with_pages(&[&format!("BT 50 700 Td {content} ET")]);
    assert_eq!(text_of("a.pdf", file), "10⁻⁶ of H₂O in 50 μg");
    let same_size = one_page("BT /F 10 Tf 50 700 Td ($10) Tj 4 Ts (1) Tj ET");
    assert_eq!(text_of("a.pdf", same_size), "$10¹");
    let leading = one_page("BT /F 6 Tf 50 700 Td 4 Ts (2) Tj /F 10 Tf 0 Ts (340) Tj ET");
    assert_eq!(text_of("a.pdf", leading), "² 340");
}

#[test]
fn a_script_does_not_run_into_what_follows() {
    assert_eq!(
        text_of("a.html", "<p>2<sup>n</sup>3, 1<sup>st</sup>, x<sub>i</sub>"),
        "2^(n)3, 1st, x_(i)"
    );
}
