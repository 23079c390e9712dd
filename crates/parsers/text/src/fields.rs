//! Splits delimited text into fields.
//!
//! The `csv` crate lets one unclosed quote swallow the rest of a file, without saying so, and does
//! not see a quote after a space. People's files have both.

use std::borrow::Cow;

pub struct Field<'a> {
    pub text: Cow<'a, str>,
    pub ends_row: bool,
    /// The field opens with a quote that does not enclose it, and was read as if unquoted.
    pub has_stray_quote: bool,
}

pub struct Fields<'a> {
    rest: Option<&'a str>,
    separator: u8,
}

impl<'a> Fields<'a> {
    /// `separator` is ASCII, and lines end with `\n`.
    pub fn new(text: &'a str, separator: u8) -> Self {
        Self {
            rest: Some(text),
            separator,
        }
    }

    fn is_boundary(&self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n'
    }

    fn skip_padding(&self, text: &'a str) -> &'a str {
        if self.separator == b' ' {
            text
        } else {
            text.trim_start_matches(' ')
        }
    }

    /// Splits what follows an opening quote at the closing one, if that ends the field.
    fn quoted(&self, text: &'a str) -> Option<(Cow<'a, str>, &'a str)> {
        let mut end = text.find('"')?;
        let has_doubled_quotes = text[end..].starts_with("\"\"");
        while text[end..].starts_with("\"\"") {
            end += 2 + text[end + 2..].find('"')?;
        }
        let (value, rest) = (&text[..end], self.skip_padding(&text[end + 1..]));
        let value = if has_doubled_quotes {
            value.replace("\"\"", "\"").into()
        } else {
            value.into()
        };
        rest.bytes()
            .next()
            .is_none_or(|byte| self.is_boundary(byte))
            .then_some((value, rest))
    }

    fn unquoted(&self, text: &'a str) -> (Cow<'a, str>, &'a str) {
        let end = text
            .bytes()
            .position(|byte| self.is_boundary(byte))
            .unwrap_or(text.len());
        (text[..end].into(), &text[end..])
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let start = self.skip_padding(self.rest?);
        let quoted = start.strip_prefix('"').map(|inside| self.quoted(inside));
        let has_stray_quote = matches!(quoted, Some(None));
        let (text, rest) = quoted.flatten().unwrap_or_else(|| self.unquoted(start));
        self.rest = rest.get(1..);
        Some(Field {
            text,
            ends_row: rest.is_empty() || rest.starts_with('\n'),
            has_stray_quote,
        })
    }
}
