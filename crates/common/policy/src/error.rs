//! A value that is not valid, wherever it was written.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is wrong with one value, such as a size, a host or a pattern. The caller knows where the
/// value came from, and a [`PolicyError`](crate::PolicyError) adds that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ValueError(String);

impl From<String> for ValueError {
    fn from(fault: String) -> Self {
        Self(fault)
    }
}

impl From<&str> for ValueError {
    fn from(fault: &str) -> Self {
        Self(fault.into())
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for ValueError {}
