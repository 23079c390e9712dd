//! Plain text, Markdown, CSV, TSV and JSON, as people save them.

mod delimited;
mod fields;
mod json;
mod separator;

use cofferdam_parser_sdk::markdown::fenced;
use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, decode, export_parser, identify, mislabelled, unreadable,
};

export_parser!(parse);

const READS: &[Format] = &[
    Format::Text,
    Format::Markdown,
    Format::Csv,
    Format::Tsv,
    Format::Json,
];

/// Turns a text file into Markdown.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(content, request, READS)?;
    let mut document = Document::new(format.name());
    document.warnings.extend(mislabelled(request));
    let text = decode(content, request, None, &mut document.warnings)?;
    if text.trim().is_empty() {
        return Err(unreadable("the file is empty but for white space"));
    }
    Failure::check_size(text.len())?;

    let is_data = matches!(format, Format::Csv | Format::Tsv | Format::Json);
    let text = if is_data {
        unfenced(&text).unwrap_or(&text)
    } else {
        &text
    };

    let may_guess = request.format.is_none() && format != Format::Markdown;
    if format == Format::Json || (may_guess && text.trim_start().starts_with(['{', '['])) {
        match json::validate(text) {
            Ok(()) => {
                document.format = Format::Json.name().to_owned();
                document.markdown = fenced("json", &json::indent(text)?);
                return document.finish();
            }
            Err(problem) if request.format.is_some() => return Err(unreadable(problem)),
            Err(problem) if format == Format::Json => {
                document.format = Format::Text.name().to_owned();
                document
                    .warnings
                    .push(format!("{problem}; it is shown as plain text"));
            }
            Err(_) => {}
        }
    }

    let is_called_a_table =
        matches!(format, Format::Csv | Format::Tsv) || request.option("separator").is_some();
    let is_guessed = !is_called_a_table
        && may_guess
        && may_be_data(request)
        && separator::is_clearly_a_table(text);
    if is_guessed {
        document
            .warnings
            .push("guessed that the text is a table; the format text overrides it".to_owned());
    }
    if is_called_a_table || is_guessed {
        delimited::read(text, format, request, &mut document)?;
    } else {
        if format == Format::Markdown {
            document.title = text.trim_start().lines().next().and_then(heading);
        }
        // A form feed begins a page.
        document.markdown = text.replace('\u{C}', "\n");
    }
    document.finish()
}

/// Any other extension is likelier to be that of a program's source.
fn may_be_data(request: &Request) -> bool {
    let name = request
        .name
        .as_deref()
        .and_then(|name| name.rsplit('/').next());
    let extension = name
        .and_then(|name| name.rsplit_once('.'))
        .map(|(_, extension)| extension);
    extension.is_none_or(|extension| {
        Format::from_name(extension).is_some()
            || ["dat", "data", "psv", "out"]
                .iter()
                .any(|data| extension.eq_ignore_ascii_case(data))
    })
}

fn heading(line: &str) -> Option<String> {
    line.strip_prefix("# ").map(str::to_owned)
}

/// Data copied out of a chat often keeps the code fence around it.
fn unfenced(text: &str) -> Option<&str> {
    text.trim()
        .strip_prefix("```")?
        .split_once('\n')?
        .1
        .strip_suffix("```")
}
