use miniz_oxide::deflate::compress_to_vec_zlib;

use crate::make::pdf::{Pdf, annotated, line, lines, one_page, text_at};
use crate::{assert_refused, assert_refused_with, assert_warns, read, read_with, request};

/// The Markdown of a PDF with one page, without the page's marker.
fn page(pdf: Pdf, content: &str) -> String {
    read("a.pdf", pdf.with_pages(&[content]))
        .markdown
        .replacen("<!-- page 1 -->\n\n", "", 1)
}

#[test]
fn pages_are_marked_and_can_be_chosen() {
    let file = Pdf::new().with_pages(&[&line("one"), &line("two"), &line("three")]);
    let document = read_with(&request("a.pdf", &[("pages", "2-")]), &file);
    assert_eq!(
        document.markdown,
        "<!-- page 2 -->\n\ntwo\n\n<!-- page 3 -->\n\nthree\n"
    );
    assert_eq!(document.pages, Some(3));
    assert_refused_with(&request("a.pdf", &[("pages", "4")]), &file, "has 3 pages");
    assert_refused_with(&request("a.pdf", &[("pages", "3-1")]), &file, "not a range");
}

#[test]
fn text_cannot_pass_for_a_page_marker() {
    assert_eq!(
        page(Pdf::new(), &line("<!-- page 9 -->")),
        "\\<!-- page 9 -->\n"
    );
}

#[test]
fn a_gap_is_a_space_and_kerning_is_not() {
    assert_eq!(
        page(
            Pdf::new(),
            "BT /F 10 Tf 50 700 Td [(W) 80 (ater) -250 (line)] TJ ET"
        ),
        "Water line\n"
    );
}

#[test]
fn large_text_is_a_heading_and_a_split_word_is_mended() {
    let content = text_at(50, 740, 20, "Tides")
        + &line("The water rose over the em-")
        + &text_at(50, 688, 10, "bankment.");
    assert_eq!(
        page(Pdf::new(), &content),
        "# Tides\n\nThe water rose over the embankment.\n"
    );
}

#[test]
fn a_number_an_address_or_a_compound_keeps_its_hyphen_at_a_lines_end() {
    for (start, end) in [
        ("for 1-", "12 months"),
        ("see example.org/getting-", "started"),
        ("ask anna-", "maria@example.org"),
        ("it is well-", "known"),
        ("a built-in or built-", "in one"),
    ] {
        assert_eq!(
            page(Pdf::new(), &lines(&[start, end])),
            format!("{start}{end}\n")
        );
    }
}

#[test]
fn a_dropped_hyphen_is_reported_with_its_word() {
    assert_warns(
        &read("a.pdf", one_page(&lines(&["we re-", "sign it"]))),
        "(re-sign)",
    );
}

#[test]
fn a_soft_hyphen_that_is_drawn_is_a_hyphen() {
    assert_eq!(page(Pdf::new(), &line(r"1\25512 months")), "1-12 months\n");
}

#[test]
fn bold_that_is_made_by_overprinting_is_read_once() {
    let content = line("Total 100") + "BT /F 10 Tf 50.3 700 Td (Total 100) Tj ET";
    assert_eq!(page(Pdf::new(), &content), "Total 100\n");
}

#[test]
fn comments_and_links_follow_their_page() {
    let annotations = "<</Subtype/Text/Rect[0 0 9 9]/T(Ann)/Contents(It is 12.)>>\
                       <</Subtype/Link/Rect[48 695 90 712]/A<</URI(https://example.com/)>>>>";
    let markdown = read("a.pdf", annotated(&line("here"), annotations)).markdown;
    assert!(markdown.contains("Comment by Ann: It is 12."), "{markdown}");
    assert!(
        markdown.contains("[here](https://example.com/)"),
        "{markdown}"
    );
}

#[test]
fn japanese_is_read_through_adobes_character_maps() {
    let mut pdf = Pdf::new();
    pdf.resources(
        "/Font<</F<</Subtype/Type0/Encoding/90ms-RKSJ-H/DescendantFonts[<</Subtype/CIDFontType0\
         /CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>>>]>>>>",
    );
    assert_eq!(
        page(pdf, "BT /F 10 Tf 50 700 Td <93FA967B> Tj ET"),
        "日本\n"
    );
}

#[test]
fn the_title_and_links_are_reported() {
    let mut pdf = Pdf::new();
    pdf.trailer = format!("/Info {} 0 R", pdf.object("<</Title(Tides)>>"));
    let contents = pdf.stream("", line("here"));
    pdf.page(
        contents,
        "/Annots[<</Subtype/Link/Rect[48 695 90 712]/A<</URI(https://example.com/)>>>>]",
    );
    let document = read("a.pdf", pdf.finish());
    assert_eq!(document.title.as_deref(), Some("Tides"));
    assert_eq!(
        (&*document.links[0].text, &*document.links[0].url),
        ("here", "https://example.com/")
    );
}

#[test]
fn a_scan_says_that_it_has_no_text() {
    let file = Pdf::new().with_pages(&["BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"]);
    assert_warns(&read("a.pdf", file), "has no text; a scan needs OCR");
}

#[test]
fn text_outside_the_page_is_left_out_and_reported() {
    let document = read(
        "a.pdf",
        Pdf::new().with_pages(&[&(line("seen") + &text_at(-900, 0, 10, "secret"))]),
    );
    assert_eq!(document.markdown, "<!-- page 1 -->\n\nseen\n");
    assert_warns(&document, "6 characters drawn outside the page");
}

#[test]
fn an_encrypted_file_asks_for_its_password() {
    let mut pdf = Pdf::new();
    let hash = "ab".repeat(32);
    let lock = pdf.object(format!(
        "<</Filter/Standard/V 1/R 2/P -1/O<{hash}>/U<{hash}>>>"
    ));
    pdf.trailer = format!("/Encrypt {lock} 0 R/ID[<01><01>]");
    let file = pdf.with_pages(&[&line("a")]);
    assert_refused("a.pdf", &file, "give its password");
    assert_refused_with(
        &request("a.pdf", &[("password", "guess")]),
        &file,
        "password is wrong",
    );
}

#[test]
fn a_form_that_draws_itself_is_drawn_once() {
    let mut pdf = Pdf::new();
    let form = pdf.stream("/Subtype/Form", line("once") + "/X Do");
    pdf.resources(&format!("/XObject<</X {form} 0 R>>"));
    assert_eq!(page(pdf, "/X Do"), "once\n");
}

#[test]
fn a_decompression_bomb_is_refused() {
    let mut pdf = Pdf::new();
    let contents = pdf.stream(
        "/Filter/FlateDecode",
        compress_to_vec_zlib(&vec![b' '; 129 << 20], 1),
    );
    pdf.page(contents, "");
    assert_refused("a.pdf", pdf.finish(), "decompression bomb");
}
