//! What a client of `cofferdam serve` says about its sandbox's network. It can only narrow.

use serde::{Deserialize, Serialize};

use crate::net::{AddressRange, Host, NetRule, OVERRIDING_HEADERS, Origin};
use crate::{Injection, MAIN, Policy, Secret, SecretSource, Source, Sourced, ValueError};

/// The most entries in each list.
const MAX_ENTRIES: usize = 256;
/// A courier writes these itself, and one that a client set could smuggle a second request.
const RESERVED_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The rules, in E2B's terms: everything is open but what is denied, and an allowed host wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientRules {
    /// Names, `*.name` and addresses.
    pub allowed: Vec<String>,
    /// Addresses and ranges.
    pub denied: Vec<String>,
    /// Each host, with the name of a header that its requests are to carry.
    pub headers: Vec<(String, String)>,
}

/// Why a client's rules cannot apply.
#[derive(Debug, thiserror::Error)]
pub enum ClientRuleError {
    /// They are malformed, or ask for what is not supported.
    #[error(transparent)]
    Invalid(#[from] ValueError),
    /// They ask for more than the operator gives.
    #[error("{0}")]
    BeyondCeiling(String),
}

fn invalid(why: String) -> ClientRuleError {
    ValueError::from(why).into()
}

impl ClientRules {
    /// The name of each header's secret. No name in a policy file can have a colon.
    pub fn secret_names(&self) -> impl Iterator<Item = String> {
        let name = |(host, header): &(String, String)| format!("client:{host}:{header}");
        self.headers.iter().map(name)
    }
}

/// The hosts that one allowed entry stands for.
fn hosts_of(entry: &str) -> Result<NetRule, ClientRuleError> {
    let text = match entry.parse::<AddressRange>() {
        Ok(range) => {
            let why = || format!("the range {entry:?} cannot be allowed; name each address");
            Host::Address(range.single().ok_or_else(|| invalid(why()))?).to_string()
        }
        Err(_) => {
            entry.strip_prefix("*.").unwrap_or(entry).parse::<Host>()?;
            entry.into()
        }
    };
    Ok(text.parse()?)
}

impl Policy {
    /// This policy, which is a template's, with no more network than `rules` leave.
    pub fn narrowed_by_client(&self, rules: &ClientRules) -> Result<Self, ClientRuleError> {
        let ClientRules {
            allowed,
            denied,
            headers,
        } = rules;
        if allowed.len().max(denied.len()).max(headers.len()) > MAX_ENTRIES {
            let why = format!("a list of network rules has a limit of {MAX_ENTRIES} entries");
            return Err(invalid(why));
        }
        let denied: Vec<AddressRange> = denied
            .iter()
            .map(|range| range.parse())
            .collect::<Result<_, _>>()?;
        let is_everything = |entry: &String| {
            entry == "*"
                || entry
                    .parse()
                    .is_ok_and(|range| AddressRange::is_everything(&range))
        };
        let mut hosts = Vec::new();
        for entry in allowed.iter().filter(|entry| !is_everything(entry)) {
            let wanted = hosts_of(entry)?;
            let mut ceiling = self.roles[MAIN].ways_out();
            if !ceiling.any(|rule| rule.within_hosts_of(&wanted).is_some()) {
                let why = format!("the operator's policy does not allow {entry}");
                return Err(ClientRuleError::BeyondCeiling(why));
            }
            hosts.push(wanted);
        }

        let mut policy = self.clone();
        if allowed.iter().any(is_everything) {
            // Nothing is left for a denial to apply to.
        } else if denied.iter().any(AddressRange::is_everything) {
            let grants = &mut policy.main().grants;
            grants.net = within(&grants.net, &hosts);
            grants.ask = within(&grants.ask, &hosts);
        } else {
            (policy.network.denied, policy.network.never_denied) = (denied, hosts);
        }
        for (name, (host, header)) in rules.secret_names().zip(headers) {
            let secret = self.client_secret(host, header)?;
            let source = Source::built_in("the client");
            let listed = source.clone().gives(name.clone());
            policy.main().grants.secrets.push(listed);
            policy.secrets.insert(name, source.gives(secret));
        }
        Ok(policy)
    }

    /// A header of the client's, for each origin on `host` that the operator allows.
    fn client_secret(&self, host: &str, name: &str) -> Result<Secret, ClientRuleError> {
        if host.contains('*') {
            let why = format!("headers need a host's whole name, and not {host:?}");
            return Err(invalid(why));
        }
        let (host, name): (Host, _) = (host.parse()?, name.to_ascii_lowercase());
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_plain) {
            return Err(invalid(format!("{name:?} is not the name of a header")));
        }
        let usual = name.replace('_', "-");
        if RESERVED_HEADERS.contains(&&*usual) || OVERRIDING_HEADERS.contains(&&*usual) {
            return Err(invalid(format!("the header {name:?} cannot be set")));
        }
        let main = &self.roles[MAIN];
        let mut operators = self.secrets_of(main).flat_map(|(_, each)| &each.origins);
        if operators.any(|origin| origin.host.is_same(&host)) {
            let why = format!("the operator's policy sends its own credentials to {host}");
            return Err(ClientRuleError::BeyondCeiling(why));
        }
        let rules = main.ways_out().filter(|rule| rule.covers_host(&host));
        let origins = rules.flat_map(|rule| rule.ports()).flat_map(|port| {
            [true, false].map(|secure| Origin {
                secure,
                host: host.clone(),
                port: *port,
            })
        });
        let origins = origins.filter(|origin| !self.network.is_exposed(origin));
        let template = "{}".into();
        Ok(Secret::new(
            SecretSource::Client,
            origins.collect(),
            Injection::Header { name, template },
        ))
    }
}

/// The parts of `rules` that are about one of `hosts`.
fn within(rules: &[Sourced<NetRule>], hosts: &[NetRule]) -> Vec<Sourced<NetRule>> {
    let parts = |rule: &Sourced<NetRule>| {
        let parts = hosts.iter().filter_map(|hosts| rule.within_hosts_of(hosts));
        Vec::from_iter(parts.map(|part| rule.source.clone().gives(part)))
    };
    rules.iter().flat_map(parts).collect()
}
