//! The parsers' behaviour, tested natively on documents that the tests make themselves.

mod damage;
mod delimited;
mod docx;
mod epub;
mod equations;
mod example;
mod fidelity;
mod forms;
mod hiding;
mod html;
mod identify;
mod mail;
mod make;
mod office97;
mod pdf;
mod pdf_tables;
mod pictures;
mod pptx;
mod scripts;
mod sheets;
mod text;
mod writer;

use cofferdam_parser_native::parse;
use cofferdam_parser_sdk::{Document, Failure, Request};

/// A file's name and the options to read it with.
fn request(name: &str, options: &[(&str, &str)]) -> Request {
    let options = options
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect();
    Request {
        name: Some(name.to_owned()),
        options,
        ..Request::default()
    }
}

#[track_caller]
fn read(name: &str, content: impl AsRef<[u8]>) -> Document {
    read_with(&request(name, &[]), content)
}

#[track_caller]
fn read_with(request: &Request, content: impl AsRef<[u8]>) -> Document {
    parse(content.as_ref(), request).unwrap()
}

/// Without the marker of a first page, or the last line's end.
#[track_caller]
fn text_of(name: &str, content: impl AsRef<[u8]>) -> String {
    let markdown = read(name, content).markdown;
    markdown
        .trim_start_matches("<!-- page 1 -->")
        .trim()
        .to_owned()
}

#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    assert_refused_with(&request(name, &[]), content, cause);
}

#[track_caller]
fn assert_refused_with(request: &Request, content: impl AsRef<[u8]>, cause: &str) {
    match parse(content.as_ref(), request) {
        Err(Failure::Unreadable(reason)) => {
            assert!(reason.contains(cause), "{reason:?} lacks {cause:?}")
        }
        other => panic!("expected a refusal with {cause:?}, got {other:?}"),
    }
}

#[track_caller]
fn assert_warns(document: &Document, words: &str) {
    let warnings = &document.warnings;
    assert!(
        warnings.iter().any(|warning| warning.contains(words)),
        "{warnings:?} lack {words:?}"
    );
}

/// The Markdown of a table whose rows are given as `a | b`.
fn table(rows: &[&str]) -> String {
    let mut lines: Vec<_> = rows
        .iter()
        .map(|row| format!("| {row} |\n").replace("|  |", "| |"))
        .collect();
    lines.insert(
        1,
        format!("|{}\n", " --- |".repeat(rows[0].split(" | ").count())),
    );
    lines.concat()
}
