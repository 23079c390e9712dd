use crate::make::writing::epub;
use crate::{assert_refused, read, read_with, request};

#[test]
fn chapters_are_pages_in_the_order_of_the_spine() {
    let book = epub("", &["<h1>One</h1>", "<p><a id='x'/>Two</p>"]).zip();
    let document = read("a.epub", &book);
    assert_eq!(
        document.markdown,
        "<!-- page 1 -->\n\n# One\n\n<!-- page 2 -->\n\nTwo\n"
    );
    assert_eq!(
        (document.title.as_deref(), document.pages),
        (Some("Tides"), Some(2))
    );
    let second = read_with(&request("a.epub", &[("pages", "2")]), &book);
    assert_eq!(second.markdown, "<!-- page 2 -->\n\nTwo\n");
}

#[test]
fn a_protected_book_is_refused() {
    assert_refused(
        "a.epub",
        epub("", &["a"]).with("META-INF/rights.xml", "<a/>").zip(),
        "encrypted",
    );
}
