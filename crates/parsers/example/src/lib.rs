//! A parser of your own: SubRip subtitles as a table.

use cofferdam_parser_sdk::markdown::Table;
use cofferdam_parser_sdk::{Document, Failure, Request, decode, export_parser, unreadable};

export_parser!(parse);

/// Turns a `.srt` file into a table of times and lines.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let mut document = Document::new("srt");
    let text = decode(content, request, None, &mut document.warnings)?;

    let mut table = Table::default();
    table.set(0, 0, "Time")?;
    table.set(0, 1, "Text")?;
    for (row, cue) in (1..).zip(text.trim().split("\n\n")) {
        let (start, words) =
            split_cue(cue).ok_or_else(|| unreadable(format!("cue {row} has no time")))?;
        table.set(row, 0, start)?;
        table.set(row, 1, words)?;
    }
    document.markdown = table.finish()?;
    document.finish()
}

/// A cue is its number, a line such as `00:00:01,000 --> 00:00:03,000`, and its words.
fn split_cue(cue: &str) -> Option<(&str, &str)> {
    let (_number, rest) = cue.trim().split_once('\n')?;
    let (times, words) = rest.split_once('\n').unwrap_or((rest, ""));
    Some((times.split_once("-->")?.0, words))
}
