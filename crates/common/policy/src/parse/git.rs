//! Reading a role's `sign`, `ssh` and `push`.

use super::is_true;
use super::table::{Parsed, Value};
use crate::ssh::{Signing, SshGrant};
use crate::{PushRule, Sourced};

/// `true`, `false`, or a key.
pub fn sign(value: &Value) -> Parsed<Sourced<Signing>> {
    Ok(value.sourced(match value.boolean() {
        Ok(flag) if flag.value => Signing::UsersKey,
        Ok(_) => Signing::Off,
        Err(_) => Signing::Key(value.text()?.into()),
    }))
}

/// A destination, or a table with `to` or `remotes`, and perhaps `key`.
pub fn ssh(value: Value) -> Parsed<Sourced<SshGrant>> {
    let Ok(table) = value.table() else {
        let to = Some(value.parsed(str::parse)?.value);
        return Ok(value.sourced(SshGrant { to, key: None }));
    };
    let table = table.with_keys(&["to", "remotes", "key"])?;
    let to = table.optional("to", |to| Ok(to.parsed(str::parse)?.value))?;
    if to.is_some() == is_true(&table, "remotes")? {
        return Err(
            value.error("an entry of `ssh` has either to = \"git@example.com\" or remotes = true")
        );
    }
    let key = table.optional("key", |key| Ok(key.text()?.into()))?;
    Ok(value.sourced(SshGrant { to, key }))
}

pub fn push(value: Value) -> Parsed<Sourced<PushRule>> {
    let table = value.table()?.with_keys(&["to", "branches", "delete"])?;
    let branches = table
        .required("branches", "[\"agent/*\"]")?
        .each(|branch| Ok(branch.text()?.into()))?;
    let may_delete = is_true(&table, "delete")?;
    let to = table.required("to", "\"https://github.com/acme/app\"")?;
    to.parsed(|url| PushRule::new(url, branches, may_delete))
}
