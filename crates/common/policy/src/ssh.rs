//! Signing and logging in with keys that stay in the user's ssh-agent.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::net::Host;
use crate::{Denial, OsPath, Policy, Source, Sourced, ValueError};

/// How a policy names a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyName {
    /// As `ssh-add -l` prints it.
    Fingerprint(String),
    /// The public key itself, as a line of a `.pub` file.
    Text(String),
    /// A public key's file, or a private key's that has one beside it.
    File(OsPath),
}

impl From<&str> for KeyName {
    fn from(text: &str) -> Self {
        match text.strip_prefix("key::") {
            Some(key) => Self::Text(key.into()),
            None if text.starts_with("SHA256:") => Self::Fingerprint(text.into()),
            None if text.contains(" AAAA") => Self::Text(text.into()),
            None => Self::File(text.into()),
        }
    }
}

/// A role's `sign`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signing {
    /// Commits are unsigned, whatever the user's git settings say.
    Off,
    /// With the key that those settings name.
    UsersKey,
    /// With this key.
    Key(KeyName),
}

/// One entry of a role's `ssh`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshGrant {
    /// `None` stands for the ssh remotes of the repository around the working directory.
    pub to: Option<SshDestination>,
    /// `None` stands for the keys that the user's ssh config has for the host.
    pub key: Option<KeyName>,
}

/// `[USER@]HOST[:PORT]`, where the host may be an alias in the user's ssh config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct SshDestination {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for SshDestination {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (user, place) = text
            .rsplit_once('@')
            .map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = Host::with_port(place)?;
        let host = match host {
            // An alias keeps its case.
            Host::Name(_) => place.split(':').next().unwrap_or(place).into(),
            Host::Address(address) => address.to_string(),
        };
        // Both become arguments of ssh, and words of its config.
        let is_plain = |word: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
        };
        if !(is_plain(&host) && user.is_none_or(is_plain)) {
            return Err(format!("{text:?} is not of the form [USER@]HOST[:PORT]").into());
        }
        Ok(Self {
            user: user.map(String::from),
            host,
            port,
        })
    }
}

impl SshDestination {
    /// Where git would log in for `url`, if it would use ssh.
    pub fn of_git_url(url: &str) -> Option<Self> {
        let place = match url.split_once("://") {
            Some(("ssh", rest)) => rest.split('/').next()?,
            Some(_) => return None,
            None => {
                url.split_once(':')
                    .filter(|(_, path)| !path.starts_with(':'))?
                    .0
            }
        };
        place.parse().ok()
    }
}

impl fmt::Display for SshDestination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.user
            .iter()
            .try_for_each(|user| write!(out, "{user}@"))?;
        out.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(out, ":{port}"))
    }
}

/// A public key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey {
    /// In ssh's wire format.
    pub blob: Vec<u8>,
    /// As a line of a `.pub` file, without a comment.
    pub text: String,
    /// As `ssh-add -l` prints it.
    pub fingerprint: String,
}

/// An account that a role may log in to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Login {
    /// What the user calls the host.
    pub alias: String,
    pub user: String,
    pub host: Host,
    pub port: u16,
    /// From the user's `known_hosts`.
    pub host_keys: Vec<PublicKey>,
    /// The user's own, for this account.
    pub keys: Vec<PublicKey>,
    pub source: Source,
}

impl fmt::Display for Login {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}:{}", self.user, self.host, self.port)
    }
}

/// What a role's `sign` and `ssh` come to on this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct SshAccess {
    pub signing_key: Option<Sourced<PublicKey>>,
    pub logins: Vec<Login>,
}

impl SshAccess {
    /// Whether there is no use for an agent.
    pub fn is_empty(&self) -> bool {
        self.signing_key.is_none() && self.logins.is_empty()
    }
}

impl Policy {
    /// Whether the role `name` may sign for git with `key`. Returns what the audit log calls that,
    /// and the line that allows it.
    pub fn decide_signing(&self, name: &str, key: &[u8]) -> Result<(String, &Source), Denial> {
        const ACTION: &str = "sign for git";
        let role = self.role_or_denial(name, || ACTION.into())?;
        match &role.grants.ssh_access.signing_key {
            Some(own) if own.blob == key => {
                Ok((format!("{ACTION} with {}", own.fingerprint), &own.source))
            }
            Some(own) => Err(role.deny(name, ACTION).because(format!(
                "{} allows only the key {}",
                own.source, own.fingerprint
            ))),
            None => Err(role.deny(name, ACTION).because("the role has no `sign`")),
        }
    }

    /// The same, for logging in as `user` to the server that has `host_key`.
    pub fn decide_login(
        &self,
        name: &str,
        key: &[u8],
        user: &str,
        host_key: &[u8],
    ) -> Result<(String, &Source), Denial> {
        let action = format!(
            "log in as {:?} over ssh",
            String::from_iter(user.chars().take(64))
        );
        let role = self.role_or_denial(name, || action.clone())?;
        let mut reason = "the server's key is not in your known_hosts for any host in `ssh`".into();
        for login in role
            .grants
            .ssh_access
            .logins
            .iter()
            .filter(|login| login.host_keys.iter().any(|known| known.blob == host_key))
        {
            match login.keys.iter().find(|own| own.blob == key) {
                Some(own) if login.user == user => {
                    return Ok((
                        format!("log in to {login} with {}", own.fingerprint),
                        &login.source,
                    ));
                }
                _ => reason = format!("{} allows only {login}, with its own keys", login.source),
            }
        }
        Err(role.deny(name, action).because(reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_url_that_git_gives_to_ssh_has_a_destination() {
        let destination = |url| SshDestination::of_git_url(url).map(|found| found.to_string());
        assert_eq!(destination("git@Work:a/b.git").unwrap(), "git@Work");
        assert_eq!(
            destination("ssh://me@a.test:2222/b").unwrap(),
            "me@a.test:2222"
        );
        for url in [
            "https://a.test/b",
            "../a:b",
            "ext::sh",
            "-oProxyCommand=a:b",
            "a b@c:d",
            "/a",
        ] {
            assert_eq!(destination(url), None, "{url}");
        }
    }
}
