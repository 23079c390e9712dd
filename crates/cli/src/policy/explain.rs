//! `cofferdam policy explain`. It asks the same code that a run does.

use std::ffi::OsString;
use std::path::Path;

use cofferdam::Launcher;
use cofferdam_files::resolve_existing_part;
use cofferdam_plan::{OwnFiles, Planner};
use cofferdam_policy::net::{Host, Origin};
use cofferdam_policy::{Access, ConnectionKind, Denial, FileVerdict, Policy};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::text::{command_line, one_line};
use cofferdam_supervisor::{Grantee, Purpose, Resolved};

use crate::grants::Grants;
use crate::{Exit, Failure, print, say};

const VERBS: [&str; 7] = ["read", "write", "run", "call", "reach", "net", "connect"];

/// The action, and the line that allows it; or the denial.
type Answer = Result<(String, String), Denial>;

pub fn main(role: &str, grants: &Grants, question: &[OsString], launcher: &Launcher) -> Exit {
    let resolved = grants
        .launcher(launcher)
        .grant(Grantee::ByPolicy, grants.role())
        .resolve(Purpose::Command)?;
    resolved.loaded.warnings.iter().for_each(super::warn);
    let policy = &resolved.loaded.policy;
    if !policy.roles.contains_key(role) {
        return Err(format!(
            "there is no role {role:?}; the roles are {}",
            policy.roles.keys().cloned().collect::<Vec<_>>().join(", ")
        )
        .into());
    }

    let words: Vec<_> = question.iter().map(|word| word.to_string_lossy()).collect();
    let file = |access| {
        file(
            &resolved,
            role,
            question[question.len() - 1].as_ref(),
            access,
        )
    };
    let answers = match words
        .iter()
        .map(|word| word.as_ref())
        .collect::<Vec<&str>>()[..]
    {
        ["read", _] => vec![file(Access::Read)?],
        ["write", _] => vec![file(Access::Write)?],
        ["run" | "call", tool, ..] => vec![call(policy, role, tool, &question[2..])],
        ["reach" | "net" | "connect", place] => vec![reach(policy, role, "GET", place)?],
        [method, url] if url.contains("://") => {
            vec![reach(policy, role, &method.to_uppercase(), url)?]
        }
        [path]
            if !path.contains("://")
                && (path.starts_with(['/', '.', '~']) || Path::new(path).exists()) =>
        {
            vec![file(Access::Read)?, file(Access::Write)?]
        }
        [place] if !VERBS.contains(&place) => vec![reach(policy, role, "GET", place)?],
        _ => {
            say(
                "ask one of: read PATH, write PATH, reach HOST[:PORT], [METHOD] URL, run -- COMMAND [ARG...]",
            );
            return Ok(2);
        }
    };
    let tell = |answer: Answer| match answer {
        Ok((action, rule)) => {
            format!(
                "allowed: {} (role {role:?})\n  by {}\n",
                one_line(&action),
                one_line(&rule)
            )
        }
        Err(denial) => {
            let remedy = denial
                .remedy()
                .map(|remedy| format!("  to allow it: {}\n", one_line(&remedy)));
            format!(
                "{}\n{}",
                one_line(&denial.to_string()),
                remedy.unwrap_or_default()
            )
        }
    };
    print(answers.into_iter().map(tell).collect::<String>())
}

fn file(resolved: &Resolved, role: &str, path: &Path, access: Access) -> Result<Answer, Failure> {
    let Resolved {
        loaded,
        host_env,
        layers,
        ..
    } = resolved;
    let own = OwnFiles {
        elsewhere: Vec::new(),
        policies: loaded.files.clone(),
        audit: None,
    };
    // Only to plan: what a degraded run would keep there is thrown away at once.
    let temp_dir = tempfile::tempdir().map_err(crate::cannot("create a temporary directory"))?;
    let planner = Planner::new(
        host_env,
        &loaded.policy,
        &[role],
        &own,
        *layers,
        temp_dir.path().into(),
    );
    let plan = planner.and_then(|mut planner| planner.plan(role, Needs::Programs))?;
    let path = resolve_existing_part(&host_env.anchor(&path.into()));
    Ok(match plan.rules.decide(&path, access, path.is_dir()) {
        FileVerdict::Allowed(source) => {
            Ok((format!("{access} {}", path.display()), source.to_string()))
        }
        FileVerdict::NotGranted
            if plan
                .worker_env
                .scratch
                .iter()
                .any(|scratch| path.starts_with(scratch)) =>
        {
            let denial = FileVerdict::NotGranted
                .denial(role, &path, access)
                .ok_or("there is no verdict")?;
            Err(denial.because(
                "it is outside the role's grants; inside, that path is in a private directory that is thrown away",
            ))
        }
        verdict => Err(verdict
            .denial(role, &path, access)
            .ok_or("there is no verdict")?),
    })
}

fn reach(policy: &Policy, role: &str, method: &str, place: &str) -> Result<Answer, Failure> {
    let url = place
        .contains("://")
        .then(|| Origin::split_url(place))
        .transpose()?;
    let (host, port) = match &url {
        Some((origin, _)) => (origin.host.clone(), origin.port),
        None => Host::with_port(place).map(|(host, port)| (host, port.unwrap_or(443)))?,
    };
    let action = format!("connect to {host}:{port}");
    Ok(match (policy.decide_connection(role, &host, port), url) {
        (Err(denial), _) => Err(denial),
        (Ok(ConnectionKind::Tunnel(source)), _) => Ok((action, source.to_string())),
        (Ok(ConnectionKind::Inspect), Some((origin, target))) => {
            let target = if target.starts_with('/') {
                target.into()
            } else {
                format!("/{target}")
            };
            policy
                .decide_request(role, method, &origin, &target)
                .map(|permit| {
                    let when = if permit.needs_review {
                        ", after review"
                    } else {
                        ""
                    };
                    (
                        format!("{method} {origin}{target}{when}"),
                        permit.rule.to_string(),
                    )
                })
        }
        (Ok(ConnectionKind::Inspect), None) => {
            let rules = policy.roles[role]
                .ways_out()
                .filter(|rule| rule.covers(&host, port))
                .map(|rule| rule.source.to_string());
            Ok((
                action,
                rules.collect::<Vec<_>>().join(", ")
                    + "; each request there is checked, so ask about a URL",
            ))
        }
    })
}

fn call(policy: &Policy, role: &str, tool: &str, arguments: &[OsString]) -> Answer {
    let (caller, action) = (
        &policy.roles[role],
        format!("run {}", command_line(tool, arguments)),
    );
    let Some(listed) = caller.may_call(tool) else {
        let why = "this role calls no role of that name; a program of that name runs with this role's own grants";
        return Err(caller.deny(role, action).because(why).unless("tools", tool));
    };
    let callee = &policy.roles[tool];
    match callee.accepts(arguments) {
        Some(source) => Ok((
            format!("{action}, under the role {tool:?}"),
            source.to_string(),
        )),
        None if callee.kind.command.is_none() => Ok((action, listed.to_string())),
        None => match callee
            .kind
            .fallback
            .as_ref()
            .filter(|fallback| fallback.value)
        {
            Some(fallback) => Ok((
                format!("{action}, with only the caller's own authority"),
                fallback.source.to_string(),
            )),
            None => Err(caller.deny(role, action).because(format!(
                "no pattern in roles.{tool}.args matches these arguments"
            ))),
        },
    }
}
