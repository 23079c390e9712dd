//! The formats that have one setting on each line.

use cofferdam_settings::Format;

use super::{Visit, unquoted};

pub fn walk(format: Format, text: &str, visit: Visit) -> String {
    let (mut section, mut kept) = (String::new(), String::new());
    for line in logical_lines(format, text) {
        if let Some(name) = line
            .strip_prefix('[')
            .and_then(|rest| rest.split(']').next())
        {
            section = format!("{name}.");
            kept += &format!("[{name}]\n");
            continue;
        }
        let (key, value) = split(format, &line);
        let Some(value) = visit(
            &format!("{section}{}", unquoted(key).trim_end_matches("[]")),
            value,
        ) else {
            continue;
        };
        kept += &match format {
            Format::Words => format!("{key} {value}").trim_end().to_owned(),
            // A key alone means true.
            Format::Npmrc if !line.contains('=') => key.into(),
            _ => format!("{key}={value}"),
        };
        kept.push('\n');
    }
    kept
}

/// Each line with those that continue it, and without comments.
fn logical_lines(format: Format, text: &str) -> Vec<String> {
    let (mut lines, mut first_indent) = (Vec::<String>::new(), 0);
    for whole in text.lines() {
        let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        match lines.last_mut() {
            Some(last) if format == Format::Properties && is_continued(last) => {
                last.pop();
                last.push_str(line);
            }
            _ if line.is_empty() || line.starts_with(['#', ';', '!']) => {}
            Some(last)
                if format == Format::Ini && indent > first_indent && !last.starts_with('[') =>
            {
                *last += &format!("\n  {line}")
            }
            _ => {
                lines.push(line.into());
                first_indent = indent;
            }
        }
    }
    lines
}

fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

fn split(format: Format, line: &str) -> (&str, &str) {
    let (separators, comments): (&[char], &[char]) = match format {
        Format::Npmrc => (&['='], &[';', '#']),
        Format::Ini => (&['=', ':'], &[]),
        Format::Properties => (&['=', ':', ' ', '\t'], &[]),
        _ => (&[' ', '\t'], &['#']),
    };
    let (key, value) = line.split_once(separators).unwrap_or((line, ""));
    let mut value = value.trim_start_matches([' ', '\t']);
    if format == Format::Properties {
        value = value.strip_prefix(['=', ':']).unwrap_or(value).trim_start();
    }
    // Cut at a `#` in its password, a URL would show the start of that.
    let indent = value.len() - value.trim_start().len();
    let searched_from = value
        .split_whitespace()
        .next()
        .and_then(|word| word.rfind(['@', '"']))
        .map_or(0, |at| indent + at);
    let end = value[searched_from..]
        .find(comments)
        .map_or(value.len(), |at| searched_from + at);
    (key.trim_end(), value[..end].trim_end())
}
