use crate::make::office::{docx, pptx, shape};
use crate::text_of;

const MATH: &str = "http://schemas.openxmlformats.org/officeDocument/2006/math";

fn run(text: &str) -> String {
    format!("<r><t>{text}</t></r>")
}

fn in_word(math: &str) -> String {
    text_of(
        "a.docx",
        docx(&format!(r#"<p><oMath xmlns="{MATH}">{math}</oMath></p>"#)).zip(),
    )
}

#[test]
fn an_office_equation_keeps_its_structure() {
    let (n, two) = (run("n"), run("2"));
    for (math, latex) in [
        (
            format!("{n}<d><e>{}</e></d>", run("n-1")),
            r"$n\left(n-1\right)$",
        ),
        (
            format!("<f><num>{n}</num><den>{two}</den></f>"),
            r"$\frac{n}{2}$",
        ),
        (
            format!("<sSup><e>{two}</e><sup>{two}</sup></sSup>"),
            "$2^{2}$",
        ),
        (
            format!("<rad><deg>{n}</deg><e>{two}</e></rad>"),
            r"$\sqrt[n]{2}$",
        ),
        (
            format!("<m><mr><e>{n}</e><e>{two}</e></mr></m>"),
            r"$\begin{matrix}n & 2\end{matrix}$",
        ),
    ] {
        assert_eq!(in_word(&math), latex);
    }
}

#[test]
fn a_slide_has_equations_too() {
    let math = format!(
        r#"<p><m><oMath xmlns="{MATH}"><f><num>{}</num><den>{}</den></f></oMath></m></p>"#,
        run("1"),
        run("2")
    );
    assert!(text_of("a.pptx", pptx(&[&shape("body", &math)]).zip()).ends_with(r"$\frac{1}{2}$"));
}

#[test]
fn mathml_keeps_its_structure() {
    for (math, latex) in [
        ("<mfrac><mn>1</mn><mn>2</mn></mfrac>", r"$\frac{1}{2}$"),
        (
            "<msubsup><mi>x</mi><mn>1</mn><mn>2</mn></msubsup>",
            "$x_{1}^{2}$",
        ),
        ("<msqrt><mn>2</mn></msqrt>", r"$\sqrt{2}$"),
    ] {
        assert_eq!(text_of("a.html", format!("<p><math>{math}</math>")), latex);
    }
}
