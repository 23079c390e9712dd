//! Paths in messages.

use std::ffi::OsString;
use std::fmt;
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path that can be serialised whatever its bytes. `PathBuf` refuses those that are not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OsPath(OsString);

impl OsPath {
    /// This path as a policy means it: `~` is `home`, and a relative path starts at `directory`.
    pub fn anchored(&self, directory: &Path, home: &Path) -> PathBuf {
        let whole = match self.strip_prefix("~") {
            Ok(rest) => home.join(rest),
            Err(_) => directory.join(self),
        };
        whole.components().collect()
    }

    /// This path with each `..` applied to the text before it, as if there were no links.
    pub fn without_dots(&self) -> PathBuf {
        let mut plain = PathBuf::new();
        for component in self.components() {
            match component {
                Component::ParentDir => drop(plain.pop()),
                other => plain.push(other),
            }
        }
        plain
    }
}

impl<P: Into<PathBuf>> From<P> for OsPath {
    fn from(path: P) -> Self {
        Self(path.into().into())
    }
}

impl Deref for OsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for OsPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl fmt::Display for OsPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.display().fmt(out)
    }
}
