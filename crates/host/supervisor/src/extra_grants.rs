//! Further grants that an agent asks for. Their ceilings are checked here, against the supervisor's
//! own policy.

use std::path::Path;

use cofferdam_files::resolve_existing_part;
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree};
use cofferdam_policy::{
    Access, FileGrant, FileRules, FileVerdict, GrantRequest, MAIN, OsPath, PathGrant, Policy, Role,
    Sourced,
};
use cofferdam_protocol::refusal::Ungrantable;
use cofferdam_stage::Stage;

use crate::context::Context;

/// `grant_request`, with its path resolved, if some role may be given it.
pub fn check_grant(
    context: &Context,
    stage: Option<&Stage>,
    grant_request: GrantRequest,
) -> Result<GrantRequest, Ungrantable> {
    let grant_request = match grant_request {
        GrantRequest::Path(path, access) => GrantRequest::Path(
            resolve_existing_part(&context.host_env.anchor(&path)).into(),
            access,
        ),
        host => host,
    };
    let is_staged = |path: &OsPath| stage.iter().all(|stage| stage.covers(path));
    let is_covered = context.policy.roles.iter().any(|(name, role)| {
        name != MAIN
            && match &grant_request {
                GrantRequest::Path(path, access) => {
                    within_ceiling(context, role, path, *access).is_some()
                }
                GrantRequest::Host(host) => role
                    .grants
                    .may_ask
                    .net
                    .iter()
                    .any(|rule| rule.covers_host(host)),
            }
    });
    match &grant_request {
        _ if !is_covered => Err(Ungrantable::BeyondCeiling),
        GrantRequest::Path(path, _) if !path.exists() => Err(Ungrantable::Missing),
        GrantRequest::Path(path, Access::Write) if !is_staged(path) => Err(Ungrantable::NotStaged),
        _ => Ok(grant_request),
    }
}

/// `policy`, with those of `extra_grants` that are within its ceilings.
pub fn with_extra_grants(
    context: &Context,
    policy: &Policy,
    stage: Option<&Stage>,
    mut extra_grants: Vec<GrantRequest>,
) -> Policy {
    extra_grants.retain(|grant_request| {
        check_grant(context, stage, grant_request.clone()).as_ref() == Ok(grant_request)
    });
    let mut policy = policy.clone();
    for (_, role) in policy.roles.iter_mut().filter(|(name, _)| *name != MAIN) {
        for grant_request in &extra_grants {
            match grant_request {
                GrantRequest::Path(path, Access::Write)
                    if let Some(grant) = within_ceiling(context, role, path, Access::Write) =>
                {
                    role.grants.write.push(grant)
                }
                // Leave to write is also leave to read, for a tool that can do no more.
                GrantRequest::Path(path, _) => {
                    role.grants
                        .read
                        .extend(within_ceiling(context, role, path, Access::Read))
                }
                GrantRequest::Host(host) => {
                    let narrowed = role.grants.may_ask.net.iter().filter_map(|rule| {
                        Some(rule.source.clone().gives(rule.narrowed_to(host)?))
                    });
                    role.grants.net.extend(narrowed);
                }
            }
        }
    }
    policy
}

/// The grant of `path`, if granting the whole ceiling would give as much. Planning also
/// withholds what only a scan of the ceiling can find, such as the hooks that a git config names.
fn within_ceiling(
    context: &Context,
    role: &Role,
    path: &OsPath,
    access: Access,
) -> Option<Sourced<PathGrant>> {
    let real = |path: &OsPath| resolve_existing_part(&context.host_env.anchor(path));
    let grants = [
        (&role.grants.may_ask.read, Access::Read),
        (&role.grants.may_ask.write, Access::Write),
    ]
    .into_iter()
    .flat_map(|(trees, access)| {
        trees.iter().map(move |tree| FileGrant {
            path: real(tree).into(),
            access,
            source: tree.source.clone(),
        })
    });
    let own = context.host_env.own_directories().into_iter();
    let ceiling = FileRules {
        home: context.host_env.home.clone().into(),
        grants: grants.collect(),
        hide: role
            .grants
            .hide
            .iter()
            .map(|glob| glob.source.clone().gives(glob.anchored(real)))
            .collect(),
        sealed: own
            .map(|path| cofferdam_policy::Source::built_in("").gives(path.into()))
            .collect(),
        ..FileRules::default()
    };
    let top = &ceiling.grant_over(path)?.path;
    let entry = |path: &Path| Some(path.symlink_metadata().ok()?.file_type().into());
    let tree = Tree {
        root: top,
        home: &ceiling.home,
        entry: &entry,
    };
    let is_obeyed = tree
        .classify(path, entry(path).unwrap_or(EntryKind::Other))
        .0
        == PathClass::Protected;
    match ceiling.decide(path, access, path.is_dir()) {
        FileVerdict::Allowed(source)
            if real(path) == **path && !(is_obeyed && access == Access::Write) =>
        {
            Some(source.gives(PathGrant {
                part_of: Some(top.clone()),
                ..path.clone().into()
            }))
        }
        _ => None,
    }
}
