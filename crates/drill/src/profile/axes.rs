//! What to say of one role on each axis.

use std::fmt::Display;

use cofferdam_confine::seccomp::LANDLOCK_SHUTS_SOCKETS;
use cofferdam_policy::ssh::Signing;
use cofferdam_policy::{Home, MAIN, Role, Sourced};
use cofferdam_protocol::confinement::Needs;
use cofferdam_sys::privilege::landlock_abi;

use super::{RoleProfile, Subject};

/// `what` and the values, unless there are none.
fn listing<'a, T: Display + 'a>(
    what: &str,
    values: impl IntoIterator<Item = &'a Sourced<T>>,
) -> Option<String> {
    let values: Vec<String> = values
        .into_iter()
        .map(|each| each.value.to_string())
        .collect();
    (!values.is_empty()).then(|| format!("{what} {}", values.join(", ")))
}

fn when(holds: bool, text: &str) -> Option<String> {
    holds.then(|| text.into())
}

fn joined(clauses: impl IntoIterator<Item = Option<String>>, otherwise: &str) -> String {
    clauses
        .into_iter()
        .flatten()
        .reduce(|all, next| format!("{all}; {next}"))
        .unwrap_or(otherwise.into())
}

impl Subject<'_> {
    pub(super) fn role(&self, name: &str) -> RoleProfile {
        let role = &self.policy.roles[name];
        let runs_programs = match name {
            MAIN => !self.is_agent() || role.has_network(),
            _ if role.kind.remote.is_some() => false,
            _ => role.program().is_some() || self.tools.get(name) != Some(&Needs::Nothing),
        };
        RoleProfile {
            role: name.into(),
            enforcement_layer: self.enforcement(role),
            confinement_granularity: match name {
                MAIN if self.is_agent() => {
                    "one worker holds the conversation, and each tool runs in another"
                }
                MAIN => "one worker holds the command and all that it starts",
                _ if role.lasts_for_run() => "one worker serves every call of a run",
                _ => "a fresh worker for each call",
            }
            .into(),
            escape_resistance: self.escape(role, runs_programs),
            authority_scope: joined(
                [
                    listing("writes", &role.grants.write),
                    listing("reads", &role.grants.read),
                    listing("borrows", &role.grants.borrow),
                    listing("reads your", &role.grants.dotfiles),
                    when(runs_programs, "reads the system and the toolchains"),
                    listing("uses secrets that it never holds:", &role.grants.secrets),
                    when(
                        runs_programs && role.has_tool_settings(),
                        "has your settings for git and package managers, without credentials",
                    ),
                    when(
                        role.grants
                            .sign
                            .as_ref()
                            .is_some_and(|sign| sign.value != Signing::Off),
                        "signs commits and tags as you",
                    ),
                    listing("calls", role.tools()),
                ],
                "nothing but its arguments",
            ),
            egress_and_mediation: self.egress(name, role),
            trust_direction: joined(
                [
                    Some("the host, your keys and other workers are protected from it".into()),
                    when(
                        name != MAIN && role.kind.command.is_none(),
                        "its result reaches the agent with a label, or sealed",
                    ),
                    when(
                        role.kind.command.is_some(),
                        "it shares its caller's streams, and trusts its arguments",
                    ),
                    when(
                        !role.grants.write.is_empty(),
                        "whoever reads what it writes is not protected",
                    ),
                    Some("it is not protected from the host".into()),
                ],
                "",
            ),
            persistence: joined(
                [
                    listing("what it writes to", &role.grants.write),
                    role.grants
                        .home
                        .as_ref()
                        .filter(|_| runs_programs)
                        .and_then(|home| match home.value {
                            Home::Fresh => None,
                            Home::Caches => Some("this project's package caches".into()),
                            Home::Kept => Some("a whole HOME for this project".into()),
                        }),
                    listing("its own layer over", &role.grants.borrow),
                    listing(
                        "whatever it sends to",
                        role.ways_out().filter(|rule| rule.writes()),
                    ),
                ],
                "nothing",
            ),
            boundary_mutability: self.mutability(role),
            flag: self.flag(name),
        }
    }

    fn enforcement(&self, role: &Role) -> String {
        let landlock = if !self.layers.landlock {
            "no Landlock (this kernel lacks it)".into()
        } else if role.is_nested() {
            "Landlock without file rules (it is nested)".into()
        } else {
            format!("Landlock ABI {}", landlock_abi())
        };
        let namespaces = if self.layers.namespaces {
            "namespaces"
        } else {
            "no namespaces (this kernel lacks them)"
        };
        let seccomp = if self.layers.seccomp {
            "seccomp"
        } else {
            "no seccomp (this kernel lacks it)"
        };
        joined(
            [
                when(
                    role.is_in_vm(),
                    "a virtual machine, with the same jail inside it and round it",
                ),
                Some(format!("the kernel: {namespaces}, {landlock}, {seccomp}")),
                when(
                    role.has_network() || !role.tools().is_empty(),
                    "the broker, for each request and call",
                ),
            ],
            "",
        )
    }

    fn escape(&self, role: &Role, runs_programs: bool) -> String {
        let calls = if role.is_nested() {
            "most system calls (user namespaces and mounts too)"
        } else if runs_programs {
            "most system calls (not io_uring, BPF, keyrings or mounts)"
        } else {
            "a short list of system calls"
        };
        let is_single = !(self.layers.namespaces && self.layers.landlock) || role.is_nested();
        let has_sockets = runs_programs && landlock_abi() < LANDLOCK_SHUTS_SOCKETS;
        joined(
            [
                Some(match role.is_in_vm() {
                    true => format!(
                        "a bug in the guest's kernel, through {calls}, then one in QEMU or virtiofsd, then one in the host's"
                    ),
                    false => format!("one bug in the host's kernel, through {calls}"),
                }),
                when(
                    role.is_in_vm(),
                    "under emulation, QEMU does not count itself as a boundary",
                ),
                when(is_single, "only one layer shuts its files"),
                when(
                    has_sockets && !role.is_in_vm(),
                    "a socket that the host later makes in a grant is reachable",
                ),
            ],
            "",
        )
    }

    fn egress(&self, name: &str, role: &Role) -> String {
        let is_tunnel = |rule: &&Sourced<cofferdam_policy::net::NetRule>| {
            let mut origins = self
                .policy
                .secrets_of(role)
                .flat_map(|(_, secret)| &secret.origins);
            rule.is_whole_host() && !origins.any(|origin| rule.covers_origin(origin))
        };
        let has_registries = role
            .grants
            .registries
            .as_ref()
            .is_some_and(|flag| flag.value);
        let has_rules = !role.grants.net.is_empty();
        joined(
            [
                listing(
                    "tunnelled unread:",
                    role.grants.net.iter().filter(is_tunnel),
                ),
                listing(
                    "checked request by request:",
                    role.grants.net.iter().filter(|rule| !is_tunnel(rule)),
                ),
                when(
                    has_registries,
                    "downloads from the registries that your settings name",
                ),
                when(
                    !role.grants.ssh.is_empty(),
                    "logs in over ssh as you, by a tunnel that no `push` rule limits",
                ),
                listing("always reviewed:", &role.grants.ask),
                listing("the host reaches its port", &role.grants.publish),
                when(
                    name == MAIN && self.is_agent(),
                    "typed turns go to the model, whose provider sees them",
                ),
                when(
                    name == MAIN && !self.policy.flow.model.is_empty(),
                    "the model's origin is a way out, through the provider's own fetches",
                ),
                when(
                    has_rules && self.follows_flow(),
                    "what it sends is held once it is untrusted",
                ),
                when(
                    has_rules && !self.follows_flow(),
                    "flow is not followed, since nothing is declared untrusted",
                ),
            ],
            "no network",
        )
    }

    fn mutability(&self, role: &Role) -> String {
        let ceiling = &role.grants.may_ask;
        let is_exposed = !self.layers.namespaces && !role.grants.write.is_empty();
        joined(
            [
                Some("you, by the policy or a flag".into()),
                listing(
                    "from inside, by asking you for",
                    ceiling.read.iter().chain(&ceiling.write),
                ),
                listing("from inside, by asking you for", &ceiling.net),
                when(
                    is_exposed,
                    "from inside, if the policy is in a grant, since no mount protects it",
                ),
                when(
                    ceiling.is_empty() && !is_exposed,
                    "nothing inside can widen it",
                ),
            ],
            "",
        )
    }
}
