//! Where each rule came from, so that every decision can name the line that made it.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// The origin of a rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    /// A line of a policy file or a preset.
    Line(String, usize),
    /// A command-line flag, with its value.
    Flag(String),
    /// Something that Cofferdam adds by itself, and what it is.
    BuiltIn(String),
    /// A key in the user's own settings for some tool.
    Setting(String),
    /// A grant from `cofferdam allow`, in words. Unlike a flag, it may have been suggested by a worker, or stored long ago.
    Allowed(String),
}

/// Starts what messages call a preset's text.
pub(crate) const PRESET_PREFIX: &str = "preset ";

impl Source {
    /// Whether it is a line of a preset.
    pub fn is_preset(&self) -> bool {
        matches!(self, Self::Line(file, _) if file.starts_with(PRESET_PREFIX))
    }

    /// A [`Source::BuiltIn`].
    pub fn built_in(what: &str) -> Self {
        Self::BuiltIn(what.into())
    }

    /// `value`, marked as coming from here.
    pub fn gives<T>(self, value: T) -> Sourced<T> {
        Sourced {
            value,
            source: self,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(out, "{file}:{line}"),
            Self::Allowed(text) | Self::Flag(text) | Self::BuiltIn(text) | Self::Setting(text) => {
                out.write_str(text)
            }
        }
    }
}

/// A value and its origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sourced<T> {
    /// What was said.
    pub value: T,
    /// Where it was said.
    pub source: Source,
}

impl<T> Deref for Sourced<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
