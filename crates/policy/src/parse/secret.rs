//! Reading `[secrets.NAME]`.

use super::table::{Parsed, Value};
use super::{command, path};
use crate::net::Origin;
use crate::units::parse_duration;
use crate::{Injection, Secret, SecretSource, Variable};

pub fn read(value: &Value) -> Parsed<Secret> {
    let table = value.table()?.with_keys(&["from", "origin", "header", "basic", "placeholder", "refresh"])?;
    let injection = match (table.get("header"), table.get("basic")) {
        (Some(_), Some(basic)) => return Err(basic.error("a secret has `header` or `basic`, not both")),
        (Some(header), None) => header.parsed(injection)?.value,
        (None, Some(user)) => Injection::Basic { user: user.text()?.into() },
        (None, None) => Injection::bearer(),
    };
    let origins = table.required("origin", "\"https://api.example.com\"")?;
    Ok(Secret {
        from: source(&table.required("from", "{ env = \"API_TOKEN\" }")?)?,
        origins: origins.each(|each| Ok(each.parsed(origin)?.value))?,
        injection,
        placeholder: table.optional("placeholder", variable)?,
        refresh: table.optional("refresh", |time| Ok(time.parsed(parse_duration)?.value))?,
    })
}

fn source(value: &Value) -> Parsed<SecretSource> {
    // The line is not shown, since someone may have pasted the secret itself here.
    let advice = "`from` is one of { env = \"NAME\" }, { file = \"PATH\" } and { command = [...] }";
    let table = value.table().map_err(|_| crate::PolicyError::new(value.sourced(()).source, advice))?;
    match table.with_keys(&["env", "file", "command"])?.entries().collect::<Vec<_>>()[..] {
        [only] if only.key == "env" => Ok(SecretSource::Env(variable(&only)?.name)),
        [only] if only.key == "file" => Ok(SecretSource::File(path(only)?.value)),
        [only] => Ok(SecretSource::Command(command(&only)?.value)),
        _ => Err(value.error(advice)),
    }
}

fn variable(value: &Value) -> Parsed<Variable> {
    Ok(value.parsed(|text| Variable::parse(text.as_ref()))?.value)
}

fn origin(text: &str) -> Result<Origin, String> {
    match Origin::split_url(text)? {
        (origin, "" | "/") => Ok(origin),
        (origin, _) => {
            Err(format!("an origin has no path: write \"{origin}\", and limit paths in the role's `net`"))
        }
    }
}

fn injection(text: &str) -> Result<Injection, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match text.split_once(':').map(|(name, template)| (name.trim(), template.trim())) {
        Some((name, template))
            if is_name(name) && template.contains("{}") && !template.contains(char::is_control) =>
        {
            Ok(Injection::Header { name: name.to_ascii_lowercase(), template: template.into() })
        }
        _ => Err("a header is a name, a colon and a value with {} for the secret: \"X-Api-Key: {}\"".into()),
    }
}
