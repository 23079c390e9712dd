//! Reading `[flow]`, and the words that label something.

use super::table::{Parsed, Value};
use super::word;
use crate::flow::{Declared, Flow};
use crate::units::parse_duration;

const KEYS: &[&str] = &[
    "paths",
    "origins",
    "model",
    "private_to",
    "choices",
    "approved",
    "review_timeout",
];

const WORDS: &[(&str, Declared)] = &[
    (
        "trusted",
        Declared {
            untrusted: Some(false),
            private: None,
        },
    ),
    (
        "untrusted",
        Declared {
            untrusted: Some(true),
            private: None,
        },
    ),
    (
        "public",
        Declared {
            untrusted: None,
            private: Some(false),
        },
    ),
    (
        "private",
        Declared {
            untrusted: None,
            private: Some(true),
        },
    ),
];

pub fn read(value: &Value) -> Parsed<Flow> {
    let table = value.table()?.with_keys(KEYS)?;
    let mut flow = Flow {
        model: table.list("model", |rule| rule.parsed(str::parse))?,
        private_to: table.optional("private_to", |list| {
            list.each(|each| each.parsed(str::parse))
        })?,
        choices: table.optional("choices", |count| count.number())?,
        approved: table.list("approved", word)?,
        review_timeout: table.optional("review_timeout", |time| {
            Ok(time.parsed(parse_duration)?.value)
        })?,
        ..Flow::default()
    };
    for value in table.named("paths")? {
        let path = value
            .context()
            .path(value.key)
            .map_err(|why| value.error(why))?;
        flow.paths.push(value.sourced((path, declared(&value)?)));
    }
    for value in table.named("origins")? {
        let rule = value
            .key
            .parse()
            .map_err(|why: crate::ValueError| value.error(why))?;
        flow.origins.push(value.sourced((rule, declared(&value)?)));
    }
    Ok(flow)
}

/// One word, or one of each pair.
pub fn declared(value: &Value) -> Parsed<Declared> {
    let words = value.each(|word| Ok(word.choice(WORDS)?.value))?;
    let first = words
        .iter()
        .fold(Declared::default(), |all, word| all.or(*word));
    let last = words
        .iter()
        .fold(Declared::default(), |all, word| word.or(all));
    if first == last {
        Ok(first)
    } else {
        Err(value.error("these labels contradict each other"))
    }
}
