//! Reading a role's `dotfiles` and `settings`.

use super::table::{Parsed, Value};
use super::{is_true, json_pointer};
use crate::{SettingsFile, Sourced, UserPath};

pub fn in_home(value: Value) -> Parsed<Sourced<UserPath>> {
    let path: Sourced<UserPath> = value.parsed(str::parse)?;
    match path.in_home() {
        Some(_) => Ok(path),
        None => {
            Err(value
                .error("this is shown in the private HOME, so it starts with ~/ and has no .."))
        }
    }
}

pub fn read(value: Value) -> Parsed<Sourced<SettingsFile>> {
    let table = value
        .table()?
        .with_keys(&["path", "keep", "drop", "set", "append", "writable"])?;
    let object = |key| {
        let json = table.optional(key, |value| value.table().and_then(|_| value.to_json()))?;
        Ok(json.map_or("{}".into(), |json| json.to_string()))
    };
    Ok(value.sourced(SettingsFile {
        path: in_home(table.required("path", "\"~/.config/tool/settings.json\"")?)?.value,
        keep: table.optional("keep", |keep| keep.each(|pointer| json_pointer(&pointer)))?,
        drop: table.list("drop", |pointer| json_pointer(&pointer))?,
        set: object("set")?,
        append: object("append")?,
        is_writable: is_true(&table, "writable")?,
    }))
}
