//! The user's own files that a role finds in its private HOME.

use std::ffi::OsString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{OsPath, ValueError};

/// A path that a variable may move, written as `${CODEX_HOME:-~/.codex}/config.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserPath {
    /// Where it is unless the variable is set. A worker always finds it here.
    pub usual: OsPath,
    /// The variable, and the rest of the path after it.
    moved: Option<(String, String)>,
}

impl FromStr for UserPath {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let Some(expansion) = text.strip_prefix("${") else {
            return Ok(Self {
                usual: text.into(),
                moved: None,
            });
        };
        let parts = expansion
            .split_once('}')
            .and_then(|(inner, rest)| Some((inner.split_once(":-")?, rest)));
        let ((variable, start), rest) = parts
            .ok_or("a variable needs a default, as in \"${CODEX_HOME:-~/.codex}/config.toml\"")?;
        let moved = Some((variable.into(), rest.trim_start_matches('/').into()));
        Ok(Self {
            usual: format!("{start}{rest}").into(),
            moved,
        })
    }
}

impl UserPath {
    /// Where it is on a host whose environment is `variable`.
    pub fn on_host(&self, variable: impl Fn(&str) -> Option<OsString>) -> OsPath {
        let moved = self
            .moved
            .as_ref()
            .and_then(|(name, rest)| Some(PathBuf::from(variable(name)?).join(rest)));
        moved.map_or_else(|| self.usual.clone(), OsPath::from)
    }

    /// Its usual place relative to the home directory, if it lies beneath that.
    pub fn in_home(&self) -> Option<&Path> {
        let rest = self.usual.strip_prefix("~").ok()?;
        let is_plain = rest
            .components()
            .all(|name| matches!(name, Component::Normal(_)));
        (is_plain && rest.file_name().is_some()).then_some(rest)
    }
}

impl fmt::Display for UserPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.usual.fmt(out)
    }
}

/// A JSON or TOML file of settings, which a role sees without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsFile {
    /// The user's file, which need not exist.
    pub path: UserPath,
    /// JSON pointers to the only parts of it that are copied. `None` means all of it.
    pub keep: Option<Vec<String>>,
    /// JSON pointers to parts that are left out.
    pub drop: Vec<String>,
    /// A JSON object whose fields are added. The key `$PWD` stands for the working directory.
    pub set: String,
    /// The same, but a list or a text that the user has there is added to, and not replaced.
    pub append: String,
    /// The result is merged into the role's own file, and is not shown read-only in its place.
    pub is_writable: bool,
}
