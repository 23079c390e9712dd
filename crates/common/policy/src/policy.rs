//! A whole policy: roles, secrets, the network's settings and the model.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::flow::Flow;
use crate::names::MAIN;
use crate::net::{AddressRange, Host, NetRule, Origin};
use crate::{Model, OsPath, Role, Secret, Serve, Sourced};

/// Everything that a run may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Policy {
    pub roles: BTreeMap<String, Role>,
    pub secrets: BTreeMap<String, Sourced<Secret>>,
    pub network: Network,
    pub model: Option<Model>,
    pub flow: Flow,
    pub vm: Vm,
    pub checkpoints: Checkpoints,
    pub serve: Serve,
    /// The user's own parsers: a format's name, and the component that reads it.
    pub parsers: BTreeMap<String, Sourced<OsPath>>,
}

/// The keys of `[network]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// Names that are not looked up, and may be private.
    pub hosts: BTreeMap<String, Sourced<IpAddr>>,
    /// Files of further certificate authorities.
    pub roots: Vec<Sourced<OsPath>>,
    /// The proxy to go through. Empty means none, whatever the environment says.
    pub proxy: Option<Sourced<String>>,
    /// A registry that the user has named, whose address may therefore be private. No file sets this.
    pub named_registry: Option<Host>,
    /// Addresses that a sandbox's client has closed. No file sets this.
    pub denied: Vec<AddressRange>,
    /// The hosts that the client has excepted from that.
    pub never_denied: Vec<NetRule>,
    /// The port of this machine on which the sandbox's own server listens. No file sets this.
    pub servers_port: Option<u16>,
    /// The name beneath which clients reach that server. No file sets this.
    pub servers_domain: Option<String>,
}

impl Network {
    /// Whether `host` is beneath the domain of the sandbox's own server, and so may lead there through a proxy.
    pub fn is_servers_name(&self, host: &Host) -> bool {
        let is_beneath = |domain: &String| host.to_string().ends_with(&format!(".{domain}"));
        self.servers_domain.iter().any(is_beneath)
    }

    /// The address that the policy itself gives `host`, which then needs no vetting.
    pub fn pinned(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Name(name) if let Some(pin) = self.hosts.get(name) => Some(pin.value),
            host if host.is_beneath_localhost() => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.address(),
        }
    }

    /// The ranges in which `host` may not be reached.
    pub fn denied_for(&self, host: &Host) -> &[AddressRange] {
        match self.never_denied.iter().any(|rule| rule.covers_host(host)) {
            true => &[],
            false => &self.denied,
        }
    }

    /// Whether a secret sent to `origin` could be read on the way.
    pub fn is_exposed(&self, origin: &Origin) -> bool {
        !origin.secure
            && !self
                .pinned(&origin.host)
                .is_some_and(|address| address.is_loopback())
    }
}

/// The keys of `[vm]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    /// The guest's kernel, if not the newest that is installed.
    pub kernel: Option<Sourced<OsPath>>,
    /// How long a guest may take to start.
    pub boot_timeout: Option<Sourced<Duration>>,
}

/// The keys of `[checkpoint]`. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoints {
    /// Whether a run can be undone.
    pub enabled: Option<Sourced<bool>>,
    /// A larger file is not stored.
    pub largest_file: Option<Sourced<u64>>,
    /// How much all checkpoints together may take.
    pub store: Option<Sourced<u64>>,
}

impl Policy {
    /// Adds `other` to this policy, role by role.
    pub fn extend(&mut self, other: Self) {
        for (name, role) in other.roles {
            self.roles.entry(name).or_default().extend(role);
        }
        self.secrets.extend(other.secrets);
        self.parsers.extend(other.parsers);
        self.network.hosts.extend(other.network.hosts);
        self.network.roots.extend(other.network.roots);
        self.network.proxy = other.network.proxy.or(self.network.proxy.take());
        self.model = other.model.or(self.model.take());
        self.vm.kernel = other.vm.kernel.or(self.vm.kernel.take());
        self.vm.boot_timeout = other.vm.boot_timeout.or(self.vm.boot_timeout.take());
        let (own, more) = (&mut self.checkpoints, other.checkpoints);
        own.enabled = more.enabled.or(own.enabled.take());
        own.largest_file = more.largest_file.or(own.largest_file.take());
        own.store = more.store.or(own.store.take());
        self.serve.extend(other.serve);
        self.flow.extend(other.flow);
    }

    /// Whether anything is declared untrusted. Only then is an unmodified program's flow followed.
    pub fn distrusts_something(&self) -> bool {
        self.declarations()
            .any(|declared| declared.untrusted == Some(true))
    }

    /// Whether `main` may call a function in Python or JavaScript. Then a program that `cofferdam run`
    /// starts is an agent, and may open sessions.
    pub fn has_script_tools(&self) -> bool {
        let tools = self.roles.get(MAIN).map(Role::tools).unwrap_or_default();
        let mut roles = tools.iter().filter_map(|name| self.roles.get(&name.value));
        roles.any(|role| role.kind.script.is_some())
    }

    /// Whether it declares anything confidential.
    pub fn has_confidential_data(&self) -> bool {
        let offers = self
            .roles
            .values()
            .flat_map(|role| role.kind.offers.values());
        let mut all = self.declarations().chain(offers.map(|offer| offer.returns));
        all.any(|declared| declared.confidential == Some(true))
    }

    fn declarations(&self) -> impl Iterator<Item = crate::flow::Declared> {
        let paths = self.flow.paths.iter().map(|path| path.1);
        let origins = self.flow.origins.iter().map(|origin| origin.1);
        let results = self.roles.values().map(|role| role.flow.returns);
        paths.chain(origins).chain(results)
    }

    /// Whether some action is held even when nothing is untrusted.
    pub fn always_reviews_something(&self) -> bool {
        self.roles
            .values()
            .any(|role| !role.grants.ask.is_empty() || role.is_always_reviewed())
    }

    /// The role `main`, which every policy has.
    pub fn main(&mut self) -> &mut Role {
        self.roles.entry(MAIN.into()).or_default()
    }

    /// `start` and every role that it can come to call, each once.
    pub fn reachable_from<'a>(&'a self, start: &'a str) -> Vec<&'a str> {
        let mut found = vec![start];
        let mut next = 0;
        while let Some(name) = found.get(next) {
            for tool in self.roles.get(*name).map(Role::tools).unwrap_or_default() {
                if !found.contains(&tool.as_str()) {
                    found.push(tool);
                }
            }
            next += 1;
        }
        found
    }
}
