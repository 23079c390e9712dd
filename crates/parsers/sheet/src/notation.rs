//! What a number's format says about its meaning.

use std::rc::Rc;

use ssfmt::ast::{DatePart, FormatPart};
use ssfmt::{NumberFormat, Section};

/// Excel allows no longer one.
const MAX_FORMAT_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub enum Notation {
    /// It at most rounds or groups the digits, so the value itself says more.
    #[default]
    Plain,
    Percent,
    Date,
    Time,
    Duration,
    /// It adds a unit or a currency, or lays the digits out as a code.
    Shown(Rc<NumberFormat>),
}

impl Notation {
    pub fn of(code: &str) -> Self {
        let parsed = (code.len() <= MAX_FORMAT_BYTES).then(|| NumberFormat::parse(code).ok());
        let Some(format) = parsed.flatten() else {
            return Self::Plain;
        };
        let has = |is_it: fn(&FormatPart) -> bool| {
            format
                .sections()
                .iter()
                .flat_map(|each| &each.parts)
                .any(is_it)
        };
        if has(|part| matches!(part, FormatPart::Elapsed(_))) {
            Self::Duration
        } else if format.is_date_format() {
            if has(is_of_calendar) {
                Self::Date
            } else {
                Self::Time
            }
        } else if format.is_percentage() {
            Self::Percent
        // The third section is for zero, which accountants write as a dash, and the fourth for text.
        } else if format.sections().iter().take(2).any(adds_meaning) {
            Self::Shown(format.into())
        } else {
            Self::Plain
        }
    }
}

fn is_of_calendar(part: &FormatPart) -> bool {
    use DatePart::*;
    matches!(part, FormatPart::DatePart(part) if !matches!(part, Hour | Hour2 | Minute | Minute2 | Second | Second2 | SubSecond(_)))
}

fn adds_meaning(section: &Section) -> bool {
    let is_digit = |part: &FormatPart| matches!(part, FormatPart::Digit(_));
    let (first, last) = (
        section.parts.iter().position(is_digit),
        section.parts.iter().rposition(is_digit),
    );
    let whole_part = section.parts.iter().take_while(|part| {
        !matches!(
            part,
            FormatPart::DecimalPoint | FormatPart::Scientific { .. }
        )
    });
    let zeros =
        whole_part.filter(|part| matches!(part, FormatPart::Digit(digit) if digit.is_required()));
    // As a French telephone number has. Thousands have no zero in front.
    let has_spaces = || {
        section.parts.iter().any(|part| matches!(part, FormatPart::Literal(text) | FormatPart::EscapedLiteral(text) if text == " "))
    };
    let begins_with_zero = matches!(&section.parts[..], [FormatPart::Digit(zero), FormatPart::Digit(_), ..] if zero.is_required());
    zeros.count() > 1
        || (begins_with_zero && has_spaces())
        || section
            .parts
            .iter()
            .enumerate()
            .any(|(index, part)| match part {
                FormatPart::Literal(text) | FormatPart::EscapedLiteral(text) => {
                    let is_between_digits =
                        first < Some(index) && Some(index) < last && !text.trim().is_empty();
                    is_between_digits
                        || text.contains(|c: char| !c.is_whitespace() && !"()+-".contains(c))
                }
                FormatPart::Locale(locale) => locale.currency.is_some(),
                FormatPart::Fraction { .. } => true,
                _ => false,
            })
}
