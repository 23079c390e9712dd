//! Reading `[serve]`.

use super::table::{Parsed, Table, Value};
use super::{is_true, name_of, path, variable};
use crate::units::parse_size;
use crate::{ApiKey, KeySource, PolicyError, Serve};

pub fn read(value: &Value) -> Parsed<Serve> {
    let known = ["sandboxes", "disk", "public_ports", "keys"];
    let table = value.table()?.with_keys(&known)?;
    let mut serve = Serve {
        sandboxes: table.optional("sandboxes", Value::number)?,
        disk: table.optional("disk", |size| size.parsed(parse_size))?,
        public_ports: table.optional("public_ports", Value::boolean)?,
        ..Serve::default()
    };
    for value in table.named("keys")? {
        let key = value.sourced(api_key(&without_showing(&value)?)?);
        serve.keys.insert(name_of(&value)?, key);
    }
    Ok(serve)
}

/// The line is not shown, since someone may have pasted the key itself here.
fn without_showing<'a>(value: &Value<'a>) -> Parsed<Table<'a>> {
    let advice = "a key is found with from = { env = \"NAME\" } or from = { file = \"PATH\" }";
    let error = |_| PolicyError::new(value.sourced(()).source, advice);
    value.table().map_err(error)
}

fn api_key(table: &Table) -> Parsed<ApiKey> {
    let known = ["from", "sandboxes", "stored", "rate", "metrics"];
    let table = table.clone().with_keys(&known)?;
    let from = table.required("from", "{ env = \"TEAM_KEY\" }")?;
    let sources = without_showing(&from)?.with_keys(&["env", "file"])?;
    let count = |key| table.optional(key, |count| Ok(count.number()?.value));
    Ok(ApiKey {
        from: match (sources.get("env"), sources.get("file")) {
            (Some(name), None) => KeySource::Env(variable(name)?.value.name),
            (None, Some(file)) => KeySource::File(path(file)?.value),
            _ => return Err(from.error("`from` has either `env` or `file`")),
        },
        sandboxes: count("sandboxes")?,
        stored: count("stored")?,
        rate: count("rate")?,
        metrics: is_true(&table, "metrics")?,
    })
}
