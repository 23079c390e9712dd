//! A policy that was found in the working directory, where a stranger could have put it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Grants, Home, Kind, Limits, MAIN, OsPath, ParseContext, PathGrant, Policy, PolicyError, Role,
    Source, Sourced,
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

impl From<Policy> for UntrustedPolicy {
    fn from(policy: Policy) -> Self {
        Self(policy)
    }
}

impl UntrustedPolicy {
    /// Reads a policy file. `name` is what messages call it.
    pub fn parse(name: &str, bytes: &[u8], context: ParseContext) -> Result<Self, PolicyError> {
        Policy::parse_in(
            name,
            bytes,
            &ParseContext {
                variables: None,
                ..context
            },
        )
        .map(Self)
    }

    /// Gives `policy` this one's `hide` patterns.
    fn hide_in(&self, policy: &mut Policy) {
        for (name, own) in &self.0.roles {
            let Some(role) = policy.roles.get_mut(name) else {
                continue;
            };
            let new: Vec<_> = own
                .grants
                .hide
                .iter()
                .filter(|glob| !role.grants.hide.iter().any(|had| had.value == glob.value))
                .cloned()
                .collect();
            role.grants.hide.extend(new);
        }
    }

    /// Makes `policy`, which is another one, give no more than this one's own lines allow. `ceiling`
    /// holds the limits that apply when a policy names none.
    pub fn restrict(&self, policy: &mut Policy, ceiling: Limits) {
        self.hide_in(policy);
        let (own, main) = (&self.0.roles[MAIN], policy.main());
        let if_off = |flag: &Option<Sourced<bool>>| flag.clone().filter(|flag| !flag.value);
        main.grants.repository = if_off(&own.grants.repository).or(main.grants.repository.take());
        main.grants.tool_settings =
            if_off(&own.grants.tool_settings).or(main.grants.tool_settings.take());
        main.grants.clipboard = if_off(&own.grants.clipboard).or(main.grants.clipboard.take());
        main.kind.vm = own
            .kind
            .vm
            .clone()
            .filter(|vm| vm.value)
            .or(main.kind.vm.take());
        let is_less = |home: &Sourced<Home>| {
            !home.source.is_preset()
                && main
                    .grants
                    .home
                    .as_ref()
                    .is_some_and(|other| home.value < other.value)
        };
        main.grants.home = own
            .grants
            .home
            .clone()
            .filter(is_less)
            .or(main.grants.home.take());
        main.limits = own.limits.below(main.limits.or(ceiling)).or(main.limits);
    }

    /// If it says which parts of `directory` may be written, `policy` may write no others there.
    /// `locate` gives the real place of a path that exists.
    pub fn restrict_writing(
        &self,
        policy: &mut Policy,
        directory: &Path,
        locate: impl Fn(&OsPath) -> Option<PathBuf>,
    ) {
        let within = |grants: &[Sourced<PathGrant>]| {
            let placed = grants
                .iter()
                .filter_map(|grant| Some((locate(grant)?, grant.source.clone())));
            Vec::from_iter(placed.filter(|(path, _)| path.starts_with(directory)))
        };
        let own = &self.0.roles[MAIN].grants;
        let (readable, writable) = (within(&own.read), within(&own.write));
        let Some((_, why)) = readable.iter().chain(&writable).next() else {
            return;
        };
        let part = |path: &Path, source: &Source, of: &Sourced<PathGrant>| {
            source.clone().gives(PathGrant {
                part_of: of.part_of.clone().or(Some(of.path.clone())),
                ..OsPath::from(path).into()
            })
        };
        let grants = &mut policy.main().grants;
        let read_only: Vec<PathBuf> = grants
            .read
            .iter()
            .filter_map(|grant| locate(grant))
            .collect();
        for grant in std::mem::take(&mut grants.write) {
            let place = locate(&grant).unwrap_or_default();
            let beneath =
                |(path, _): &&(PathBuf, Source)| path.starts_with(&place) && *path != place;
            let deepest = |all: &[(PathBuf, Source)]| {
                all.iter()
                    .filter(|(path, _)| place.starts_with(path))
                    .map(|(path, _)| path.as_os_str().len())
                    .max()
            };
            if !place.starts_with(directory) {
                grants.write.push(grant);
                continue;
            }
            let is_read_only =
                |(path, _): &&(PathBuf, Source)| !writable.iter().any(|(other, _)| other == path);
            grants.read.extend(
                readable
                    .iter()
                    .filter(beneath)
                    .filter(is_read_only)
                    .map(|(path, source)| part(path, source, &grant)),
            );
            if deepest(&writable).is_some() && deepest(&writable) >= deepest(&readable) {
                grants.write.push(grant);
            } else {
                let was_writable = |(path, _): &&(PathBuf, Source)| {
                    let mut above = path.ancestors().take_while(|each| *each != place);
                    !above.any(|each| read_only.iter().any(|other| other == each))
                };
                grants.write.extend(
                    writable
                        .iter()
                        .filter(beneath)
                        .filter(was_writable)
                        .map(|(path, source)| part(path, source, &grant)),
                );
                grants.read.push(why.clone().gives(grant.value));
            }
        }
    }

    /// The parts of it that give no more than `default` does, and the lines that were left out.
    /// `within` gives the part of a path that really lies in the working directory; `ceiling` holds the
    /// limits that apply when a policy names none.
    pub fn narrowed(
        self,
        default: &Policy,
        ceiling: Limits,
        within: impl Fn(&OsPath) -> Option<OsPath>,
    ) -> (Policy, Vec<Source>) {
        let (asked, default) = (self.0.completed_by(default.clone()), &default.roles[MAIN]);
        let asked_main = &asked.roles[MAIN];
        let as_part = |grant: &Sourced<PathGrant>| {
            // A variable is not filled in for such a policy.
            let path = within(grant).filter(|_| {
                !grant.to_string().starts_with('$') && !grant.to_string().contains("${")
            })?;
            Some(grant.source.clone().gives(PathGrant {
                path,
                part_of: Some(".".into()),
                is_optional: grant.is_optional,
            }))
        };
        let inside = |grants: &[Sourced<PathGrant>]| grants.iter().filter_map(as_part).collect();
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
            tool_settings: asked_main.grants.tool_settings.clone(),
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
            limits: asked_main.limits.below(ceiling),
            ..Role::default()
        };
        let mut narrowed = Policy::default();
        *narrowed.main() = main;
        narrowed.checkpoints.enabled = asked.checkpoints.enabled.clone().filter(|flag| flag.value);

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
                of(&role.kind.remote),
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
                of(&role.grants.quiet),
                of(&role.grants.denial_log),
            ]);
            sources.extend([
                of(&role.kind.command),
                of(&role.kind.script),
                of(&role.kind.image),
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
        let checkpoints = &self.checkpoints;
        sources.extend([
            of(&checkpoints.enabled),
            of(&checkpoints.largest_file),
            of(&checkpoints.store),
        ]);
        let flow = &self.flow;
        sources.extend([
            of(&flow.paths),
            of(&flow.origins),
            of(&flow.model),
            of(&flow.choices),
        ]);
        sources.extend([
            of(flow.private_to.iter().flatten()),
            of(&flow.own_addresses),
            of(&flow.approved),
        ]);
        sources.concat()
    }
}
