use crate::make::office::{WORD, docx, paragraph, word_part};
use crate::{assert_refused, assert_warns, read, table};

#[test]
fn a_heading_is_known_by_its_styles_name_in_transitional_and_strict_files() {
    let styles = r#"<style styleId="Kop2"><name val="heading 2"/></style>"#;
    let body = paragraph(r#"<pStyle val="Kop2"/>"#, "Tides") + &paragraph("", "They turn.");
    let mut parts = docx(&body).with("word/styles.xml", word_part("styles", styles));
    for namespace in [WORD, "http://purl.oclc.org/ooxml/wordprocessingml/main"] {
        parts
            .0
            .iter_mut()
            .for_each(|(_, xml)| *xml = xml.replace(WORD, namespace));
        assert_eq!(
            read("a.docx", parts.zip()).markdown,
            "## Tides\n\nThey turn.\n"
        );
    }
}

#[test]
fn list_items_get_the_labels_that_word_shows() {
    let numbering = r#"<abstractNum abstractNumId="0">
        <lvl ilvl="0"><start val="4"/><lvlText val="%1."/></lvl>
        <lvl ilvl="1"><numFmt val="lowerRoman"/><lvlText val="(%2)"/></lvl>
        </abstractNum><num numId="1"><abstractNumId val="0"/></num>"#;
    let item = |level| {
        paragraph(
            &format!(r#"<numPr><ilvl val="{level}"/><numId val="1"/></numPr>"#),
            "a",
        )
    };
    let parts = docx(&[0, 1, 1, 0, 1].map(item).concat());
    let parts = parts.with("word/numbering.xml", word_part("numbering", numbering));
    assert_eq!(
        read("a.docx", parts.zip()).markdown,
        "4. a\n   - (i) a\n   - (ii) a\n5. a\n   - (i) a\n"
    );
}

#[test]
fn merged_cells_keep_their_columns() {
    let cell = |properties: &str, text| {
        format!("<tc><tcPr>{properties}</tcPr>{}</tc>", paragraph("", text))
    };
    let rows = [
        cell(r#"<gridSpan val="2"/>"#, "a") + &cell("", "b"),
        cell(r#"<vMerge val="restart"/>"#, "1") + &cell("", "2") + &cell("", "3"),
        cell("<vMerge/>", "") + &cell("", "4") + &cell("", "5"),
    ];
    let body = format!("<tbl><tr>{}</tr></tbl>", rows.join("</tr><tr>"));
    assert_eq!(
        read("a.docx", docx(&body).zip()).markdown,
        table(&["a |  | b", "1 | 2 | 3", "1 | 4 | 5"])
    );
}

#[test]
fn links_and_footnotes_are_kept() {
    let body = r#"<p><hyperlink r:id="site"><r><t>See</t></r></hyperlink><r><footnoteReference id="2"/></r></p>"#;
    let notes = word_part(
        "footnotes",
        &format!(r#"<footnote id="2">{}</footnote>"#, paragraph("", "Ibid.")),
    );
    let document = read("a.docx", docx(body).with("word/footnotes.xml", notes).zip());
    assert_eq!(
        document.markdown,
        "[See](https://example.com/)[^2]\n\n[^2]: Ibid.\n"
    );
    assert_eq!(document.links[0].text, "See");
}

#[test]
fn hidden_and_deleted_text_is_left_out_and_reported() {
    let body = "<p><ins><r><t>new</t></r></ins><del><r><delText>old</delText></r></del>\
                <r><rPr><vanish/></rPr><t>secret</t></r></p>";
    let document = read("a.docx", docx(body).zip());
    assert_eq!(document.markdown, "new\n");
    assert_warns(&document, "1 hidden text");
    assert_warns(&document, "1 tracked deletion");
}

#[test]
fn a_zip_bomb_is_refused_before_it_is_unpacked() {
    assert_refused("a.docx", docx(&" ".repeat(34 << 20)).zip(), "zip bomb");
}

#[test]
fn deep_nesting_is_refused_by_name() {
    assert_refused(
        "a.docx",
        docx(&("<sdt>".repeat(50_000) + &"</sdt>".repeat(50_000))).zip(),
        "nested more than",
    );
}

#[test]
fn entities_are_not_expanded() {
    let xml = r#"<!DOCTYPE d [<!ENTITY a "aaaa">]><document><body>&a;</body></document>"#;
    assert_refused(
        "a.docx",
        docx("").with("word/document.xml", xml).zip(),
        "DTD",
    );
}
