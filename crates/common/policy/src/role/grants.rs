//! What a role may reach: files, variables, the network, secrets and other roles.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::net::{NetRule, Published};
use crate::ssh::{Signing, SshAccess, SshGrant};
use crate::{
    Ceiling, Glob, OsPath, PathGrant, PushRule, SettingsFile, Source, Sourced, UserPath, ValueError,
};

/// The keys of a role that give authority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Grants {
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
    pub tool_settings: Option<Sourced<bool>>,
    pub clipboard: Option<Sourced<bool>>,
    pub env: Vec<Sourced<Variable>>,
    pub net: Vec<Sourced<NetRule>>,
    pub ask: Vec<Sourced<NetRule>>,
    pub quiet: Vec<Sourced<NetRule>>,
    pub denial_log: Option<Sourced<bool>>,
    /// From `--ask`: a host that no rule names is put to the user.
    pub asks_for_hosts: Option<Source>,
    pub publish: Vec<Sourced<Published>>,
    pub registries: Option<Sourced<bool>>,
    pub push: Vec<Sourced<PushRule>>,
    pub sign: Option<Sourced<Signing>>,
    pub ssh: Vec<Sourced<SshGrant>>,
    /// Filled in from `sign` and `ssh` when the policy is resolved.
    pub ssh_access: SshAccess,
    pub secrets: Vec<Sourced<String>>,
    pub tools: Option<Vec<Sourced<String>>>,
    pub may_ask: Ceiling,
}

impl Grants {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.borrow.extend(other.borrow);
        self.hide.extend(other.hide);
        self.env.extend(other.env);
        self.net.extend(other.net);
        self.ask.extend(other.ask);
        self.quiet.extend(other.quiet);
        self.denial_log = other.denial_log.or(self.denial_log.take());
        self.asks_for_hosts = other.asks_for_hosts.or(self.asks_for_hosts.take());
        self.publish.extend(other.publish);
        self.push.extend(other.push);
        self.ssh.extend(other.ssh);
        self.sign = other.sign.or(self.sign.take());
        self.registries = other.registries.or(self.registries.take());
        self.tool_settings = other.tool_settings.or(self.tool_settings.take());
        self.secrets.extend(other.secrets);
        if let Some(more) = other.tools {
            self.tools.get_or_insert_default().extend(more);
        }
        self.repository = other.repository.or(self.repository.take());
        self.dotfiles.extend(other.dotfiles);
        self.settings.extend(other.settings);
        self.clipboard = other.clipboard.or(self.clipboard.take());
        self.home = match (self.home.take(), other.home) {
            // Every preset extends the default, which must not undo another's kept HOME.
            (Some(own), Some(added)) if added.source.is_preset() && added.value < own.value => {
                Some(own)
            }
            (own, added) => added.or(own),
        };
        self.may_ask.extend(other.may_ask);
        self.names_files |= other.names_files;
    }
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
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        {
            return Err(format!("{name:?} is not the name of an environment variable").into());
        }
        if text.as_bytes().contains(&0) {
            return Err(format!("the value of {name} holds a NUL byte").into());
        }
        Ok(Self {
            name,
            value: parts.next().map(|value| OsString::from_vec(value.to_vec())),
        })
    }
}
