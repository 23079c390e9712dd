//! The keys of a role that stand for something in the user's own settings: `registries`, `sign` and `ssh`.

use std::path::PathBuf;

use cofferdam_plan::{OwnFiles, Planner, Registry};
use cofferdam_policy::ssh::Signing;
use cofferdam_policy::{MAIN, Policy, Role, Secret, SecretSource, Source, ValueError};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::HostEnv;

use crate::ssh;

/// Adds the rules, secrets and keys that those come to on this machine.
pub fn expand(
    policy: &mut Policy,
    host_env: &HostEnv,
    layers: Layers,
) -> Result<Vec<Warning>, SetupError> {
    let wants_registries = |role: &Role| {
        role.grants
            .registries
            .as_ref()
            .filter(|flag| flag.value)
            .map(|flag| flag.source.clone())
    };
    let wants_ssh = |role: &Role| {
        !role.grants.ssh.is_empty()
            || role
                .grants
                .sign
                .as_ref()
                .is_some_and(|sign| sign.value != Signing::Off)
    };
    if !policy
        .roles
        .values()
        .any(|role| wants_ssh(role) || wants_registries(role).is_some())
    {
        return Ok(Vec::new());
    }
    let (written, mut warnings) = (policy.clone(), Vec::new());
    let names = Vec::from_iter(written.reachable_from(MAIN));
    let mut planner = Planner::new(
        host_env,
        &written,
        &names,
        &OwnFiles::default(),
        layers,
        PathBuf::new(),
    )?;
    for name in names {
        let mut role = written.roles[name].clone();
        if let Some(source) = wants_registries(&role) {
            for registry in planner.tool_settings()?.registries() {
                add_registry(policy, &mut role, registry, &source);
            }
        }
        if wants_ssh(&role) {
            ssh::resolve(&mut role, &planner, &mut warnings)?;
        }
        policy.roles.insert(name.into(), role);
    }
    Ok(warnings)
}

/// The same for a policy that is only measured, which reads nothing of the user's. A made-up host
/// stands for the real ones, so that each still counts as a way out.
pub(crate) fn stand_in(policy: &mut Policy) -> Result<(), ValueError> {
    for grants in policy.roles.values_mut().map(|role| &mut role.grants) {
        for flag in grants.registries.iter().filter(|flag| flag.value) {
            grants.net.push(
                flag.source
                    .clone()
                    .gives("GET https://your-registries.invalid/**".parse()?),
            );
        }
        if let Some(grant) = grants.ssh.first() {
            grants.net.push(
                grant
                    .source
                    .clone()
                    .gives("your-ssh-servers.invalid:22".parse()?),
            );
        }
    }
    Ok(())
}

fn add_registry(policy: &mut Policy, role: &mut Role, registry: Registry, source: &Source) {
    let name = registry.secret_name();
    let rule = source.clone().gives(registry.rule);
    // A secret that the policy itself sends there is the one that the user means.
    let has_own = policy
        .secrets_at(role, &registry.origin)
        .iter()
        .any(|(_, secret)| secret.net.is_empty());
    if let Some((file, key, injection)) = registry.token.filter(|_| !has_own) {
        let secret = Secret {
            net: vec![rule.clone()],
            ..Secret::new(
                SecretSource::Setting { file, key },
                vec![registry.origin],
                injection,
            )
        };
        policy
            .secrets
            .entry(name.clone())
            .or_insert(source.clone().gives(secret));
        role.grants.secrets.push(source.clone().gives(name));
    }
    role.grants.net.push(rule);
}

/// Shows `read` the user's settings as a run in the working directory would find them.
pub fn inspect<T>(
    host_env: &HostEnv,
    layers: Layers,
    read: impl FnOnce(&cofferdam_plan::ToolSettings) -> T,
) -> Result<T, SetupError> {
    let mut policy = Policy::default();
    policy.main();
    let mut planner = Planner::new(
        host_env,
        &policy,
        &[MAIN],
        &OwnFiles::default(),
        layers,
        PathBuf::new(),
    )?;
    planner.tool_settings().map(read)
}
