//! Reading `[roles.NAME]`.

use super::table::{Parsed, Value};
use super::{command, path, word};
use crate::units::{parse_duration, parse_size};
use crate::{Home, Limits, Role, Variable};

const KEYS: &[&str] = &[
    "read",
    "write",
    "borrow",
    "hide",
    "repository",
    "home",
    "env",
    "net",
    "ask",
    "publish",
    "secrets",
    "tools",
    "command",
    "args",
    "fallback",
    "nested",
    "returns",
    "limits",
];

const HOMES: &[(&str, Home)] = &[("fresh", Home::Fresh), ("caches", Home::Caches), ("kept", Home::Kept)];

pub fn read(value: &Value) -> Parsed<Role> {
    let table = value.table()?.with_keys(KEYS)?;
    Ok(Role {
        read: table.list("read", path)?,
        write: table.list("write", path)?,
        names_files: table.get("read").or(table.get("write")).is_some(),
        borrow: table.list("borrow", path)?,
        hide: table.list("hide", |glob| glob.parsed(str::parse))?,
        repository: table.optional("repository", Value::boolean)?,
        home: table.optional("home", |home| home.choice(HOMES))?,
        env: table.list("env", |variable| variable.parsed(|text| Variable::parse(text.as_ref())))?,
        net: table.list("net", |rule| rule.parsed(str::parse))?,
        ask: table.list("ask", |rule| rule.parsed(str::parse))?,
        publish: table.list("publish", |port| port.number())?,
        secrets: table.list("secrets", word)?,
        tools: table.optional("tools", |tools| tools.each(word))?,
        command: table.optional("command", command)?,
        args: table.optional("args", |patterns| patterns.each(|pattern| pattern.parsed(str::parse)))?,
        fallback: table.optional("fallback", Value::boolean)?,
        nested: table.optional("nested", Value::boolean)?,
        trusted: table
            .optional("returns", |returns| returns.choice(&[("trusted", true), ("untrusted", false)]))?,
        limits: table.optional("limits", limits)?.unwrap_or_default(),
        takes_flags: false,
        shares_main: false,
    })
}

fn limits(value: &Value) -> Parsed<Limits> {
    let table = value.table()?.with_keys(&["memory", "processes", "time", "output", "scratch"])?;
    let size = |key| table.optional(key, |size| Ok(size.parsed(parse_size)?.value));
    Ok(Limits {
        memory: size("memory")?,
        output: size("output")?,
        scratch: size("scratch")?,
        processes: table.optional("processes", |count| Ok(count.number::<u32>()?.value.into()))?,
        time: table.optional("time", |time| Ok(time.parsed(parse_duration)?.value))?,
    })
}
