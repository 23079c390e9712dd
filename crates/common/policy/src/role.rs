//! A role: the authority that one kind of worker has.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::flow::{Declared, Effect};
use crate::net::NetRule;
use crate::units::{show_duration, show_size};
use crate::{
    ArgumentPattern, Ceiling, Denial, Glob, OsPath, PathGrant, SettingsFile, Source, Sourced, UserPath,
    ValueError,
};

/// The keys of `[roles.NAME]`, which `docs/policy.md` describes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Role {
    pub read: Vec<Sourced<PathGrant>>,
    pub write: Vec<Sourced<PathGrant>>,
    /// `read` or `write` is present, even if empty.
    pub names_files: bool,
    pub borrow: Vec<Sourced<OsPath>>,
    pub hide: Vec<Sourced<Glob>>,
    pub repository: Option<Sourced<bool>>,
    pub home: Option<Sourced<Home>>,
    pub dotfiles: Vec<Sourced<UserPath>>,
    pub settings: Vec<Sourced<SettingsFile>>,
    pub clipboard: Option<Sourced<bool>>,
    pub env: Vec<Sourced<Variable>>,
    pub net: Vec<Sourced<NetRule>>,
    pub ask: Vec<Sourced<NetRule>>,
    pub publish: Vec<Sourced<u16>>,
    pub secrets: Vec<Sourced<String>>,
    pub tools: Option<Vec<Sourced<String>>>,
    pub command: Option<Sourced<Vec<String>>>,
    pub args: Option<Vec<Sourced<ArgumentPattern>>>,
    pub fallback: Option<Sourced<bool>>,
    pub server: Option<Sourced<Vec<String>>>,
    /// The server's tools that may be called, each with the keys that are about flow.
    pub offers: BTreeMap<String, Role>,
    /// Whether `lifetime` is `"run"`.
    pub lasts: Option<Sourced<bool>>,
    pub nested: Option<Sourced<bool>>,
    /// Whether `wall` is `"vm"`.
    pub vm: Option<Sourced<bool>>,
    pub returns: Declared,
    pub effect: Option<Sourced<Effect>>,
    pub destinations: Vec<String>,
    pub trusted_fields: Vec<String>,
    /// Whether it is `"always"`.
    pub review: Option<Sourced<bool>>,
    pub may_ask: Ceiling,
    pub limits: Limits,
    /// Flags on the command line add to this role, so a denial may suggest one.
    pub takes_flags: bool,
    /// It has no table of its own, and takes its grants from `main`'s.
    pub shares_main: bool,
    /// It belongs to one of Cofferdam's own tools.
    pub is_built_in: bool,
}

/// How much of a role's private HOME outlives a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Home {
    /// Nothing.
    #[default]
    Fresh,
    /// The package managers' caches, for this project and role.
    Caches,
    /// Everything, for this project and role.
    Kept,
}

/// `NAME`, to pass the user's value on, or `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Variable {
    pub name: String,
    pub value: Option<OsString>,
}

impl Variable {
    /// Reads either form.
    pub fn parse(text: &std::ffi::OsStr) -> Result<Self, ValueError> {
        use std::os::unix::ffi::{OsStrExt, OsStringExt};
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        {
            return Err(format!("{name:?} is not the name of an environment variable").into());
        }
        if text.as_bytes().contains(&0) {
            return Err(format!("the value of {name} holds a NUL byte").into());
        }
        Ok(Self { name, value: parts.next().map(|value| OsString::from_vec(value.to_vec())) })
    }
}

/// The keys of `limits`. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Limits {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub time: Option<Duration>,
    pub output: Option<u64>,
    pub scratch: Option<u64>,
}

impl Limits {
    /// These limits, and `fallback`'s wherever these are silent.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            memory: self.memory.or(fallback.memory),
            processes: self.processes.or(fallback.processes),
            time: self.time.or(fallback.time),
            output: self.output.or(fallback.output),
            scratch: self.scratch.or(fallback.scratch),
        }
    }
}

/// One limit that was reached, with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Limit {
    Memory(u64),
    Processes(u64),
    Time(Duration),
    Output(u64),
    Scratch(u64),
}

impl Limit {
    /// How to raise it for `role`.
    pub fn remedy(self, role: &str) -> String {
        let (flag, key) = match self {
            Self::Memory(_) => ("--memory SIZE, or ", "memory"),
            Self::Time(_) => ("--timeout DURATION, or ", "time"),
            Self::Processes(_) => ("", "processes"),
            Self::Output(_) => ("", "output"),
            Self::Scratch(_) => ("", "scratch"),
        };
        format!("{}set roles.{role}.limits.{key}", if role == crate::MAIN { flag } else { "" })
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Memory(bytes) => write!(out, "the memory limit of {}", show_size(bytes)),
            Self::Processes(count) => write!(out, "the limit of {count} processes"),
            Self::Time(time) => write!(out, "the time limit of {}", show_duration(time)),
            Self::Output(bytes) => write!(out, "the output limit of {}", show_size(bytes)),
            Self::Scratch(bytes) => write!(out, "the scratch space limit of {}", show_size(bytes)),
        }
    }
}

