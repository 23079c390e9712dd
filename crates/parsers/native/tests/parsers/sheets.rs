use crate::make::sheet::{cells, ods, xls, xls_records, xlsx};
use crate::make::{R, compound_file};
use crate::{assert_refused, assert_refused_with, assert_warns, read, read_with, request, table};

fn sheet(rows: &[&str]) -> String {
    format!("## S\n\n{}", table(rows))
}

fn one_sheet(content: &str) -> Vec<u8> {
    xlsx("", &[("S", content)]).zip()
}

#[test]
fn dates_are_dates_in_both_date_systems() {
    let expected = sheet(&["2024-02-29 | 2024-02-29 18:00:00"]);
    for (is_1904, day) in [(false, 45_351.0), (true, 43_889.0)] {
        let content = cells(&[
            ("A1", 1, &day.to_string()),
            ("B1", 2, &(day + 0.75).to_string()),
        ]);
        let modern = xlsx(
            &format!(r#"date1904="{}""#, u8::from(is_1904)),
            &[("S", &content)],
        );
        assert_eq!(read("a.xlsx", modern.zip()).markdown, expected);
        assert_eq!(
            read(
                "a.xls",
                xls(is_1904, &[(0, 0, 1, day), (0, 1, 2, day + 0.75)])
            )
            .markdown,
            expected
        );
    }
}

#[test]
fn numbers_keep_the_meaning_that_their_format_gives_them() {
    let expected = sheet(&["0.3 | 12.5% | 01234"]);
    let content = cells(&[
        ("A1", 0, "0.30000000000000004"),
        ("B1", 3, "0.125"),
        ("C1", 4, "1234"),
    ]);
    assert_eq!(read("a.xlsx", one_sheet(&content)).markdown, expected);
    let old = xls(
        false,
        &[(0, 0, 0, 0.1 + 0.2), (0, 1, 3, 0.125), (0, 2, 4, 1234.0)],
    );
    assert_eq!(read("a.xls", old).markdown, expected);
}

#[test]
fn errors_and_formulas_without_a_result_do_not_pass_for_empty_cells() {
    let document = read(
        "a.xlsx",
        one_sheet(&cells(&[("A1", 0, "#DIV/0!"), ("B1", 0, "=A1+1")])),
    );
    assert_eq!(document.markdown, sheet(&["#DIV/0! | =A1+1"]));
    assert_warns(&document, "1 formula");
}

#[test]
fn the_errors_of_newer_versions_of_excel_are_read() {
    let content = cells(&[("A1", 0, "#SPILL!"), ("B1", 0, "#CALC!"), ("C1", 0, "1")]);
    assert_eq!(
        read("a.xlsx", one_sheet(&content)).markdown,
        sheet(&["#SPILL! | #CALC! | 1"])
    );
}

#[test]
fn a_merged_cell_is_repeated_in_each_of_its_rows() {
    let content = cells(&[("A1", 0, "north"), ("B1", 0, "1"), ("B2", 0, "2")])
        + r#"<mergeCells><mergeCell ref="A1:A2"/></mergeCells>"#;
    assert_eq!(
        read("a.xlsx", one_sheet(&content)).markdown,
        sheet(&["north | 1", "north | 2"])
    );
}

#[test]
fn every_sheet_is_read_unless_one_is_chosen() {
    let file = xlsx(
        "",
        &[("Empty", "<sheetData/>"), ("S", &cells(&[("A1", 0, "a")]))],
    )
    .zip();
    assert_eq!(
        read("a.xlsx", &file).markdown,
        format!("## Empty\n\n(no cells)\n\n{}", sheet(&["a"]))
    );
    assert_eq!(
        read_with(&request("a.xlsx", &[("sheet", "S")]), &file).markdown,
        sheet(&["a"])
    );
    assert_eq!(
        read_with(&request("a.xlsx", &[("pages", "2")]), &file).markdown,
        sheet(&["a"])
    );
    assert_refused_with(&request("a.xlsx", &[("pages", "3")]), &file, "has 2 pages");
    assert_refused_with(
        &request("a.xlsx", &[("sheet", "T")]),
        &file,
        r#"["Empty", "S"]"#,
    );
}

#[test]
fn a_cell_in_the_far_corner_costs_nothing() {
    let expected = sheet(&["1 | ", " | 2"]).replace("|  |", "| |");
    assert_eq!(
        read(
            "a.xlsx",
            one_sheet(&cells(&[("A1", 0, "1"), ("XFD1048576", 0, "2")]))
        )
        .markdown,
        expected
    );
    let rows = r#"<table-row><table-cell value="1"/></table-row><table-row number-rows-repeated="1048574"/>
        <table-row><table-cell number-columns-repeated="16383"/><table-cell value="2"/></table-row>"#;
    assert_eq!(read("a.ods", ods(rows).zip()).markdown, expected);
}

#[test]
fn an_open_document_cell_is_read_by_its_value_and_not_its_locale() {
    let rows = r#"<table-row>
        <table-cell date-value="2024-02-29T00:00:00"><p>29.02.24</p></table-cell>
        <table-cell time-value="PT36H05M00S"/>
        <table-cell value-type="percentage" value="0.125"><p>12,5 %</p></table-cell>
        <table-cell><annotation><p>note</p></annotation><p>a &amp; b</p></table-cell></table-row>"#;
    assert_eq!(
        read("a.ods", ods(rows).zip()).markdown,
        sheet(&["2024-02-29 | 36:05:00 | 12.5% | a & b[^comment-1]"]) + "\n[^comment-1]: note\n"
    );
}

#[test]
fn a_cell_repeated_over_the_whole_sheet_is_refused() {
    let rows = r#"<table-row number-rows-repeated="1048576">
        <table-cell number-columns-repeated="16384" value="1"/></table-row>"#;
    assert_refused("a.ods", ods(rows).zip(), "more than 64 MiB");
}

#[test]
fn an_encrypted_open_document_says_so() {
    assert_refused(
        "a.ods",
        ods("")
            .with("META-INF/manifest.xml", "<encryption-data/>")
            .zip(),
        "encrypted",
    );
}

#[test]
fn a_format_that_adds_meaning_is_applied_and_one_that_rounds_is_not() {
    for (code, value, shown) in [
        (r"00000\-0000", "21341234", "02134-1234"),
        ("&quot;INV-&quot;0000", "42", "INV-0042"),
        ("0.0 &quot;kg&quot;", "5", "5.0 kg"),
        ("0 &quot;days&quot;", "7", "7 days"),
        (r"0#\ ##\ ##", "61234", "06 12 34"),
        ("0.0", "0.125", "0.125"),
    ] {
        let mut parts = xlsx("", &[("S", &cells(&[("A1", 4, value)]))]);
        parts
            .0
            .iter_mut()
            .for_each(|(_, xml)| *xml = xml.replace("\"00000\"", &format!("\"{code}\"")));
        assert_eq!(read("a.xlsx", parts.zip()).markdown, sheet(&[shown]));
    }
}

#[test]
fn comments_text_boxes_and_links_are_kept() {
    let links =
        format!(r#"<hyperlinks xmlns:r="{R}"><hyperlink ref="B1" r:id="site"/></hyperlinks>"#);
    let content = cells(&[("A1", 0, "12"), ("B1", 0, "See")]) + &links;
    let related = [
        ("c", "comments", "comments.xml"),
        ("d", "drawing", "drawing.xml"),
        ("site", "hyperlink", "https://example.com/"),
    ];
    let comments = r#"<comments><commentList><comment ref="A1"><text><t>Estimated</t></text></comment></commentList></comments>"#;
    let parts = xlsx("", &[("S", &content)])
        .relating("xl/worksheets/S.xml", &related)
        .with("xl/worksheets/comments.xml", comments)
        .with(
            "xl/worksheets/drawing.xml",
            "<wsDr><txBody><p><r><t>Draft</t></r></p></txBody><pic/></wsDr>",
        );
    let document = read("a.xlsx", parts.zip());
    assert_eq!(
        document.markdown,
        sheet(&["12[^comment-1] | [See](https://example.com/)"])
            + "\nText box: Draft\n\n[^comment-1]: Estimated\n"
    );
    assert_warns(&document, "1 picture");
}

#[test]
fn a_workbook_may_keep_its_parts_in_any_folder() {
    let mut parts = xlsx("", &[("S", &cells(&[("A1", 0, "12")]))]);
    for (path, xml) in &mut parts.0 {
        (*path, *xml) = (
            path.replace("xl/", "book/"),
            xml.replace("\"xl/", "\"book/"),
        );
    }
    assert_eq!(read("a.xlsx", parts.zip()).markdown, sheet(&["12"]));
}

#[test]
fn a_number_of_excel_95_has_its_own_files_format() {
    // Its formats have a one-byte length and no flags. Misread, a "d" in one would make a date.
    let mut records = xls_records(false, &[(0, 0, 0, 3.0), (0, 1, 4, 3.0)]);
    let mut replace = |old: &[u8], new: &[u8]| {
        let at = records
            .windows(old.len())
            .position(|each| each == old)
            .unwrap();
        records[at..at + new.len()].copy_from_slice(new);
    };
    replace(b"\x09\x08\x10\0\0\x06", b"\x09\x08\x10\0\0\x05");
    replace(b"\x05\0\x0000000", b"\x070\" day\"");
    replace(b"\x01\0S", b"\x01S\0");
    assert_eq!(
        read("a.xls", compound_file("Book", &records)).markdown,
        sheet(&["3 | 3 day"])
    );
}
