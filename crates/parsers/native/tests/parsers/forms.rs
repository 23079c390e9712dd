//! What a form has been filled with stands beside its labels.

use crate::make::office::docx;
use crate::make::pdf::{annotated, text_at};
use crate::make::writing::{odt, rtf};
use crate::{assert_warns, read, text_of};

fn widget(x: i32, y: i32, width: i32, entries: &str) -> String {
    format!(
        "<</Subtype/Widget/Rect[{x} {} {} {}]{entries}>>",
        y - 2,
        x + width,
        y + 10
    )
}

#[test]
fn in_a_pdf_whatever_the_order_of_drawing() {
    let labels = text_at(65, 600, 10, "Smoker")
        + &text_at(50, 700, 10, "Name:")
        + &text_at(65, 550, 10, "Diabetic");
    let fields = widget(50, 550, 10, "/FT/Btn/V/Off")
        + &widget(50, 600, 10, "/FT/Btn/V/Yes/AS/Yes")
        + &widget(85, 700, 90, "/FT/Tx/V(Morgan)");
    assert_eq!(
        text_of("a.pdf", annotated(&labels, &fields)),
        "Name: Morgan\n\n[x] Smoker\n\n[ ] Diabetic"
    );
}

#[test]
fn a_field_with_no_label_has_its_name_and_a_password_is_not_shown() {
    let fields = widget(50, 700, 90, "/FT/Ch/T(Land)/V(fr)/Opt[[(fr)(France)]]")
        + &widget(50, 600, 90, "/FT/Tx/Ff 8192/T(PIN)/V(1234)");
    assert_eq!(text_of("a.pdf", annotated("", &fields)), "Land: France");
}

#[test]
fn in_word() {
    let field = |data: &str| {
        format!(
            r#"<r><fldChar fldCharType="begin"><ffData>{data}</ffData></fldChar></r><r><fldChar fldCharType="end"/></r>"#
        )
    };
    let body = [
        (
            "Smoker ",
            r#"<checkBox><default val="0"/><checked/></checkBox>"#,
        ),
        (
            "Diabetic ",
            r#"<checkBox><default val="1"/><checked val="0"/></checkBox>"#,
        ),
        (
            "Land ",
            r#"<ddList><result val="1"/><listEntry val="Peru"/><listEntry val="Chile"/></ddList>"#,
        ),
    ]
    .map(|(label, data)| format!("<p><r><t>{label}</t></r>{}</p>", field(data)));
    assert_eq!(
        text_of("a.docx", docx(&body.concat()).zip()),
        "Smoker [x]\n\nDiabetic [ ]\n\nLand Chile"
    );
}

#[test]
fn on_a_web_page() {
    let form = "<p>Amount <input value=250> <select><option>EUR<option selected>USD</select>\
                <p><input type=checkbox checked>Agreed<p><input type=password value=secret><input type=hidden value=token>Sent";
    assert_eq!(
        text_of("a.html", form),
        "Amount 250 [x] USD [ ] EUR\n\n[x] Agreed\n\nSent"
    );
}

#[test]
fn in_open_document_text() {
    let field = |params| {
        format!(
            r#"<fieldmark type="vnd.oasis.opendocument.field.FORMCHECKBOX">{params}</fieldmark>"#
        )
    };
    let ticked = field(r#"<param name="Checkbox_Checked" value="true"/>"#);
    let body = format!("<text:p>Yes{ticked}No{}</text:p>", field(""));
    assert_eq!(text_of("a.odt", odt(&body).zip()), "Yes [x] No [ ]");
}

#[test]
fn in_rtf_a_box_with_no_state_is_not_taken_for_empty() {
    let with = |state| {
        rtf(&format!(
            r"Smoker{{\field{{\*\fldinst FORMCHECKBOX {{\*\formfield{{{state}}}}}}}{{\fldrslt}}}}"
        ))
    };
    assert_eq!(text_of("a.rtf", with(r"\ffres25\ffdefres1")), "Smoker [x]");
    assert_eq!(text_of("a.rtf", with(r"\ffres0\ffdefres1")), "Smoker [ ]");
    assert_eq!(text_of("a.rtf", with("")), "Smoker");
    assert_warns(&read("a.rtf", with("")), "left out 1 form field");
}

#[test]
fn a_prompt_is_not_taken_for_an_answer() {
    let control = |state| {
        docx(&format!(
            "<p><sdt><sdtPr>{state}</sdtPr><sdtContent><r><t>0.00</t></r></sdtContent></sdt></p>"
        ))
        .zip()
    };
    assert_eq!(
        text_of("a.docx", control("<showingPlcHdr/>")),
        "0.00 (not filled in)"
    );
    assert_eq!(text_of("a.docx", control("")), "0.00");
}
