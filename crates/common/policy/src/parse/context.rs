//! What reading a policy needs from outside its own text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{OsPath, ValueError};

/// The surroundings of a policy file. The default has none, as for a preset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ParseContext {
    /// What its relative paths start at, from the working directory.
    pub base: OsPath,
    /// The files that it extends, each by its path from the policy's own directory.
    pub files: BTreeMap<OsPath, Vec<u8>>,
    /// The user's environment. A policy that nobody has trusted gets none.
    pub variables: Option<BTreeMap<String, String>>,
}

impl ParseContext {
    /// The path that `text` stands for. `${NAME}` and `${NAME:-DEFAULT}` are variables anywhere in
    /// it, and `$NAME` only at the start, since real files have names such as `$id`.
    pub(super) fn path(&self, text: &str) -> Result<OsPath, ValueError> {
        let braced;
        let mut rest = match text.strip_prefix('$').filter(|rest| !rest.starts_with('{')) {
            Some(named) => {
                let (name, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
                braced = format!("${{{name}}}{rest}");
                if is_usual_name(name) { &braced } else { text }
            }
            None => text,
        };
        let mut path = String::new();
        while let Some((before, (inner, after))) = rest
            .split_once("${")
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let (name, default) = inner
                .split_once(":-")
                .map_or((inner, None), |(name, default)| (name, Some(default)));
            let value = match &self.variables {
                _ if name == "HOME" && path.is_empty() && before.is_empty() => "~",
                Some(variables) => {
                    let value = variables
                        .get(name)
                        .map(String::as_str)
                        .filter(|value| !value.is_empty());
                    value.or(default).ok_or_else(|| format!("the variable {name} is not set; set it, or give a default as in ${{{name}:-DEFAULT}}"))?
                }
                None => return Ok(text.into()),
            };
            path.extend([before, value]);
            rest = after;
        }
        match path + rest {
            path if path.is_empty() => {
                Err("a path cannot be empty; the working directory is \".\"".into())
            }
            path => Ok(self.rebased(path.as_ref()).into()),
        }
    }

    /// `path`, which is relative to the policy, as seen from the working directory.
    pub(super) fn rebased(&self, path: &Path) -> PathBuf {
        if path.starts_with("~") || self.base.as_os_str().is_empty() {
            path.into()
        } else {
            self.base.join(path)
        }
    }
}

fn is_usual_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}
