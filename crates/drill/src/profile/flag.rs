//! Finding a role that combines untrusted input, private data and an unreviewed way out.

use std::collections::VecDeque;
use std::fmt;

use cofferdam_files::resolve_existing_part;
use cofferdam_flow::SourceLabel;
use cofferdam_policy::net::NetRule;
use cofferdam_policy::{MAIN, OsPath, Role};
use serde::Serialize;

use super::Subject;

/// All that an attacker needs in order to take data out by steering one role.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Flag {
    /// How a stranger's text gets in.
    pub untrusted_input: Leg,
    /// What there is to take.
    pub private_data: Leg,
    /// How it leaves.
    pub way_out: Leg,
}

/// One of the three.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Leg {
    /// From the flagged role, through those that it calls, to the one that has it.
    pub chain: Vec<String>,
    /// What that role has.
    pub what: String,
}

impl Flag {
    pub(crate) fn legs(&self) -> [(&'static str, &Leg); 3] {
        [
            ("untrusted input", &self.untrusted_input),
            ("private data", &self.private_data),
            ("unreviewed way out", &self.way_out),
        ]
    }
}

impl fmt::Display for Leg {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.chain.join(" -> "), self.what)
    }
}

impl Subject<'_> {
    pub(super) fn flag(&self, name: &str) -> Option<Flag> {
        let private_data = self.nearest(name, |name, role| self.private_data(name, role))?;
        // An agent takes on every doubt. Any other worker is held only for what the policy declares,
        // so an origin that it says nothing of can steer it unseen.
        let is_agent = name == MAIN && self.is_agent();
        let unseen = self
            .nearest(name, |name, role| self.untrusted_input(name, role, false))
            .filter(|_| !is_agent);
        let is_held = unseen.is_none();
        let untrusted_input = unseen
            .or_else(|| self.nearest(name, |name, role| self.untrusted_input(name, role, true)))?;
        let way_out = self.nearest(name, |name, role| self.way_out(name, role, is_held))?;
        Some(Flag {
            untrusted_input,
            private_data,
            way_out,
        })
    }

    /// The first role that `has` something, from `start` outwards through its tools.
    fn nearest(&self, start: &str, has: impl Fn(&str, &Role) -> Option<String>) -> Option<Leg> {
        let (mut chains, mut seen) = (VecDeque::from([vec![start.to_owned()]]), vec![start]);
        while let Some(chain) = chains.pop_front() {
            let name = chain.last()?;
            let role = &self.policy.roles[name];
            if let Some(what) = has(name, role) {
                return Some(Leg { chain, what });
            }
            for tool in role.tools() {
                if !seen.contains(&tool.as_str()) {
                    seen.push(tool);
                    chains.push_back([&chain[..], std::slice::from_ref(&tool.value)].concat());
                }
            }
        }
        None
    }

    fn files<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = (&'a OsPath, SourceLabel)> {
        let resolve = |path: &OsPath| resolve_existing_part(&self.host_env.anchor(path));
        role.grants
            .read
            .iter()
            .chain(&role.grants.write)
            .map(move |path| {
                let real = resolve(path);
                let is_in_project = real.starts_with(&self.host_env.directory);
                (
                    &path.value.path,
                    cofferdam_flow::label_tree(
                        &self.policy.flow,
                        &real,
                        false,
                        is_in_project,
                        resolve,
                    )
                    .source_label,
                )
            })
    }

    fn is_model(&self, rule: &NetRule) -> bool {
        self.policy
            .flow
            .model
            .iter()
            .any(|model| model.has_hosts_of(rule))
    }

    /// With `is_declared`, also what the policy itself calls untrusted, which the broker follows.
    fn untrusted_input(&self, name: &str, role: &Role, is_declared: bool) -> Option<String> {
        let counts = |declared: Option<bool>| declared.is_none_or(|is| is && is_declared);
        let declared = |rule: &NetRule| {
            self.policy
                .flow
                .origins
                .iter()
                .filter(|each| each.0.has_hosts_of(rule))
                .map(|each| each.1.untrusted)
                .max()?
        };
        let origin = role
            .ways_out()
            .find(|rule| !self.is_model(rule) && counts(declared(rule)));
        let file = self.files(role).find(|(_, source_label)| {
            source_label.presumed_untrusted.is_some()
                || (is_declared && source_label.taint.untrusted.is_some())
        });
        let has_results = is_declared
            && name != MAIN
            && cofferdam_flow::result_taint(role, name).untrusted.is_some();
        (origin.map(|rule| format!("answers from {}", rule.value)))
            .or(file.map(|(path, _)| format!("the grant of {path}")))
            .or(has_results.then(|| "its results".into()))
    }

    fn private_data(&self, name: &str, role: &Role) -> Option<String> {
        let file = self
            .files(role)
            .find(|(_, source_label)| source_label.taint.private.is_some());
        let has_results =
            name != MAIN && cofferdam_flow::result_taint(role, name).private.is_some();
        (file.map(|(path, _)| format!("the grant of {path}")))
            .or(role
                .grants
                .secrets
                .first()
                .map(|secret| format!("what the secret {} opens", secret.value)))
            .or(has_results.then(|| "its results".into()))
    }

    /// With `is_held`, the worker is known to be untrusted, and only the rule's exceptions are open.
    fn way_out(&self, name: &str, role: &Role, is_held: bool) -> Option<String> {
        let flow = &self.policy.flow;
        let recipients = || flow.private_to.iter().flatten();
        let open = role.grants.net.iter().find_map(|rule| {
            let why = if self.is_model(rule) {
                "the model's origin is never held"
            } else if !is_held {
                "nothing holds it, since that input is not declared untrusted"
            } else if recipients().any(|each| each.rule().is_some_and(|own| own.shares_host(rule)))
            {
                "it is in flow.private_to"
            } else if rule.is_whole_host() && (!self.is_agent() || role.lasts_for_run()) {
                // An agent's tools start afresh, with its label.

                "a tunnel that is already open stays open"
            } else {
                return None;
            };
            Some(format!("{} ({why})", rule.value))
        });
        let recipient = |role: &Role| {
            let is_sender = name != MAIN
                && role.effect().carries_data()
                && !role.flow.destinations.is_empty()
                && !role.is_always_reviewed();
            let (listed, key) = match &role.flow.private_to {
                Some(own) => (own.first(), "its private_to"),
                None => (recipients().next(), "flow.private_to"),
            };
            let first = listed.filter(|_| is_sender)?;
            Some(format!("calls to {} (it is in {key})", first.value))
        };
        let mut offers = role.kind.offers.values().map(|flow| {
            let mut offer = role.clone();
            offer.flow.extend(flow.clone());
            offer
        });
        open.or_else(|| recipient(role))
            .or_else(|| offers.find_map(|offer| recipient(&offer)))
    }
}
