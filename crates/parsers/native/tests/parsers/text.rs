use cofferdam_parser_sdk::Request;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{assert_refused, assert_refused_with, assert_warns, read, read_with, request};

#[test]
fn every_usual_encoding_gives_the_same_text() {
    let text = "Größe: 5 €\r\nfin\r\n";
    let marked = format!("\u{FEFF}{text}");
    for content in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        encoding_rs::WINDOWS_1252.encode(text).0.into(),
    ] {
        assert_eq!(read("a.txt", content).markdown, "Größe: 5 €\nfin\n");
    }
}

#[test]
fn a_guessed_encoding_is_reported_and_can_be_overridden() {
    assert_warns(&read("a.txt", b"caf\x8E"), "guessed the encoding");
    assert_eq!(
        read_with(&request("a.txt", &[("encoding", "macintosh")]), b"caf\x8E").markdown,
        "café\n"
    );
}

#[test]
fn short_polish_and_czech_files_are_guessed_rightly() {
    for text in [
        "Michał mieszka w Łodzi, a Paweł w Gdańsku\n",
        "Příliš žluťoučký kůň\n",
    ] {
        assert_eq!(
            read("a.txt", encoding_rs::WINDOWS_1250.encode(text).0).markdown,
            text
        );
    }
}

#[test]
fn utf_16_with_no_mark_needs_the_option() {
    let content = Vec::from_iter("Größe\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert_refused("a.txt", &content, "give the encoding option");
    assert_eq!(
        read_with(&request("a.txt", &[("encoding", "utf-16le")]), content).markdown,
        "Größe\n"
    );
}

#[test]
fn a_form_feed_parts_words() {
    assert_eq!(
        read("a.txt", "page 1\u{C}2 more").markdown,
        "page 1\n2 more\n"
    );
}

#[test]
fn a_short_source_file_is_no_table() {
    for (name, text) in [
        ("Makefile", "CC\t= gcc\nLD\t= ld\nAR\t= ar\n"),
        ("a.py", "f(a,b)\ng(c,d)\nh(e,f)\n"),
    ] {
        assert_eq!(read(name, text).markdown, text);
    }
}

#[test]
fn joiners_that_a_script_needs_stay() {
    let text = "👩\u{200D}🚀 می\u{200C}روم\n";
    assert_eq!(read("a.txt", text).markdown, text);
}

#[test]
fn prose_with_commas_is_no_table() {
    let text = "Well, it rose\nThen, it fell\nSo, we left\n";
    assert_eq!(read("a.txt", text).markdown, text);
}

#[test]
fn json_keeps_its_digits_and_its_order() {
    let document = read("data", r#"{"z":12345678901234567890.10,"a":["\u00e9",{}]}"#);
    assert_eq!(document.format, "json");
    let expected = "```json\n{\n  \"z\": 12345678901234567890.10,\n  \"a\": [\n    \"é\",\n    {}\n  ]\n}\n```\n";
    assert_eq!(document.markdown, expected);
}

#[test]
fn broken_json_is_shown_as_text_unless_json_was_demanded() {
    assert_warns(&read("a.json", "{\"a\": [1,"), "truncated");
    assert_refused_with(
        &Request {
            format: Some("json".into()),
            ..Request::default()
        },
        "{a}",
        "not valid JSON",
    );
}

#[test]
fn deep_json_is_refused_by_name() {
    assert_refused(
        "a.json",
        "[".repeat(100_000) + &"]".repeat(100_000),
        "nested more than",
    );
}

#[test]
fn any_json_value_survives_its_new_layout() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let value = json!([random_value(&mut rng, 4)]);
        let markdown = read("a.json", value.to_string()).markdown;
        let inside = markdown
            .trim()
            .trim_matches('`')
            .strip_prefix("json")
            .unwrap();
        assert_eq!(serde_json::from_str::<Value>(inside).unwrap(), value);
    }
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    let string = |rng: &mut Rng| -> String {
        (0..rng.usize(..6))
            .filter_map(|_| rng.choice("a\"\\{}[],: \né`".chars().collect::<Vec<_>>()))
            .collect()
    };
    match rng.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => rng.i64(..).into(),
        1 => rng.bool().into(),
        2 => string(rng).into(),
        3 => (0..rng.usize(..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(..4))
            .map(|_| (string(rng), random_value(rng, depth - 1)))
            .collect(),
    }
}
