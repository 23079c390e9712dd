//! What a policy says to `cofferdam serve`: the keys of `[serve]`, and each role as a template.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Grants, Kind, Limits, MAIN, OsPath, Policy, PolicyError, Role, Source, Sourced};

/// The limits of a template that names none.
const DEFAULT_LIMITS: Limits = Limits {
    memory: Some(1 << 30),
    processes: Some(512),
    time: Some(std::time::Duration::from_secs(24 * 3600)),
    output: Some(256 << 20),
    scratch: Some(256 << 20),
};

/// The keys of `[serve]`. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Serve {
    /// How many sandboxes may run at once.
    pub sandboxes: Option<Sourced<u32>>,
    /// How much each may write.
    pub disk: Option<Sourced<u64>>,
    /// A client may open its sandboxes' ports to callers that have no token.
    pub public_ports: Option<Sourced<bool>>,
    /// By the name of the tenant.
    pub keys: BTreeMap<String, Sourced<ApiKey>>,
}

/// The keys of `[serve.keys.NAME]`. This is where to find the key, never its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiKey {
    /// Where the value comes from.
    pub from: KeySource,
    /// How many sandboxes it may run at once.
    pub sandboxes: Option<u32>,
    /// How many paused sandboxes, snapshots and builds it may keep.
    pub stored: Option<u32>,
    /// How many requests it may make in a second.
    pub rate: Option<u32>,
    /// It may read the whole server's metrics.
    pub metrics: bool,
}

/// Where the server finds an API key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum KeySource {
    Env(String),
    File(OsPath),
}

impl Serve {
    pub(crate) fn extend(&mut self, other: Self) {
        self.sandboxes = other.sandboxes.or(self.sandboxes.take());
        self.disk = other.disk.or(self.disk.take());
        self.public_ports = other.public_ports.or(self.public_ports.take());
        self.keys.extend(other.keys);
    }
}

impl Policy {
    /// The policy of a sandbox whose template is the role `name`, which is `main` there.
    pub fn for_template(&self, name: &str) -> Result<Self, PolicyError> {
        let missing = || PolicyError::new("the policy", format!("it has no role {name:?}"));
        let role = self.roles.get(name).ok_or_else(missing)?;
        if let Some((key, source)) = unsupported_keys(role).find(|(_, source)| !source.is_preset())
        {
            let message = format!("a template cannot have `{key}`");
            return Err(PolicyError::new(source, message));
        }
        let (grants, kind) = (role.grants.clone(), role.kind.clone());
        let mut template = Role {
            grants: Grants {
                read: grants.read,
                write: grants.write,
                hide: grants.hide,
                env: grants.env,
                net: grants.net,
                ask: grants.ask,
                quiet: grants.quiet,
                push: grants.push,
                registries: grants.registries,
                secrets: grants.secrets,
                ..Grants::default()
            },
            kind: Kind {
                image: kind.image,
                nested: kind.nested,
                vm: kind.vm,
                ..Kind::default()
            },
            limits: role.limits.or(DEFAULT_LIMITS),
            ..Role::default()
        };
        // A preset is written for one user's project. Here that would be shared by every tenant.
        for paths in [&mut template.grants.read, &mut template.grants.write] {
            paths.retain(|path| !path.source.is_preset());
        }
        Ok(Self {
            roles: [(MAIN.into(), template)].into(),
            model: None,
            checkpoints: Default::default(),
            parsers: Default::default(),
            ..self.clone()
        })
    }
}

/// The keys of `role` that need a user's home, terminal or other roles.
fn unsupported_keys(role: &Role) -> impl Iterator<Item = (&'static str, &Source)> {
    fn of<'a, T: 'a>(
        key: &'static str,
        values: impl IntoIterator<Item = &'a Sourced<T>>,
    ) -> Vec<(&'static str, &'a Source)> {
        let sources = values.into_iter().map(|value| (key, &value.source));
        sources.collect()
    }
    let (grants, kind) = (&role.grants, &role.kind);
    let keys = [
        of("borrow", &grants.borrow),
        of("repository", &grants.repository),
        of("home", &grants.home),
        of("dotfiles", &grants.dotfiles),
        of("settings", &grants.settings),
        of("tool_settings", &grants.tool_settings),
        of("clipboard", &grants.clipboard),
        of("denial_log", &grants.denial_log),
        of("publish", &grants.publish),
        of("sign", &grants.sign),
        of("ssh", &grants.ssh),
        of("tools", role.tools()),
        of("may_ask", &grants.may_ask.read),
        of("may_ask", &grants.may_ask.write),
        of("may_ask", &grants.may_ask.net),
        of("command", &kind.command),
        of("function", &kind.script),
        of("server", &kind.server),
        of("server", &kind.remote),
    ];
    keys.into_iter().flatten()
}
