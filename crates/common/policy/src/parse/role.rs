//! Reading `[roles.NAME]`.

use std::collections::BTreeMap;

use super::table::{Parsed, Table, Value};
use super::{command, flow, git, is_true, path, settings, variable, word};
use crate::units::{parse_duration, parse_size};
use crate::{
    Ceiling, Glob, Grants, Home, Kind, Language, Limits, PathGrant, Role, Script, Sourced, ToolFlow,
};

const KEYS: &[&str] = &[
    "read",
    "write",
    "borrow",
    "hide",
    "repository",
    "home",
    "dotfiles",
    "settings",
    "tool_settings",
    "clipboard",
    "env",
    "net",
    "ask",
    "quiet",
    "denial_log",
    "publish",
    "registries",
    "push",
    "sign",
    "ssh",
    "secrets",
    "tools",
    "command",
    "args",
    "fallback",
    "server",
    "offers",
    "function",
    "lifetime",
    "nested",
    "image",
    "wall",
    "may_ask",
    "limits",
];

const HOMES: &[(&str, Home)] = &[
    ("fresh", Home::Fresh),
    ("caches", Home::Caches),
    ("kept", Home::Kept),
];

pub fn read(value: &Value) -> Parsed<Role> {
    let table = value
        .table()?
        .with_keys(&[KEYS, flow::TOOL_KEYS].concat())?;
    let (mut grants, kind) = (grants(&table)?, kind(&table)?);
    if let Some(remote) = &kind.remote {
        grants
            .net
            .extend(remote.rules().map(|rule| remote.source.clone().gives(rule)));
    }
    Ok(Role {
        grants,
        kind,
        flow: flow::read_tool(&table)?,
        limits: table.optional("limits", limits)?.unwrap_or_default(),
        takes_flags: false,
        shares_main: false,
    })
}

fn grants(table: &Table) -> Parsed<Grants> {
    let push = table.list("push", git::push)?;
    let mut net = table.list("net", |rule| rule.parsed(str::parse))?;
    for rule in &push {
        net.extend(
            rule.net_rules()
                .map(|needed| rule.source.clone().gives(needed.clone())),
        );
    }
    Ok(Grants {
        read: table
            .list("read", path_grant)?
            .into_iter()
            .flatten()
            .collect(),
        write: table
            .list("write", path_grant)?
            .into_iter()
            .flatten()
            .collect(),
        names_files: table.get("read").or(table.get("write")).is_some(),
        borrow: table.list("borrow", path)?,
        hide: table.list("hide", |glob| {
            glob.parsed(|text| {
                Ok(text
                    .parse::<Glob>()?
                    .anchored(|base| glob.context().rebased(base)))
            })
        })?,
        repository: table.optional("repository", Value::boolean)?,
        home: table.optional("home", |home| home.choice(HOMES))?,
        dotfiles: table.list("dotfiles", settings::in_home)?,
        settings: table.list("settings", settings::read)?,
        clipboard: table.optional("clipboard", Value::boolean)?,
        env: table.list("env", variable)?,
        net,
        push,
        sign: table.optional("sign", git::sign)?,
        ssh: table.list("ssh", git::ssh)?,
        ssh_access: Default::default(),
        registries: table.optional("registries", Value::boolean)?,
        tool_settings: table.optional("tool_settings", Value::boolean)?,
        ask: table.list("ask", |rule| rule.parsed(str::parse))?,
        quiet: table.list("quiet", |rule| rule.parsed(str::parse))?,
        denial_log: table.optional("denial_log", Value::boolean)?,
        asks_for_hosts: None,
        publish: table.list("publish", |port| port.parsed(str::parse))?,
        secrets: table.list("secrets", word)?,
        tools: table.optional("tools", |tools| tools.each(word))?,
        may_ask: table.optional("may_ask", ceiling)?.unwrap_or_default(),
    })
}

