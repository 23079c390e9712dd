//! A policy that was found in the working directory, where a stranger could have put it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    Grants, Home, Kind, Limits, MAIN, PathGrant, Policy, PolicyError, Role, Source, Sourced,
};

/// A found policy that nobody has trusted. Narrowing is the only way to use it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UntrustedPolicy(Policy);

impl Policy {
    /// This found policy once it is trusted. It starts from `default` unless it grants files itself.
    pub fn completed_by(self, mut default: Self) -> Self {
        if self
            .roles
            .get(MAIN)
            .is_some_and(|main| main.grants.names_files)
        {
            return self;
        }
        default.extend(self);
        default
    }
}

impl UntrustedPolicy {
    /// Reads a policy file. `name` is what messages call it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, PolicyError> {
        Policy::parse(name, bytes).map(Self)
    }

    /// The parts of it that give no more than `default` does, and the lines that were left out.
    /// `is_inside` says whether a path really leads into the working directory; `ceiling` holds the
    /// limits that apply when a policy names none.
    pub fn narrowed(
        self,
        default: &Policy,
        ceiling: Limits,
        is_inside: impl Fn(&Path) -> bool,
    ) -> (Policy, Vec<Source>) {
        let (asked, default) = (self.0.completed_by(default.clone()), &default.roles[MAIN]);
        let asked_main = &asked.roles[MAIN];
        let as_part = |grant: &Sourced<PathGrant>| {
            grant.source.clone().gives(PathGrant {
                part_of: Some(".".into()),
                ..grant.value.clone()
            })
        };
        let inside = |grants: &[Sourced<PathGrant>]| {
            grants
                .iter()
                .filter(|grant| is_inside(grant))
                .map(as_part)
                .collect()
        };
        let lower = |asked: Option<u64>, ceiling: Option<u64>| {
            asked.filter(|_| ceiling.is_none() || asked <= ceiling)
        };
        let default_home = default
            .grants
            .home
            .as_ref()
            .map_or(Home::Fresh, |home| home.value);
        let grants = Grants {
            read: inside(&asked_main.grants.read),
            write: inside(&asked_main.grants.write),
            names_files: true,
            hide: asked_main.grants.hide.clone(),

            repository: asked_main.grants.repository.clone(),
            home: asked_main
                .grants
                .home
                .clone()
                .filter(|home| home.value <= default_home),
            ..Grants::default()
        };
        let main = Role {
            grants,
            kind: Kind {
                vm: asked_main.kind.vm.clone(),
                ..Kind::default()
            },
            limits: Limits {
                memory: lower(asked_main.limits.memory, ceiling.memory),
                processes: lower(asked_main.limits.processes, ceiling.processes),
                scratch: lower(asked_main.limits.scratch, ceiling.scratch),
                ..asked_main.limits
            },
            ..Role::default()
        };
        let mut narrowed = Policy::default();
        *narrowed.main() = main;

        let kept = narrowed.sources();
        let mut left_out = asked.sources();
        for source in kept {
            left_out
                .iter()
                .position(|each| *each == source)
                .map(|index| left_out.remove(index));
        }
        let main = &narrowed.roles[MAIN];
        if main.limits != asked_main.limits {
            left_out.push(Source::built_in("a limit above the default"));
        }
        left_out.extend(asked.model.map(|_| Source::built_in("[model]")));
        left_out.sort();
        left_out.dedup();
        (narrowed, left_out)
    }
}

impl Policy {
    /// Where each thing that this policy grants was said.
    fn sources(&self) -> Vec<Source> {
        fn of<'a, T: 'a>(values: impl IntoIterator<Item = &'a Sourced<T>>) -> Vec<Source> {
            values
                .into_iter()
                .map(|value| value.source.clone())
                .collect()
        }
        let mut sources = Vec::new();
        for role in self.roles.values() {
            sources.extend([
                of(&role.grants.read),
                of(&role.grants.write),
                of(&role.grants.borrow),
                of(&role.grants.home),
                of(&role.grants.env),
            ]);
            sources.extend([
                of(role.ways_out()),
                of(&role.grants.publish),
                of(&role.grants.secrets),
                of(role.tools()),
            ]);
            sources.extend([
                of(&role.grants.may_ask.read),
                of(&role.grants.may_ask.write),
                of(&role.grants.may_ask.net),
            ]);
            sources.extend([
                of(&role.flow.effect),
                of(&role.flow.review),
                of(&role.kind.server),
                of(&role.kind.lasts),
            ]);
            sources.extend([
                of(&role.grants.dotfiles),
                of(&role.grants.settings),
                of(&role.grants.clipboard),
                of(&role.grants.tool_settings),
                of(&role.grants.registries),
                of(&role.grants.sign),
                of(&role.grants.ssh),
            ]);
            sources.extend([
                of(&role.kind.command),
                of(role.kind.nested.iter().filter(|nested| nested.value)),
            ]);
        }
        let network = &self.network;
        sources.extend([
            of(self.secrets.values()),
            of(self.parsers.values()),
            of(network.hosts.values()),
        ]);
        sources.extend([
            of(&network.roots),
            of(&network.proxy),
            of(&self.vm.kernel),
            of(&self.vm.boot_timeout),
        ]);
        let flow = &self.flow;
        sources.extend([
            of(&flow.paths),
            of(&flow.origins),
            of(&flow.model),
            of(&flow.choices),
        ]);
        sources.extend([of(flow.private_to.iter().flatten()), of(&flow.approved)]);
        sources.concat()
    }
}
