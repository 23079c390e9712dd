//! The entries of `tools.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cofferdam_policy::UserPath;
use serde::{Deserialize, Deserializer, Serialize};

/// Every tool, by its name.
pub fn tools() -> &'static BTreeMap<String, Tool> {
    static TOOLS: LazyLock<BTreeMap<String, Tool>> = LazyLock::new(|| {
        toml::from_str(include_str!("tools.toml")).expect("a test reads this file")
    });
    &TOOLS
}

/// Patterns over the keys of settings, such as `build.*`. Case, `-` and `_` are ignored.
#[derive(Debug, Default)]
pub(crate) struct Keys(pub String);

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(|text| Self(plain(&text)))
    }
}

pub(crate) fn plain(key: &str) -> String {
    key.to_ascii_lowercase().replace(['-', '_'], "")
}

/// One tool, or a family that shares its settings.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// The commands that read its settings.
    pub programs: Vec<String>,
    /// Its settings in the user's home.
    pub files: Vec<SettingsPath>,
    /// The names of files that it looks for in each directory above the project.
    pub above: BTreeMap<String, Format>,
    /// Variables that are passed on.
    pub variables: Vec<String>,
    /// A variable that starts with this is judged as the key that follows.
    pub prefix: Option<String>,
    /// What it needs to read, besides its own installation.
    pub directories: Vec<Directory>,
    /// What lasts between runs, relative to HOME.
    pub caches: Vec<String>,
    /// Where it downloads from unless its settings say otherwise.
    pub public_registries: Vec<String>,
    /// The keys whose values can be added to requests.
    pub tokens: Vec<TokenKey>,
    /// Keys that come in, unless the name or the value looks like a credential.
    pub(crate) keep: Keys,
    /// Keys that come in even then.
    pub(crate) public: Keys,
    /// Keys that name a file or a directory, which is then shown read-only.
    pub(crate) paths: Keys,
    /// Keys that name a registry.
    pub(crate) registries: Keys,
    /// Keys that say where all of its packages come from, in place of the public registries.
    pub(crate) replaces_public: Keys,
    /// Keys that name a file of certificate authorities, which is then trusted.
    pub(crate) authorities: Keys,
    /// Keys that are credentials, or lead to them.
    pub(crate) secret: Keys,
    /// Keys that would make no difference inside, or for which Cofferdam has its own way.
    pub(crate) ignored: Keys,
}

/// One file of settings.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs)]
pub struct SettingsPath {
    pub path: String,
    pub format: Format,
    /// Lines that it has inside in any case.
    #[serde(default)]
    pub add: String,
}

impl SettingsPath {
    /// Where it is.
    pub fn user_path(&self) -> UserPath {
        self.path.parse().expect("a test parses each path")
    }
}

/// The syntax of a file of settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// git-config(1).
    Git,
    /// `key = value`, with comments that may follow a value.
    Npmrc,
    /// Python's configparser: sections, and values that go on in indented lines.
    Ini,
    /// Java's `.properties`.
    Properties,
    /// `key value`, as in `.tool-versions` and the `.yarnrc` of Yarn 1.
    Words,
    /// TOML.
    Toml,
    /// YAML.
    Yaml,
    /// XML without attributes, as Maven's.
    Xml,
    /// A program, which cannot be filtered, and so never comes in.
    Script,
}

/// A directory that is shown read-only.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Directory {
    /// If given, it is shown only when this program is on PATH.
    pub program: Option<String>,
    /// The variable that says where it is. It may hold a list.
    pub variable: Option<String>,
    /// Where it is otherwise, relative to HOME.
    pub usual: Option<String>,
    /// If there are any, the only parts of it that are shown.
    pub parts: Vec<String>,
    /// The part whose entries are installations, each of which may have registry passwords.
    pub installations: Option<String>,
}

/// A key that holds a registry's token, and how that is sent.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenKey {
    pub(crate) key: Keys,
    /// The value of `Authorization`, with `{}` for the token.
    pub header: Option<String>,
    /// In place of `header`, the key beside it that holds the user whose password it is.
    pub user: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_valid() {
        for file in tools().values().flat_map(|tool| &tool.files) {
            assert!(file.user_path().in_home().is_some(), "{file:?}");
        }
        for token in tools().values().flat_map(|tool| &tool.tokens) {
            assert_ne!(token.header.is_some(), token.user.is_some(), "{token:?}");
        }
    }
}
