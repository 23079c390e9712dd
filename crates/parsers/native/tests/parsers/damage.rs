//! Seeded damage to a sample of every format. A panic would be a trap with no message.

use std::panic::catch_unwind;

use cofferdam_parser_native::parse;
use cofferdam_parser_sdk::{Failure, remove_invisible};
use fastrand::Rng;
use image::ImageFormat;

use crate::make::office::{docx, paragraph, pptx, shape};
use crate::make::office97::{doc, ppt};
use crate::make::pdf::{Pdf, line};
use crate::make::picture::{encode, gradient};
use crate::make::sheet::{cells, ods, xls, xls_records, xlsx};
use crate::make::writing::{epub, mail, odt, rtf};
use crate::make::{Parts, compound_file};
use crate::request;

const XLS_CELLS: &[(u16, u16, u16, f64)] = &[(0, 0, 1, 45_000.0), (1, 1, 3, 0.5)];

fn packages() -> [(&'static str, Parts); 6] {
    let item = paragraph(r#"<numPr><ilvl val="1"/><numId val="1"/></numPr>"#, "item");
    let grid = cells(&[("A1", 0, "a"), ("B1", 1, "45000"), ("B2", 0, "=A1")])
        + r#"<mergeCells><mergeCell ref="A1:A2"/></mergeCells>"#;
    let row = r#"<table-row><table-cell number-rows-spanned="2" time-value="PT1H"><p>a</p></table-cell></table-row>"#;
    [
        (
            "docx",
            docx(&format!(
                r#"<tbl><tr><tc><tcPr><gridSpan val="2"/></tcPr>{item}</tc></tr></tbl>"#
            )),
        ),
        (
            "pptx",
            pptx(&[&shape(
                "body",
                r#"<p><pPr lvl="1"><buAutoNum/></pPr><r><t>a</t></r></p>"#,
            )]),
        ),
        ("xlsx", xlsx("", &[("S", &grid)])),
        ("ods", ods(row)),
        (
            "odt",
            odt(
                r#"<text:list><text:list-item><text:p>a<text:span text:style-name="up">2</text:span></text:p></text:list-item></text:list>"#,
            ),
        ),
        ("epub", epub("b{color:red}", &["<p>a<b/></p>"])),
    ]
}

/// A small, sound file of each format that can be told from its content.
pub fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let html = "<html><style>.a>b{color:red}</style><ol start=2><li><a href=b>é</a></ol>\
                <table><tr><th colspan=2>a<tr><td rowspan=2>1<td style='left:1px'>2</table>";
    let picture = |format| encode(&gradient(9, 9), format);
    let mut samples = vec![
        ("html", html.into()),
        ("csv", "a,b\n\"1\"\"\",é\n3,4\n".into()),
        ("json", r#"{"a": [1.5e3, "\u00e9", null]}"#.into()),
        (
            "pdf",
            Pdf::new().with_pages(&[
                &line("one"),
                "q 2 0 0 2 0 0 cm BT /F 9 Tf [(a) -9 (b)] TJ ET Q",
            ]),
        ),
        ("eml", mail("Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Transfer-Encoding: base64\n\nYWJj\n--b--").into()),
        ("rtf", rtf(r"a{\super\u233?}{\f1 m}\par\trowd\cellx9\intbl\'e9\cell\row").into()),
        ("doc", doc("a")),
        ("ppt", ppt("a")),
        ("xls", xls(false, XLS_CELLS)),
        ("png", picture(ImageFormat::Png)),
        ("jpeg", picture(ImageFormat::Jpeg)),
        ("gif", picture(ImageFormat::Gif)),
        ("webp", picture(ImageFormat::WebP)),
    ];
    samples.extend(packages().map(|(format, parts)| (format, parts.zip())));
    samples
}

fn damaged(content: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut content = content.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..content.len());
        let span = at..content.len().min(at + rng.usize(1..20));
        match rng.u8(..5) {
            0 if span.len() < content.len() => drop(content.drain(span)),
            1 => drop(content.splice(at..at, content[span].to_vec())),
            2 => drop(content.splice(at..at, *b"4294967295")),
            3 => content[at] = rng.choice([0, 1, 0x7F, 0xFF]).unwrap(),
            _ => content[at] = rng.u8(..),
        }
    }
    content
}

/// Parses what `make` gives for each seed. `ROUNDS=100000` in the environment searches longer.
fn survives(format: &str, make: impl Fn(&mut Rng) -> Vec<u8>) {
    let rounds = std::env::var("ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let request = request(&format!("a.{format}"), &[]);
    for seed in 0..rounds {
        let content = make(&mut Rng::with_seed(seed));
        match catch_unwind(|| parse(&content, &request)) {
            Ok(Ok(mut document)) => assert_eq!(remove_invisible(&mut document.markdown), 0),
            Ok(Err(Failure::Unreadable(reason))) => {
                assert!(!reason.is_empty() && !reason.contains('\n'))
            }
            Ok(Err(redirect)) => panic!("{format}, seed {seed}: a second redirect: {redirect}"),
            Err(_) => panic!("{format}, seed {seed}: the parser panicked"),
        }
    }
}

#[test]
fn a_damaged_file_gives_a_document_or_a_reason() {
    for (format, content) in samples() {
        survives(format, |rng| damaged(&content, rng));
    }
}

/// A container's own checks stop most damage before the reader inside it sees any.
#[test]
fn damage_inside_a_sound_container_gives_a_document_or_a_reason() {
    for (format, parts) in packages() {
        survives(format, |rng| {
            let mut parts = parts.clone();
            let (_, text) = rng.choice(&mut parts.0).unwrap();
            *text = String::from_utf8_lossy(&damaged(text.as_bytes(), rng)).into_owned();
            parts.zip()
        });
    }
    survives("xls", |rng| {
        compound_file("Workbook", &damaged(&xls_records(false, XLS_CELLS), rng))
    });
}

#[test]
fn half_of_a_binary_file_never_passes_for_all_of_it() {
    for (format, content) in samples()
        .into_iter()
        .filter(|(format, _)| !["html", "csv", "eml"].contains(format))
    {
        let said = match parse(
            &content[..content.len() / 2],
            &request(&format!("a.{format}"), &[]),
        ) {
            Ok(document) => document.warnings.concat(),
            Err(failure) => failure.to_string(),
        };
        assert!(said.contains("truncated"), "{format}: {said:?}");
    }
}
