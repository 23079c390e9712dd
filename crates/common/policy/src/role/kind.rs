//! What a role's worker runs, and how that is hosted.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::flow::ToolFlow;
use super::script::Script;
use crate::net::{NetRule, Origin};
use crate::{ArgumentPattern, ImageName, Sourced, ValueError};

/// The keys that say what kind of worker a role has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Kind {
    pub command: Option<Sourced<Vec<String>>>,
    pub args: Option<Vec<Sourced<ArgumentPattern>>>,
    pub fallback: Option<Sourced<bool>>,
    pub server: Option<Sourced<Vec<String>>>,
    /// `server`, if that is a URL.
    pub remote: Option<Sourced<Remote>>,
    /// The server's tools that may be called, each with the keys that are about flow.
    pub offers: BTreeMap<String, ToolFlow>,
    /// `function`.
    pub script: Option<Sourced<Script>>,
    /// Whether `lifetime` is `"run"`.
    pub lasts: Option<Sourced<bool>>,
    pub nested: Option<Sourced<bool>>,
    /// The image that takes the place of the host's system.
    pub image: Option<Sourced<ImageName>>,
    /// Whether `wall` is `"vm"`.
    pub vm: Option<Sourced<bool>>,
    /// It belongs to one of Cofferdam's own tools.
    pub is_built_in: bool,
}

impl Kind {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        if let Some(more) = other.args {
            self.args.get_or_insert_default().extend(more);
        }
        self.command = other.command.or(self.command.take());
        if other.server.is_some() || other.remote.is_some() {
            (self.server, self.remote) = (other.server, other.remote);
        }
        self.offers.extend(other.offers);
        self.script = other.script.or(self.script.take());
        self.lasts = other.lasts.or(self.lasts.take());
        self.fallback = other.fallback.or(self.fallback.take());
        self.nested = other.nested.or(self.nested.take());
        self.image = other.image.or(self.image.take());
        self.vm = other.vm.or(self.vm.take());
    }
}

/// An MCP server that is reached by Streamable HTTP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// Where it is.
    pub origin: Origin,
    /// The path and the query.
    pub target: String,
}

impl Remote {
    /// The requests that the transport makes.
    pub fn rules(&self) -> [NetRule; 3] {
        ["POST", "GET", "DELETE"].map(|method| NetRule::exactly(method, &self.origin, &self.target))
    }
}

impl FromStr for Remote {
    type Err = ValueError;

    fn from_str(url: &str) -> Result<Self, ValueError> {
        let (origin, rest) = Origin::split_url(url)?;
        let slash = if rest.starts_with('/') { "" } else { "/" };
        let remote = Self {
            origin,
            target: format!("{slash}{rest}"),
        };
        let [post, ..] = remote.rules();
        if rest.contains('#') || !post.admits("POST", &remote.origin, &remote.target) {
            return Err("its path is not one that a request can have".into());
        }
        Ok(remote)
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.target)
    }
}
