use crate::make::sheet::{cells, ods, xls, xlsx};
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
        sheet(&["2024-02-29 | 36:05:00 | 12.5% | a & b"])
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
