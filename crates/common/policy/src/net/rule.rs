//! One entry of `net` or `ask`: `[METHODS] [SCHEME://]HOST[:PORT][/PATH]`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::host::{default_port, split_port, split_scheme};
use super::path::{RequestPath, literal};
use super::{Host, Origin};
use crate::ValueError;

/// A set of hosts and ports, perhaps narrowed to some methods and paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetRule {
    text: String,
    /// Empty means any.
    methods: Vec<String>,
    secure: Option<bool>,
    hosts: Hosts,
    ports: Vec<u16>,
    path: Option<String>,
    /// It is, or is a part of, a rule for any public host.
    is_public_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Hosts {
    One(Host),
    /// Every name that ends with this, which starts with a dot.
    Beneath(String),
    AnyPublic,
}

impl FromStr for NetRule {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::parse(text.trim())
            .map_err(|reason| format!("{text:?} is not a network rule: {reason}").into())
    }
}

impl NetRule {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let (methods, target) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        let methods = methods
            .split([',', '|', ' ', '\t'])
            .filter(|method| !method.is_empty());
        let methods: Vec<String> = methods.map(str::to_ascii_uppercase).collect();
        if let Some(bad) = methods
            .iter()
            .find(|method| !method.bytes().all(|byte| byte.is_ascii_uppercase()))
        {
            return Err(
                format!("{bad:?} is not an HTTP method; give each host a rule of its own").into(),
            );
        }
        let (secure, target) = split_scheme(target)?;
        let (authority, path) = target.split_at(target.find('/').unwrap_or(target.len()));
        let (host, port) = split_port(authority)?;
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Hosts::AnyPublic,
            Some(parent) if let Ok(Host::Name(parent)) = parent.parse() => {
                Hosts::Beneath(format!(".{parent}"))
            }
            _ if host.contains('*') => {
                return Err("a wildcard stands for whole labels, as in *.example.com".into());
            }
            _ => Hosts::One(host.parse()?),
        };
        let is_range =
            matches!(hosts, Hosts::One(Host::Address(_))) && secure.is_none() && port.is_none();
        if is_range && path.get(1..).is_some_and(|bits| bits.parse::<u8>().is_ok()) {
            return Err("address ranges are not supported; name each address".into());
        }
        if path.contains(['?', '#']) {
            return Err("a rule cannot depend on the query".into());
        }
        if !path.is_empty() && RequestPath::parse(path)?.is_ambiguous() {
            return Err("its path holds a `.` or `..` segment".into());
        }
        let ports = port
            .or(secure.map(default_port))
            .map_or(vec![80, 443], |port| vec![port]);
        // A pasted `https://example.com/` means the site, not its front page.
        let is_whole_host = path.is_empty() || (path == "/" && methods.is_empty());
        let path = (!is_whole_host).then(|| path.to_string());
        Ok(Self {
            text: text.into(),
            methods,
            secure,
            is_public_only: hosts == Hosts::AnyPublic,
            hosts,
            ports,
            path,
        })
    }

    /// The rule for one method at one URL.
    pub fn exactly(method: &str, origin: &Origin, target: &str) -> Self {
        let path = target.split('?').next().unwrap_or_default();
        Self {
            text: format!("{method} {origin}{path}"),
            methods: vec![method.into()],
            secure: Some(origin.secure),
            hosts: Hosts::One(origin.host.clone()),
            ports: vec![origin.port],
            path: Some(literal(path)),
            is_public_only: false,
        }
    }

    /// Whether judging its requests means opening TLS.
    pub fn needs_certificate(&self) -> bool {
        !self.is_whole_host() && self.secure != Some(false)
    }

    /// Whether the rule says nothing about requests.
    pub fn is_whole_host(&self) -> bool {
        self.methods.is_empty() && self.path.is_none()
    }

    /// Whether the rule allows a method that does more than read.
    pub fn writes(&self) -> bool {
        self.methods.is_empty()
            || self
                .methods
                .iter()
                .any(|method| method != "GET" && method != "HEAD")
    }

    /// Whether the rule is for any public host.
    pub fn is_any_host(&self) -> bool {
        self.hosts == Hosts::AnyPublic
    }

    /// The ports that the rule opens.
    pub fn ports(&self) -> &[u16] {
        &self.ports
    }

    /// The rule's host, if that is an address.
    pub fn address(&self) -> Option<IpAddr> {
        if let Hosts::One(host) = &self.hosts {
            host.address()
        } else {
            None
        }
    }

    /// Whether `host` is one of the rule's.
    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(one), host) => one.is_same(host),
            (Hosts::Beneath(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Beneath(_), Host::Address(_)) => false,
            (Hosts::AnyPublic, host) => host.may_be_public(),
        }
    }

    /// Whether the rule lets DNS records of `host` be read. A rule for any public host does not,
    /// since a record has no address by which to tell that it is private.
    pub fn covers_records(&self, host: &Host) -> bool {
        self.is_whole_host() && !self.is_public_only && self.covers_host(&host.without_service())
    }

    /// Whether some host is both this rule's and `other`'s.
    pub fn shares_host(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (Hosts::One(host), _) => other.covers_host(host),
            (_, Hosts::One(host)) => self.covers_host(host),
            (Hosts::Beneath(one), Hosts::Beneath(other)) => {
                one.ends_with(other) || other.ends_with(one)
            }
            _ => true,
        }
    }

    /// Whether every host of `other` is one of this rule's.
    pub fn has_hosts_of(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (_, Hosts::One(host)) => self.covers_host(host),
            (Hosts::Beneath(outer), Hosts::Beneath(inner)) => inner.ends_with(outer),
            (Hosts::AnyPublic, Hosts::Beneath(inner)) => !inner.ends_with(".localhost"),
            (hosts, _) => *hosts == Hosts::AnyPublic,
        }
    }

    /// Whether `host` and `port` are among the rule's.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.ports.contains(&port) && self.covers_host(host)
    }

    /// Whether the rule is about `origin`.
    pub fn covers_origin(&self, origin: &Origin) -> bool {
        self.secure.is_none_or(|secure| secure == origin.secure)
            && self.covers(&origin.host, origin.port)
    }

    /// Whether this request is surely one of the rule's.
    pub fn admits(&self, method: &str, origin: &Origin, target: &str) -> bool {
        self.covers_origin(origin)
            && RequestPath::parse(target).is_ok_and(|path| self.allows(method, &path))
    }

    /// Whether some server could read this request as one of the rule's.
    pub fn might_admit(&self, method: &str, origin: &Origin, target: &str) -> bool {
        self.covers_origin(origin)
            && RequestPath::parse(target)
                .ok()
                .is_none_or(|path| self.might_mean(method, &path))
    }

    /// The part of this rule that is about `host`, if any is.
    pub fn narrowed_to(&self, host: &Host) -> Option<Self> {
        let text = format!("{} (for {host})", self.text);
        self.covers_host(host).then(|| Self {
            text,
            hosts: Hosts::One(host.clone()),
            is_public_only: false,
            ..self.clone()
        })
    }

    /// The part of this rule that is about the hosts of `other`, if any is.
    pub fn within_hosts_of(&self, other: &Self) -> Option<Self> {
        if other.has_hosts_of(self) {
            return Some(self.clone());
        }
        self.has_hosts_of(other).then(|| Self {
            text: format!("{self} (for {other})"),
            hosts: other.hosts.clone(),
            ..self.clone()
        })
    }

    fn has_method(&self, method: &str) -> bool {
        let is_listed = |listed: &String| listed == method || (listed == "GET" && method == "HEAD");
        self.methods.is_empty() || self.methods.iter().any(is_listed)
    }

    pub(crate) fn allows(&self, method: &str, path: &RequestPath) -> bool {
        self.has_method(method) && self.path.as_ref().is_none_or(|pattern| path.fits(pattern))
    }

    pub(crate) fn might_mean(&self, method: &str, path: &RequestPath) -> bool {
        self.has_method(&method.to_ascii_uppercase())
            && self
                .path
                .as_ref()
                .is_none_or(|pattern| path.might_fit(pattern))
    }
}

impl fmt::Display for NetRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}
