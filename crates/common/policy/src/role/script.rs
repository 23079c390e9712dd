//! A tool that is a function in Python or JavaScript.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::OsPath;

/// The keys of a role's `function`. The function has the role's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// What it is written in.
    pub language: Language,
    /// The file that defines it.
    pub file: OsPath,
    /// A program's name, or its path.
    pub interpreter: String,
    /// The other files and directories that it loads.
    pub code: Vec<OsPath>,
    /// For Python: the name by which `file` is imported, if that is not its own.
    pub module: Option<String>,
    /// For Python: where imports are looked for, besides the interpreter's own places.
    pub search_path: Vec<OsPath>,
}

/// A language that has an SDK.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Language {
    Python,
    JavaScript,
}

impl Script {
    /// Its file, and then the rest of its code.
    pub fn paths(&self) -> impl Iterator<Item = &OsPath> {
        [&self.file].into_iter().chain(&self.code)
    }
}

/// As it is written in a policy, without what is only for loading it.
impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = match self.language {
            Language::Python => "python",
            Language::JavaScript => "node",
        };
        let code = Vec::from_iter(self.code.iter().map(ToString::to_string));
        write!(
            out,
            "{{ {key} = {:?}, interpreter = {:?}, code = {code:?} }}",
            self.file.to_string(),
            self.interpreter
        )
    }
}
