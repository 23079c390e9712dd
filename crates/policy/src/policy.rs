//! A whole policy: roles, secrets, the network's settings and the model.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::flow::Flow;
use crate::net::{Host, NetRule, Origin};
use crate::{OsPath, Role, Source, Sourced, Variable};

/// The role of the agent, or of the command after `run --`.
pub const MAIN: &str = "main";

/// The role of the worker that builds the model's requests. No policy may define it.
pub const MODEL: &str = "model";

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
    /// The user's own parsers: a format's name, and the component that reads it.
    pub parsers: BTreeMap<String, Sourced<OsPath>>,
}

/// A credential that couriers add to requests. This is where to find it, never its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    /// Where the value comes from.
    pub from: SecretSource,
    /// The only origins that it is sent to.
    pub origins: Vec<Origin>,
    /// How it is sent.
    pub injection: Injection,
    /// A variable to set to a dummy, for clients that insist on having a key.
    pub placeholder: Option<Variable>,
    /// How long a value is used before it is read again.
    pub refresh: Option<Duration>,
}

/// Where the supervisor finds a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum SecretSource {
    Env(String),
    File(OsPath),
    Command(Vec<String>),
}

/// The header that carries a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Injection {
    /// `template` holds `{}` where the secret goes.
    Header { name: String, template: String },
    /// HTTP Basic authentication, with the secret as this user's password.
    Basic { user: String },
}

impl Injection {
    /// `Authorization: Bearer {}`.
    pub fn bearer() -> Self {
        Self::Header { name: "authorization".into(), template: "Bearer {}".into() }
    }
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
}

impl Network {
    /// The address that the policy itself gives `host`, which then needs no vetting.
    pub fn pinned(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Name(name) if let Some(pin) = self.hosts.get(name) => Some(pin.value),
            host => host.address(),
        }
    }

    /// Whether a secret sent to `origin` could be read on the way.
    pub fn is_exposed(&self, origin: &Origin) -> bool {
        !origin.secure && !self.pinned(&origin.host).is_some_and(|address| address.is_loopback())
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

/// The wire format of a model's endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    /// The chat completions API, which many servers offer.
    OpenAi,
    /// The Messages API.
    Anthropic,
}

/// The model that an agent talks to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Model {
    pub name: String,
    pub api: Api,
    pub origin: Origin,
    /// The path that turns are posted to.
    pub path: String,
    /// The variable that holds the key.
    pub key: String,
    pub max_tokens: Option<u32>,
    /// How often the model may be asked in one conversation.
    pub max_turns: u32,
}

impl Model {
    /// The model `name`, with the defaults that its name and API imply.
    pub fn new(name: &str, api: Option<Api>, base_url: Option<&str>) -> Result<Self, String> {
        let api = api.unwrap_or(if name.starts_with("claude") { Api::Anthropic } else { Api::OpenAi });
        let (default_url, endpoint, key) = match api {
            Api::OpenAi => ("https://api.openai.com", "/chat/completions", "OPENAI_API_KEY"),
            Api::Anthropic => ("https://api.anthropic.com", "/messages", "ANTHROPIC_API_KEY"),
        };
        let (origin, path) = Origin::split_url(base_url.unwrap_or(default_url))?;
        let (path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
        // People give the base with or without `/v1`, and sometimes the whole endpoint.
        let base = path.trim_end_matches('/').trim_end_matches(endpoint);
        let lacks_version = base.is_empty() || (api == Api::Anthropic && !base.ends_with("/v1"));
        let path = format!("{base}{}{endpoint}{query}", if lacks_version { "/v1" } else { "" });
        Ok(Self { name: name.into(), api, origin, path, key: key.into(), max_tokens: None, max_turns: 50 })
    }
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
        self.flow.extend(other.flow);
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

    /// The secrets that `role` uses at `origin`.
    pub fn secrets_at<'a>(&'a self, role: &'a Role, origin: &Origin) -> Vec<(&'a str, &'a Secret)> {
        let all = self.secrets_of(role);
        all.filter(|(_, secret)| secret.origins.iter().any(|bound| bound.is_same(origin))).collect()
    }

    /// Every secret that `role` uses.
    pub fn secrets_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        role.secrets.iter().filter_map(|name| Some((name.as_str(), &self.secrets.get(&name.value)?.value)))
    }

    /// For a program that talks to the model by itself: notes where that is, and forgets the rest.
    pub fn leave_model_to_program(&mut self) {
        let rule = self.model.take().map(|model| NetRule::exactly("POST", &model.origin, &model.path));
        self.flow.model.extend(rule.map(|rule| Source::built_in("[model]").gives(rule)));
    }

    /// Adds the role [`MODEL`], which may post to the model's endpoint and do nothing else.
    pub fn grant_model(&mut self, has_key: bool) -> Result<(), String> {
        let Some(model) = &self.model else { return Ok(()) };
        let source = Source::built_in("the model's endpoint");
        let mut role = Role::default();
        role.net.push(source.clone().gives(NetRule::exactly("POST", &model.origin, &model.path)));
        let is_local = !model.origin.secure || self.network.pinned(&model.origin.host).is_some();
        match (has_key, self.network.is_exposed(&model.origin)) {
            (true, true) => {
                let (key, origin) = (&model.key, &model.origin);
                return Err(format!("{key} would travel to {origin} in the clear; use https, or unset it"));
            }
            (false, _) if !is_local => {
                return Err(format!("{} is not set, and {} needs it", model.key, model.name));
            }
            (false, _) => {}
            (true, false) => {
                let injection = match model.api {
                    Api::OpenAi => Injection::bearer(),
                    Api::Anthropic => Injection::Header { name: "x-api-key".into(), template: "{}".into() },
                };
                let (from, origins) = (SecretSource::Env(model.key.clone()), vec![model.origin.clone()]);
                let secret = Secret { from, origins, injection, placeholder: None, refresh: None };
                self.secrets.insert(MODEL.into(), source.clone().gives(secret));
                role.secrets.push(source.gives(MODEL.into()));
            }
        }
        self.roles.insert(MODEL.into(), role);
        Ok(())
    }
}
