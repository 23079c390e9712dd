//! Each role on eight axes, read from its policy and this machine. There is no single score, since
//! the axes trade against each other.

mod axes;
mod flag;

use std::collections::BTreeMap;

use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::confinement::{Layers, Needs};
use cofferdam_state::HostEnv;
use serde::Serialize;

pub use self::flag::{Flag, Leg};

/// A policy's roles, as this machine would confine them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The version of the JSON form.
    pub version: u32,
    /// `main`, and each role that it can come to call.
    pub roles: Vec<RoleProfile>,
}

/// One role.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoleProfile {
    /// Its name.
    pub role: String,
    /// What enforces its boundary.
    pub enforcement_layer: String,
    /// What is inside one boundary.
    pub confinement_granularity: String,
    /// What it takes to break out.
    pub escape_resistance: String,
    /// What it may touch.
    pub authority_scope: String,
    /// What it may send, and who looks.
    pub egress_and_mediation: String,
    /// Who is protected from whom.
    pub trust_direction: String,
    /// What it can leave for a later run. Undo earns no credit.
    pub persistence: String,
    /// Who can widen it, and whether that is reachable from inside.
    pub boundary_mutability: String,
    /// Present if it combines untrusted input, private data and an unreviewed way out.
    pub flag: Option<Flag>,
}

/// What a profile is read from.
#[doc(hidden)]
pub struct Subject<'a> {
    pub policy: &'a Policy,
    pub host_env: &'a HostEnv,
    pub layers: Layers,
    /// The tools that the program has functions for.
    pub tools: &'a BTreeMap<String, Needs>,
}

impl Subject<'_> {
    pub fn profile(&self) -> Profile {
        Profile {
            version: 1,
            roles: self
                .policy
                .reachable_from(MAIN)
                .into_iter()
                .map(|name| self.role(name))
                .collect(),
        }
    }

    /// Only an agent can call a tool that is no command.
    fn is_agent(&self) -> bool {
        self.policy.roles[MAIN]
            .tools()
            .iter()
            .any(|tool| self.policy.roles[&tool.value].kind.command.is_none())
    }

    fn follows_flow(&self) -> bool {
        self.is_agent() || self.policy.distrusts_something()
    }
}

impl RoleProfile {
    pub(crate) fn axes(&self) -> [(&'static str, &str); 8] {
        [
            ("enforcement layer", &self.enforcement_layer),
            ("confinement granularity", &self.confinement_granularity),
            ("escape resistance", &self.escape_resistance),
            ("authority scope", &self.authority_scope),
            ("egress and mediation", &self.egress_and_mediation),
            ("trust direction", &self.trust_direction),
            ("persistence", &self.persistence),
            ("boundary mutability", &self.boundary_mutability),
        ]
    }
}
