//! Reading `[flow]`, a tool's keys for the flow rules, and the words that label something.

use super::table::{Parsed, Table, Value};
use super::word;
use crate::flow::{Declared, Effect, Flow, Recipient, ValueKind};
use crate::units::parse_duration;
use crate::{Sourced, ToolFlow, TrustedField};

const KEYS: &[&str] = &[
    "paths",
    "origins",
    "model",
    "private_to",
    "own_addresses",
    "choices",
    "approved",
    "review_timeout",
];

pub const TOOL_KEYS: &[&str] = &[
    "returns",
    "effect",
    "destinations",
    "trusted_fields",
    "at_most",
    "private_to",
    "within",
    "review",
];

const EFFECTS: &[(&str, Effect)] = &[
    ("reads", Effect::Reads),
    ("local", Effect::Local),
    ("changes", Effect::Changes),
    ("sends", Effect::Sends),
    ("destroys", Effect::Destroys),
    ("spends", Effect::Spends),
];

const KINDS: &[(&str, Option<ValueKind>)] = &[
    ("address", Some(ValueKind::Address)),
    ("account", Some(ValueKind::Account)),
    ("url", Some(ValueKind::Url)),
    ("path", Some(ValueKind::Path)),
    ("name", Some(ValueKind::Name)),
    ("text", Some(ValueKind::Text)),
    ("any", None),
];

const SILENT: Declared = Declared {
    untrusted: None,
    private: None,
    confidential: None,
};

const WORDS: &[(&str, Declared)] = &[
    (
        "trusted",
        Declared {
            untrusted: Some(false),
            ..SILENT
        },
    ),
    (
        "untrusted",
        Declared {
            untrusted: Some(true),
            ..SILENT
        },
    ),
    (
        "public",
        Declared {
            private: Some(false),
            confidential: Some(false),
            ..SILENT
        },
    ),
    (
        "private",
        Declared {
            private: Some(true),
            ..SILENT
        },
    ),
    (
        "confidential",
        Declared {
            private: Some(true),
            confidential: Some(true),
            ..SILENT
        },
    ),
];

pub fn read(value: &Value) -> Parsed<Flow> {
    let table = value.table()?.with_keys(KEYS)?;
    let mut flow = Flow {
        model: table.list("model", |rule| rule.parsed(str::parse))?,
        private_to: table.optional("private_to", recipients)?,
        own_addresses: table.list("own_addresses", word)?,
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

/// Those keys of `table` that are among [`TOOL_KEYS`].
pub fn read_tool(table: &Table) -> Parsed<ToolFlow> {
    let mut flow = ToolFlow {
        returns: table.optional("returns", declared)?.unwrap_or_default(),
        effect: table.optional("effect", |effect| effect.choice(EFFECTS))?,
        private_to: table.optional("private_to", recipients)?,
        within: table.list("within", word)?,
        review: table.optional("review", |when| {
            when.choice(&[("always", true), ("flow", false)])
        })?,
        ..ToolFlow::default()
    };
    for (argument, kind) in names_or_table(table, "destinations")? {
        let kind = kind.map(|kind| kind.choice(KINDS)).transpose()?;
        let kind = kind.and_then(|kind| kind.value);
        flow.kinds.extend(kind.map(|kind| (argument.clone(), kind)));
        flow.destinations.push(argument);
    }
    for (path, only_for) in names_or_table(table, "trusted_fields")? {
        let only_for = only_for.map_or(Ok(Vec::new()), |list| list.each(word))?;
        flow.trusted_fields.push(TrustedField { path, only_for });
    }
    for bound in table.named("at_most")? {
        flow.at_most
            .insert(bound.key.into(), bound.parsed(str::parse)?);
    }
    Ok(flow)
}

/// The names under `key`, which is a list of them, or a table that says more of each.
fn names_or_table<'a>(table: &Table<'a>, key: &str) -> Parsed<Vec<(String, Option<Value<'a>>)>> {
    match table.get(key).map(|value| value.table()) {
        Some(Ok(names)) => Ok(names
            .entries()
            .map(|more| (more.key.into(), Some(more)))
            .collect()),
        _ => table.list(key, |name| Ok((name.text()?.into(), None))),
    }
}

fn recipients(list: &Value) -> Parsed<Vec<Sourced<Recipient>>> {
    list.each(|each| each.parsed(str::parse))
}

/// One word, or one for trust and one for privacy.
fn declared(value: &Value) -> Parsed<Declared> {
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