fn kind(table: &Table) -> Parsed<Kind> {
    let is_url = |server: &Value| server.text().is_ok_and(|text| text.contains("://"));
    let (server, remote) = match table.get("server") {
        Some(url) if is_url(&url) => (None, Some(url.parsed(str::parse)?)),
        _ => (table.optional("server", command)?, None),
    };
    if let Some(server) = server.as_ref().filter(|server| server[0].contains("://")) {
        let message = "a remote server's URL is written as a string, and not in a list";
        return Err(crate::PolicyError::new(&server.source, message));
    }
    Ok(Kind {
        command: table.optional("command", command)?,
        args: table.optional("args", |patterns| {
            patterns.each(|pattern| pattern.parsed(str::parse))
        })?,
        fallback: table.optional("fallback", Value::boolean)?,
        server,
        remote,
        offers: table.optional("offers", offers)?.unwrap_or_default(),
        script: table.optional("function", script)?,
        lasts: table.optional("lifetime", |lifetime| {
            lifetime.choice(&[("call", false), ("run", true)])
        })?,
        nested: table.optional("nested", Value::boolean)?,
        image: table.optional("image", |name| name.parsed(str::parse))?,
        vm: table.optional("wall", |wall| {
            wall.choice(&[("process", false), ("vm", true)])
        })?,
        is_built_in: false,
    })
}

fn script(value: &Value) -> Parsed<Sourced<Script>> {
    let table = value.table()?;
    let (language, file, interpreter, own_keys) = match (table.get("python"), table.get("node")) {
        (Some(file), None) => (
            Language::Python,
            file,
            "python3",
            &["python", "module", "search_path"][..],
        ),
        (None, Some(file)) => (Language::JavaScript, file, "node", &["node"][..]),
        _ => return Err(value.error("name its file, as either `python` or `node`")),
    };
    let table = table.with_keys(&[own_keys, &["interpreter", "code"]].concat())?;
    let paths = |key| table.list(key, |each| Ok(path(each)?.value));
    let interpreter = match table.get("interpreter") {
        Some(named) if named.text()?.contains('/') => path(named)?.to_string_lossy().into(),
        Some(named) => named.text()?.into(),
        None => interpreter.into(),
    };
    Ok(value.sourced(Script {
        language,
        file: path(file)?.value,
        interpreter,
        code: paths("code")?,
        module: table.optional("module", Value::text)?.map(String::from),
        search_path: paths("search_path")?,
    }))
}

/// A list of names, or a table that says more of each.
fn offers(value: &Value) -> Parsed<BTreeMap<String, ToolFlow>> {
    match value.table() {
        Ok(table) => table
            .entries()
            .map(|offer| {
                Ok((
                    offer.key.into(),
                    flow::read_tool(&offer.table()?.with_keys(flow::TOOL_KEYS)?)?,
                ))
            })
            .collect(),
        Err(_) => Ok(value
            .each(word)?
            .into_iter()
            .map(|name| (name.value, ToolFlow::default()))
            .collect()),
    }
}

/// A path, or `{ path = "...", optional = true }`, which is nothing if it names a variable that is not set.
fn path_grant(value: Value) -> Parsed<Option<Sourced<PathGrant>>> {
    let Ok(table) = value.table() else {
        return Ok(Some(value.sourced(path(value)?.value.into())));
    };
    let table = table.with_keys(&["path", "optional"])?;
    let (named, is_optional) = (
        table.required("path", "\"~/notes\"")?,
        is_true(&table, "optional")?,
    );
    match path(named) {
        Err(_) if is_optional && named.text()?.contains('$') => Ok(None),
        path => Ok(Some(value.sourced(PathGrant {
            is_optional,
            ..path?.value.into()
        }))),
    }
}

fn ceiling(value: &Value) -> Parsed<Ceiling> {
    let table = value.table()?.with_keys(&["read", "write", "net"])?;
    Ok(Ceiling {
        read: table.list("read", path)?,
        write: table.list("write", path)?,
        net: table.list("net", |rule| rule.parsed(str::parse))?,
    })
}

fn limits(value: &Value) -> Parsed<Limits> {
    let table = value
        .table()?
        .with_keys(&["memory", "processes", "time", "output", "scratch"])?;
    let size = |key| table.optional(key, |size| Ok(size.parsed(parse_size)?.value));
    Ok(Limits {
        memory: size("memory")?,
        output: size("output")?,
        scratch: size("scratch")?,
        processes: table.optional("processes", |count| Ok(count.number::<u32>()?.value.into()))?,
        time: table.optional("time", |time| Ok(time.parsed(parse_duration)?.value))?,
    })
}
