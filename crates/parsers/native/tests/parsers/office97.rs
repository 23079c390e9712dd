use crate::make::office97::{doc, ppt};
use crate::{assert_warns, read, read_with, request, table};

#[test]
fn a_word_document_has_scripts_links_and_tables() {
    let table = table(&["Port | Height", "Brest | -7.1"]);
    assert_eq!(
        read("a.doc", doc("End")).markdown,
        format!(
            "The limit is 10^-6 mol, as [the guide](https://example.org/a-b) says.\n\n{table}\nEnd\n"
        )
    );
}

#[test]
fn a_box_that_cannot_be_read_is_reported() {
    assert_eq!(read("a.doc", doc("")).warnings, [""; 0]);
    assert_warns(
        &read("a.doc", doc("\u{13} FORMCHECKBOX \u{15}")),
        "the form's boxes",
    );
}

#[test]
fn slides_are_pages_and_can_be_chosen() {
    let first = read_with(&request("a.ppt", &[("pages", "1")]), ppt("End"));
    assert_eq!(first.markdown, "<!-- page 1 -->\n\nRevenue $10^1\n");
    assert_eq!(first.pages, Some(2));
}
