//! Host names and origins. Text becomes a [`Host`] once, here, and is never looked at again.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::non_public_reason;
use crate::ValueError;

/// A name in lower case with no final dot, or an address. Decoding one checks it again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[expect(missing_docs)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// The address that this host is by itself. `localhost` is never looked up.
    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Name(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
        }
    }

    /// Whether it is a name such as `app.localhost`, which RFC 6761 gives to loopback.
    pub fn is_beneath_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name.ends_with(".localhost"))
    }

    /// Whether it may be a public host, as far as can be said without looking it up.
    pub fn may_be_public(&self) -> bool {
        !self.is_beneath_localhost() && self.address().and_then(non_public_reason).is_none()
    }

    /// The host that a name such as `_mongodb._tcp.example.com` describes a service of.
    pub fn without_service(&self) -> Self {
        fn parent(name: &str) -> Option<&str> {
            Some(name.strip_prefix('_')?.split_once('.')?.1)
        }
        match self {
            Self::Name(name) if let Some(once) = parent(name) => {
                Self::Name(parent(once).unwrap_or(once).into())
            }
            other => other.clone(),
        }
    }

    /// Equality, with `localhost` the same as 127.0.0.1.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other || (self.address().is_some() && self.address() == other.address())
    }

    /// The narrowest everyday rule that grants this host on `port`.
    pub fn rule_for(&self, port: u16) -> String {
        if matches!(port, 80 | 443) {
            self.to_string()
        } else {
            format!("{self}:{port}")
        }
    }

    /// Splits `host[:port]`.
    pub fn with_port(text: &str) -> Result<(Self, Option<u16>), ValueError> {
        let (host, port) = split_port(text)?;
        Ok((host.parse()?, port))
    }
}

pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), ValueError> {
    if text.contains('@') {
        return Err("a user name or password does not belong in an address; use [secrets]".into());
    }
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => match port.parse() {
            Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
            _ => Err(format!("{port:?} is not a port").into()),
        },
        _ => Ok((text, None)),
    }
}

impl FromStr for Host {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        if !text.is_ascii() {
            return Err(format!(
                "{text:?} is not ASCII; write an international name in its xn-- form"
            )
            .into());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_numeric = last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x");
        if name.len() > 253 || !name.split('.').all(is_label) || is_numeric {
            return Err(format!("{text:?} is not a host name or an address").into());
        }
        Ok(Self::Name(name))
    }
}

impl TryFrom<String> for Host {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(out),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Origin {
    /// The scheme is `https`.
    pub secure: bool,
    pub host: Host,
    pub port: u16,
}

/// Splits off `http://` or `https://`, and says whether it was the latter.
pub(super) fn split_scheme(text: &str) -> Result<(Option<bool>, &str), ValueError> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Ok((None, text));
    };
    match scheme.to_ascii_lowercase().as_str() {
        "https" | "wss" => Ok((Some(true), rest)),
        "http" | "ws" => Ok((Some(false), rest)),
        _ => Err(format!(
            "the scheme {scheme:?} is not http or https; for plain TCP, write HOST:PORT"
        )
        .into()),
    }
}

pub(super) fn default_port(secure: bool) -> u16 {
    if secure { 443 } else { 80 }
}

impl Origin {
    /// Splits a URL into its origin and the rest.
    pub fn split_url(url: &str) -> Result<(Self, &str), ValueError> {
        let (Some(secure), rest) = split_scheme(url.trim())? else {
            return Err(format!("{url:?} does not start with https:// or http://").into());
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (host, port) = Host::with_port(authority)?;
        Ok((
            Self {
                secure,
                host,
                port: port.unwrap_or(default_port(secure)),
            },
            rest,
        ))
    }

    /// Equality, with `localhost` the same as 127.0.0.1.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.secure, self.port) == (other.secure, other.port) && self.host.is_same(&other.host)
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> String {
        let Self { secure, host, port } = self;
        if *port == default_port(*secure) {
            host.to_string()
        } else {
            format!("{host}:{port}")
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}://{}",
            if self.secure { "https" } else { "http" },
            self.authority()
        )
    }
}
