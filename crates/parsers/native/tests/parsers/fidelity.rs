//! Seeded numbers, signs and addresses, which every format must give back as they went in.

use fastrand::Rng;
use miniz_oxide::deflate::compress_to_vec_zlib;

use crate::make::office::{docx, paragraph, pptx, shape};
use crate::make::office97::{doc, ppt};
use crate::make::pdf::{Pdf, lines};
use crate::make::sheet::{cells, ods, xls, xlsx};
use crate::make::writing::{epub, mail, odt, rtf};
use crate::read;

const SEEDS: u64 = 150;

/// All are in Windows-1252, which a PDF's standard fonts have.
fn value(rng: &mut Rng) -> String {
    let mut number = || rng.u32(..10u32.pow(rng.clone().u32(1..6)));
    let (a, b) = (number(), number());
    match rng.u8(..14) {
        0 => format!("-{a}.{b}"),
        1 => format!("{a}-{b}"),
        2 => format!("{a}±{b}"),
        3 => format!("{a}µg"),
        4 => format!("+{a}%"),
        5 => format!("{a}*{b}*2"),
        6 => format!("({a},{b:03})"),
        7 => format!("<{a}°"),
        8 => format!("0{a}/{b}"),
        9 => format!("€{a}×{b}"),
        10 => format!("{a}e-{b}"),
        11 => format!("a_{a}-b@ex-ample.org"),
        12 => format!("https://example.org/get-it_{a}?b=1&c"),
        _ => format!("10.0.{}.{}:80", a % 256, b % 256),
    }
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// `text` in pieces, as an editor leaves it in runs.
fn runs(text: &str, rng: &mut Rng, run: impl Fn(&str) -> String) -> String {
    let cuts = text
        .char_indices()
        .map(|(at, _)| at)
        .filter(|at| *at == 0 || rng.u8(..5) == 0);
    let cuts = Vec::from_iter(cuts.chain([text.len()]));
    cuts.windows(2)
        .map(|pair| run(&text[pair[0]..pair[1]]))
        .collect()
}

fn escaped_bytes(text: &str, escape: fn(u8) -> String) -> String {
    encoding_rs::WINDOWS_1252
        .encode(text)
        .0
        .iter()
        .copied()
        .map(escape)
        .collect()
}

/// Its lines are broken after some of the hyphens, as a word processor breaks them.
fn pdf(text: &str, rng: &mut Rng) -> Vec<u8> {
    let mut broken = vec![String::new()];
    for piece in text.split_inclusive('-') {
        broken
            .last_mut()
            .unwrap()
            .push_str(&escaped_bytes(piece, |byte| format!("\\{byte:03o}")));
        let is_within_a_value = piece
            .strip_suffix('-')
            .is_some_and(|start| start.ends_with(char::is_alphanumeric));
        broken.extend((is_within_a_value && rng.bool()).then(String::new));
    }
    let content = lines(&Vec::from_iter(broken.iter().map(String::as_str)));
    let mut pdf = Pdf::new();
    let contents = pdf.stream(
        "/Filter/FlateDecode",
        compress_to_vec_zlib(content.as_bytes(), 1),
    );
    pdf.page(contents, "");
    pdf.finish()
}

fn documents(text: &str, rng: &mut Rng) -> Vec<(&'static str, Vec<u8>)> {
    let spans = runs(text, rng, |run| format!("<span>{}</span>", xml(run)));
    let office = runs(text, rng, |run| format!("<r><t>{}</t></r>", xml(run)));
    let open = runs(text, rng, |run| {
        format!("<text:span>{}</text:span>", xml(run))
    });
    let groups = runs(text, rng, |run| {
        format!(
            "{{{}}}",
            escaped_bytes(run, |byte| format!("\\'{byte:02x}"))
        )
    });
    let quoted = runs(text, rng, |run| {
        escaped_bytes(run, |byte| format!("={byte:02X}")) + "=\n"
    });
    let encoded = "Content-Type: text/plain; charset=windows-1252\nContent-Transfer-Encoding: quoted-printable";
    let in_cell = format!("<tbl><tr><tc>{}</tc></tr></tbl>", paragraph("", &xml(text)));
    vec![
        ("txt", text.into()),
        ("json", serde_json::to_vec(&[text]).unwrap()),
        ("csv", format!("name,value\na,\"{text}\"\n").into()),
        ("tsv", format!("name\tvalue\na\t{text}\n").into()),
        ("html", format!("<p>{spans}").into()),
        ("epub", epub("", &[&format!("<p>{spans}</p>")]).zip()),
        ("eml", mail(&format!("{encoded}\n\n{quoted}")).into()),
        ("pdf", pdf(text, rng)),
        ("docx", docx(&format!("<p>{office}</p>")).zip()),
        ("docx", docx(&in_cell).zip()),
        (
            "pptx",
            pptx(&[&shape("body", &format!("<p>{office}</p>"))]).zip(),
        ),
        (
            "xlsx",
            xlsx("", &[("S", &cells(&[("A1", 0, &xml(text))]))]).zip(),
        ),
        (
            "ods",
            ods(&format!(
                "<table-row><table-cell><p>{spans}</p></table-cell></table-row>"
            ))
            .zip(),
        ),
        ("odt", odt(&format!("<text:p>{open}</text:p>")).zip()),
        ("rtf", rtf(&groups).into()),
        ("doc", doc(text)),
        ("ppt", ppt(text)),
    ]
}

#[test]
fn values_in_text_come_out_as_they_went_in() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut text = format!("is {} or {}", value(rng), value(rng));
        if text.chars().count() > crate::make::office97::BLANK_LENGTH {
            text = format!("is {}", value(rng));
        }
        for (format, content) in documents(&text, rng) {
            // No value has a backslash, so each is Markdown's escape.
            let shown = read(&format!("a.{format}"), content)
                .markdown
                .replace('\\', "");
            assert!(
                shown.contains(&text),
                "{format}, seed {seed}: {text:?} became {shown:?}"
            );
        }
    }
}

#[test]
fn numbers_in_cells_come_out_as_they_went_in() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (whole, fraction) = (rng.i64(-999_999_999..999_999_999), rng.u32(..9999));
        let number = format!("{whole}.{fraction}{}", rng.u8(1..10));
        let open =
            format!(r#"<table-row><table-cell value-type="float" value="{number}"/></table-row>"#);
        for (name, content) in [
            (
                "a.xlsx",
                xlsx("", &[("S", &cells(&[("A1", 0, &number)]))]).zip(),
            ),
            ("a.xls", xls(false, &[(0, 0, 0, number.parse().unwrap())])),
            ("a.ods", ods(&open).zip()),
        ] {
            let shown = read(name, content).markdown;
            assert!(
                shown.contains(&format!("| {number} |")),
                "{name}: {number} became {shown:?}"
            );
        }
    }
}
