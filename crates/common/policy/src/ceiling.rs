//! What an agent may ask to have added to a role while it runs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::net::{Host, NetRule};
use crate::{Access, OsPath, Sourced};

/// The keys of `may_ask`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Ceiling {
    pub read: Vec<Sourced<OsPath>>,
    pub write: Vec<Sourced<OsPath>>,
    pub net: Vec<Sourced<NetRule>>,
}

impl Ceiling {
    /// Whether there is nothing to ask for.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.net.extend(other.net);
    }
}

/// One further grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum GrantRequest {
    Path(OsPath, Access),
    Host(Host),
}

impl fmt::Display for GrantRequest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path, access) => write!(out, "{access} {path}"),
            Self::Host(host) => write!(out, "reach {host}"),
        }
    }
}