impl Role {
    /// Adds `other` to this role: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        fn grow<T>(list: &mut Option<Vec<T>>, more: Option<Vec<T>>) {
            if let Some(more) = more {
                list.get_or_insert_default().extend(more);
            }
        }
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.borrow.extend(other.borrow);
        self.hide.extend(other.hide);
        self.env.extend(other.env);
        self.net.extend(other.net);
        self.ask.extend(other.ask);
        self.publish.extend(other.publish);
        self.secrets.extend(other.secrets);
        grow(&mut self.tools, other.tools);
        grow(&mut self.args, other.args);
        self.repository = other.repository.or(self.repository.take());
        self.dotfiles.extend(other.dotfiles);
        self.settings.extend(other.settings);
        self.clipboard = other.clipboard.or(self.clipboard.take());
        self.home = match (self.home.take(), other.home) {
            // Every preset extends the default, which must not undo another's kept HOME.
            (Some(own), Some(added)) if added.source.is_preset() && added.value < own.value => Some(own),
            (own, added) => added.or(own),
        };
        self.command = other.command.or(self.command.take());
        self.server = other.server.or(self.server.take());
        self.offers.extend(other.offers);
        self.lasts = other.lasts.or(self.lasts.take());
        self.fallback = other.fallback.or(self.fallback.take());
        self.nested = other.nested.or(self.nested.take());
        self.vm = other.vm.or(self.vm.take());
        self.returns = other.returns.or(self.returns);
        self.effect = other.effect.or(self.effect.take());
        self.review = other.review.or(self.review.take());
        self.destinations.extend(other.destinations);
        self.trusted_fields.extend(other.trusted_fields);
        self.may_ask.extend(other.may_ask);
        self.limits = other.limits.or(self.limits);
        self.names_files |= other.names_files;
        self.takes_flags |= other.takes_flags;
    }

    /// The roles that this one may call.
    pub fn tools(&self) -> &[Sourced<String>] {
        self.tools.as_deref().unwrap_or_default()
    }

    /// Whether programs under this role may build sandboxes of their own.
    pub fn is_nested(&self) -> bool {
        self.nested.as_ref().is_some_and(|nested| nested.value)
    }

    /// Whether the role's workers each run in a virtual machine.
    pub fn is_in_vm(&self) -> bool {
        self.vm.as_ref().is_some_and(|vm| vm.value)
    }

    /// Whether anything can reach the role, or be reached by it, over the network.
    pub fn has_network(&self) -> bool {
        !(self.net.is_empty() && self.ask.is_empty() && self.publish.is_empty())
    }

    /// What the role's tool does. A command acts only by requests, and those are judged one by one.
    pub fn effect(&self) -> Effect {
        let presumed = if self.command.is_some() { Effect::Reads } else { Effect::Spends };
        self.effect.as_ref().map_or(presumed, |effect| effect.value)
    }

    /// The program that the role is for, and its first arguments.
    pub fn program(&self) -> Option<&Sourced<Vec<String>>> {
        self.command.as_ref().or(self.server.as_ref())
    }

    /// Whether one worker serves all of the role's calls. A server is slow to start, and has state.
    pub fn lasts_for_run(&self) -> bool {
        self.lasts.as_ref().map_or(self.server.is_some(), |lasts| lasts.value)
    }

    /// Whether every call to the role is held.
    pub fn is_always_reviewed(&self) -> bool {
        self.review.as_ref().is_some_and(|always| always.value)
    }

    /// A denial for this role, whose name is `name`.
    pub fn deny(&self, name: &str, action: impl Into<String>) -> Denial {
        self.own(Denial::new(name, action))
    }

    /// `denial`, with a remedy that suits the way that this role got its grants.
    pub fn own(&self, denial: Denial) -> Denial {
        Denial { by_flag: denial.by_flag || self.takes_flags, by_main: self.shares_main, ..denial }
    }

    /// The line that lets this role call `tool`.
    pub fn may_call(&self, tool: &str) -> Option<&Source> {
        self.tools().iter().find(|listed| listed.value == tool).map(|listed| &listed.source)
    }

    /// The line that lets a caller give this command role `arguments`.
    pub fn accepts(&self, arguments: &[OsString]) -> Option<&Source> {
        let command = self.command.as_ref()?;
        let Some(patterns) = &self.args else { return Some(&command.source) };
        patterns.iter().find(|pattern| pattern.matches(arguments)).map(|pattern| &pattern.source)
    }
}
