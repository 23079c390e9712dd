//! Which arguments a caller may give a command role.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ValueError;
use crate::glob::{sequence_matches, star_matches};

/// Words that match one argument each, where `*` is any text and `**` any further arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArgumentPattern(Vec<String>);

impl ArgumentPattern {
    /// Whether `arguments` fit. A word that starts with `*` never matches an option, since
    /// `push * main` would otherwise let `--exec=...` in.
    pub fn matches(&self, arguments: &[OsString]) -> bool {
        let one = |word: &String, argument: &OsString| {
            let is_smuggled_option = word.starts_with('*') && argument.as_bytes().starts_with(b"-");
            !is_smuggled_option && star_matches(word.as_bytes(), argument.as_bytes())
        };
        sequence_matches(&self.0, arguments, |word| word == "**", one)
    }
}

impl FromStr for ArgumentPattern {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Ok(Self(text.split_whitespace().map(String::from).collect()))
    }
}

impl fmt::Display for ArgumentPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(" "))
    }
}
