use crate::make::office::{pptx, shape, slide};
use crate::{read, read_with, request, table};

fn words(text: &str) -> String {
    format!("<p><r><t>{text}</t></r></p>")
}

#[test]
fn slides_come_in_the_order_of_the_show_with_their_titles_first() {
    let first = shape("body", &words("point")) + &shape("title", &words("One"));
    let file = pptx(&[&first, &shape("title", &words("Two"))]).zip();
    let document = read("a.pptx", &file);
    assert_eq!(
        document.markdown,
        "<!-- page 1 -->\n\n## One\n\n- point\n\n<!-- page 2 -->\n\n## Two\n"
    );
    assert_eq!(document.pages, Some(2));
    assert_eq!(
        read_with(&request("a.pptx", &[("pages", "2")]), file).markdown,
        "<!-- page 2 -->\n\n## Two\n"
    );
}

#[test]
fn tables_and_speakers_notes_are_kept() {
    let row = |cells: [&str; 2]| {
        cells
            .map(|text| format!("<tc><txBody>{}</txBody></tc>", words(text)))
            .concat()
    };
    let (head, body) = (row(["a", "b"]), row(["1", "2"]));
    let parts = pptx(&[&format!(
        "<graphicFrame><tbl><tr>{head}</tr><tr>{body}</tr></tbl></graphicFrame>"
    )])
    .relating("ppt/slide1.xml", &[("n", "notesSlide", "notes.xml")])
    .with("ppt/notes.xml", slide(&shape("body", &words("Smile."))));
    let expected = format!(
        "<!-- page 1 -->\n\n{}\n### Notes\n\nSmile.\n",
        table(&["a | b", "1 | 2"])
    );
    assert_eq!(read("a.pptx", parts.zip()).markdown, expected);
}

#[test]
fn comments_follow_their_slide() {
    let parts = pptx(&[&shape("title", "<p><r><t>Tides</t></r></p>")])
        .relating("ppt/slide1.xml", &[("c", "comments", "comments.xml")])
        .with(
            "ppt/comments.xml",
            "<cmLst><cm><text>It is 12.</text></cm></cmLst>",
        );
    assert!(
        read("a.pptx", parts.zip())
            .markdown
            .ends_with("### Comments\n\n- It is 12.\n")
    );
}
