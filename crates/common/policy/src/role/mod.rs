//! A role: the authority that one kind of worker has.

mod flow;
mod grants;
mod kind;
mod limits;
mod script;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::flow::{ToolFlow, TrustedField};
pub use self::grants::{Grants, Home, Variable};
pub use self::kind::{Kind, Remote};
pub use self::limits::{Limit, Limits};
pub use self::script::{Language, Script};
use crate::flow::Effect;
use crate::{Denial, Source, Sourced};

/// The keys of `[roles.NAME]`, which `docs/reference/policy.md` describes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Role {
    pub grants: Grants,
    pub kind: Kind,
    pub flow: ToolFlow,
    pub limits: Limits,
    /// Flags on the command line add to this role, so a denial may suggest one.
    pub takes_flags: bool,
    /// It has no table of its own, and takes its grants from `main`'s.
    pub shares_main: bool,
}

impl Role {
    /// Adds `other` to this role: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.grants.extend(other.grants);
        self.kind.extend(other.kind);
        self.flow.extend(other.flow);
        self.limits = other.limits.or(self.limits);
        self.takes_flags |= other.takes_flags;
    }

    /// The roles that this one may call.
    pub fn tools(&self) -> &[Sourced<String>] {
        self.grants.tools.as_deref().unwrap_or_default()
    }

    /// Whether programs under this role may build sandboxes of their own.
    pub fn is_nested(&self) -> bool {
        self.kind.nested.as_ref().is_some_and(|nested| nested.value)
    }

    /// Whether its programs get the user's settings for git, package managers and the like.
    pub fn has_tool_settings(&self) -> bool {
        self.grants
            .tool_settings
            .as_ref()
            .is_none_or(|flag| flag.value)
    }

    /// Whether the role's workers each run in a virtual machine.
    pub fn is_in_vm(&self) -> bool {
        self.kind.vm.as_ref().is_some_and(|vm| vm.value)
    }

    /// Whether anything can reach the role, or be reached by it, over the network.
    pub fn has_network(&self) -> bool {
        !(self.grants.net.is_empty()
            && self.grants.ask.is_empty()
            && self.grants.asks_for_hosts.is_none()
            && self.grants.publish.is_empty())
    }

    /// What the role's tool does. A command acts only by requests, and those are judged one by one.
    pub fn effect(&self) -> Effect {
        let presumed = if self.kind.command.is_some() {
            Effect::Reads
        } else {
            Effect::Spends
        };
        self.flow
            .effect
            .as_ref()
            .map_or(presumed, |effect| effect.value)
    }

    /// The program that the role is for, and its first arguments.
    pub fn program(&self) -> Option<&Sourced<Vec<String>>> {
        self.kind.command.as_ref().or(self.kind.server.as_ref())
    }

    /// Whether it is for an MCP server, here or remote.
    pub fn is_server(&self) -> bool {
        self.server_source().is_some()
    }

    /// The line that names that server.
    pub(crate) fn server_source(&self) -> Option<&Source> {
        let local = self.kind.server.as_ref().map(|server| &server.source);
        local.or(self.kind.remote.as_ref().map(|remote| &remote.source))
    }

    /// Whether a function of the executable's serves it, and not a command, a server or a script.
    pub fn needs_function(&self) -> bool {
        self.kind.command.is_none() && self.kind.script.is_none() && !self.is_server()
    }

    /// Whether one worker serves all of the role's calls. A server is slow to start, and has state.
    pub fn lasts_for_run(&self) -> bool {
        self.kind
            .lasts
            .as_ref()
            .map_or(self.is_server(), |lasts| lasts.value)
    }

    /// Whether every call to the role is held.
    pub fn is_always_reviewed(&self) -> bool {
        self.flow.review.as_ref().is_some_and(|always| always.value)
    }

    /// A denial for this role, whose name is `name`.
    pub fn deny(&self, name: &str, action: impl Into<String>) -> Denial {
        self.own(Denial::new(name, action))
    }

    /// `denial`, with a remedy that suits the way that this role got its grants.
    pub fn own(&self, denial: Denial) -> Denial {
        Denial {
            by_flag: denial.by_flag || self.takes_flags,
            by_main: self.shares_main,
            ..denial
        }
    }

    /// The line that lets this role call `tool`.
    pub fn may_call(&self, tool: &str) -> Option<&Source> {
        self.tools()
            .iter()
            .find(|listed| listed.value == tool)
            .map(|listed| &listed.source)
    }

    /// The line that lets a caller give this command role `arguments`.
    pub fn accepts(&self, arguments: &[OsString]) -> Option<&Source> {
        let command = self.kind.command.as_ref()?;
        let Some(patterns) = &self.kind.args else {
            return Some(&command.source);
        };
        patterns
            .iter()
            .find(|pattern| pattern.matches(arguments))
            .map(|pattern| &pattern.source)
    }
}
