//! Reading `[secrets.NAME]`.

use super::table::{Parsed, Value};
use super::{command, is_true, json_pointer, path, settings, variable, word};
use crate::net::Origin;
use crate::units::parse_duration;
use crate::{Injection, JsonSource, Renewal, Secret, SecretSource, ValueError};

const KEYS: &[&str] = &[
    "from",
    "origin",
    "header",
    "basic",
    "placeholder",
    "refresh",
    "renew",
    "optional",
    "otherwise",
    "run_only",
    "net",
    "env",
    "settings",
];

pub fn read(value: &Value) -> Parsed<Secret> {
    let table = value.table()?.with_keys(KEYS)?;
    let injection = match (table.get("header"), table.get("basic")) {
        (Some(_), Some(basic)) => {
            return Err(basic.error("a secret has `header` or `basic`, not both"));
        }
        (Some(header), None) => header.parsed(injection)?.value,
        (None, Some(user)) => Injection::Basic {
            user: user.text()?.into(),
        },
        (None, None) => Injection::bearer(),
    };
    let origins = table.required("origin", "\"https://api.example.com\"")?;
    Ok(Secret {
        from: source(&table.required("from", "{ env = \"API_TOKEN\" }")?)?,
        origins: origins.each(|each| Ok(each.parsed(origin)?.value))?,
        injection,
        placeholder: table.optional("placeholder", |name| Ok(variable(*name)?.value))?,
        renew: table.list("renew", renewal)?,
        is_optional: is_true(&table, "optional")?,
        otherwise: table.optional("otherwise", |name| word(*name))?,
        is_run_only: is_true(&table, "run_only")?,
        net: table.list("net", |rule| rule.parsed(str::parse))?,
        env: table.list("env", variable)?,
        settings: table.list("settings", settings::read)?,
        refresh: table.optional("refresh", |time| Ok(time.parsed(parse_duration)?.value))?,
    })
}

fn source(value: &Value) -> Parsed<SecretSource> {
    // The line is not shown, since someone may have pasted the secret itself here.
    let advice = "`from` is one of { env = \"NAME\" }, { file = \"PATH\" } and { command = [...] }";
    let table = value
        .table()
        .map_err(|_| crate::PolicyError::new(value.sourced(()).source, advice))?;
    if let Some(pointer) = table.get("json") {
        let table = table.with_keys(&["file", "json", "expires"])?;
        return Ok(SecretSource::Json(JsonSource {
            file: table
                .required("file", "\"~/.tool/auth.json\"")?
                .parsed(str::parse)?
                .value,
            pointer: json_pointer(&pointer)?,
            expires: table.optional("expires", json_pointer)?,
        }));
    }
    if let Some(key) = table.get("key") {
        let table = table.with_keys(&["file", "key"])?;
        let file = table
            .required("file", "\"~/.npmrc\"")?
            .parsed(str::parse)?
            .value;
        return Ok(SecretSource::Setting {
            file,
            key: key.text()?.into(),
        });
    }
    match table
        .with_keys(&["env", "file", "json", "key", "command"])?
        .entries()
        .collect::<Vec<_>>()[..]
    {
        [only] if only.key == "env" => Ok(SecretSource::Env(variable(only)?.value.name)),
        [only] if only.key == "file" => Ok(SecretSource::File(path(only)?.value)),
        [only] => Ok(SecretSource::Command(command(&only)?.value)),
        _ => Err(value.error(advice)),
    }
}

fn renewal(value: Value) -> Parsed<Renewal> {
    let table = value.table()?.with_keys(&["command", "input"])?;
    Ok(Renewal {
        command: command(&table.required("command", "[\"tool\", \"login\"]")?)?.value,
        input: table.list("input", |line| Ok(word(line)?.value))?,
    })
}

fn origin(text: &str) -> Result<Origin, ValueError> {
    match Origin::split_url(text)? {
        (origin, "" | "/") => Ok(origin),
        (origin, _) => Err(format!(
            "an origin has no path: write \"{origin}\", and limit paths in the role's `net`"
        )
        .into()),
    }
}

fn injection(text: &str) -> Result<Injection, ValueError> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match text
        .split_once(':')
        .map(|(name, template)| (name.trim(), template.trim()))
    {
        Some((name, template))
            if is_name(name) && template.contains("{}") && !template.contains(char::is_control) =>
        {
            Ok(Injection::Header {
                name: name.to_ascii_lowercase(),
                template: template.into(),
            })
        }
        _ => Err(
            "a header is a name, a colon and a value with {} for the secret: \"X-Api-Key: {}\""
                .into(),
        ),
    }
}
