//! Reading an intent's file.

use super::table::{Parsed, Value};
use super::{ParseContext, is_true, read_document, versioned};
use crate::intent::{Allowance, Bound};

const ALLOWANCE_KEYS: &[&str] = &["tool", "count", "arguments", "links"];
const BOUND_KEYS: &[&str] = &[
    "one_of",
    "site",
    "directory",
    "starts_with",
    "at_most",
    "from",
    "any",
    "optional",
];

impl Allowance {
    /// The allowances in an intent's file. `name` is what messages call it.
    pub fn parse_all(name: &str, bytes: &[u8]) -> Parsed<Vec<Self>> {
        read_document(name, bytes, &ParseContext::default(), |root| {
            versioned(root, "intents", &["version", "allow"])?.list("allow", allowance)
        })
    }
}

fn allowance(value: Value) -> Parsed<Allowance> {
    let table = value.table()?.with_keys(ALLOWANCE_KEYS)?;
    let arguments = table.named("arguments")?.into_iter();
    Ok(Allowance {
        tool: table.required("tool", "\"send_mail\"")?.text()?.into(),
        count: table
            .optional("count", Value::number)?
            .map_or(1, |count| count.value),
        arguments: arguments
            .map(|argument| Ok((argument.key.into(), bound(&argument)?)))
            .collect::<Parsed<_>>()?,
        links: table.optional("links", bound)?.unwrap_or_default(),
    })
}

/// A value, a list of them, or a table.
fn bound(value: &Value) -> Parsed<Bound> {
    let Ok(table) = value.table() else {
        return Ok(Bound {
            one_of: value.each(literal)?,
            ..Bound::default()
        });
    };
    let table = table.with_keys(BOUND_KEYS)?;
    let texts = |key| table.list(key, |each| Ok(each.text()?.into()));
    Ok(Bound {
        one_of: table.list("one_of", literal)?,
        site: texts("site")?,
        directory: texts("directory")?,
        starts_with: texts("starts_with")?,
        at_most: table.optional("at_most", |most| Ok(most.parsed(str::parse)?.value))?,
        from: texts("from")?,
        any: is_true(&table, "any")?,
        optional: is_true(&table, "optional")?,
    })
}

/// A string, a number or a boolean, as text.
fn literal(value: Value) -> Parsed<String> {
    Ok(match value.to_json()? {
        serde_json::Value::Bool(flag) => flag.to_string(),
        serde_json::Value::Number(number) => number.to_string().trim_end_matches(".0").into(),
        _ => value.text()?.into(),
    })
}
