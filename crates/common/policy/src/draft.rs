//! Lines of policy that would allow what was denied, for the user to read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Values, by role and key.
#[derive(Clone, Debug, Default)]
pub struct Draft(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Draft {
    /// Adds `value` to the list `key` of `role`.
    pub fn add(&mut self, role: &str, key: &str, value: &str) {
        self.0
            .entry(role.into())
            .or_default()
            .entry(key.into())
            .or_default()
            .insert(value.into());
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "# What the run asked for and was denied. A hijacked agent asks too: keep only what you expected."
        )?;
        writeln!(
            out,
            "# Merge these into your policy's tables, or save them with `version = 1` as a further --policy."
        )?;
        for (role, keys) in &self.0 {
            writeln!(out, "\n[roles.{}]", toml_key(role))?;
            for (key, values) in keys {
                writeln!(out, "{} = [", toml_key(key))?;
                values
                    .iter()
                    .try_for_each(|value| writeln!(out, "    {},", toml_string(value)))?;
                writeln!(out, "]")?;
            }
        }
        Ok(())
    }
}

fn toml_key(key: &str) -> String {
    let is_bare = key
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare {
        key.into()
    } else {
        toml_string(key)
    }
}

/// `text` in quotes, with all that a terminal would obey or not show as an escape.
pub fn toml_string(text: &str) -> String {
    let escape = |each: char| match each {
        '"' | '\\' => format!("\\{each}"),
        _ if each.is_alphanumeric() || each.is_ascii_graphic() || each == ' ' => each.into(),
        _ => format!("\\U{:08x}", each as u32),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
