//! `cofferdam policy`.

mod explain;
mod init;
mod show;

use std::path::PathBuf;

use cofferdam::Launcher;
use cofferdam_plan::helper;
use cofferdam_policy::{Draft, SCHEMA};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::text::{one_line, printable};
use cofferdam_state::HostEnv;
use cofferdam_supervisor::choose_layers;
use cofferdam_supervisor::load::{self, FOUND, Trusted};

use crate::arguments::Policy;
use crate::{Exit, audit, print, say};

pub fn main(command: Policy, launcher: &Launcher) -> Exit {
    match command {
        Policy::Init { presets } => init::main(presets, launcher.executable()),
        Policy::Check { file, policy } => check(file.into_iter().chain(policy).collect(), launcher),
        Policy::Explain {
            role,
            grants,
            question,
        } => explain::main(&role, &grants, &question, launcher),
        Policy::Suggest { file } => suggest(file),
        Policy::Show { preset, grants } => show::main(preset, &grants, launcher),
        Policy::Trust { file } => trust(file, launcher),
        Policy::Schema => print(SCHEMA),
    }
}

fn trust(file: Option<PathBuf>, launcher: &Launcher) -> Exit {
    let host_env = HostEnv::discover()?;
    let file = file.or(load::nearest(&host_env)).unwrap_or(FOUND.into());
    let Trusted {
        policy,
        text,
        earlier,
    } = load::trust(&file, &host_env, launcher.executable())?;
    if let Some(earlier) = earlier.filter(|earlier| *earlier != text) {
        let input = Input::Revisions(vec![(earlier.into(), text.into(), false)]);
        if let Finding::Hunks(hunks) = helper::ask(Question::Read {
            layers: choose_layers(true)?,
            input,
        })? {
            print(format!(
                "since you last trusted it:\n{}",
                printable(&hunks.concat())
            ))?;
        }
    }
    policy.warnings().iter().for_each(warn);
    print(format!(
        "{} is trusted in its directory, until it changes\n",
        file.display()
    ))
}

fn warn(warning: &impl std::fmt::Display) {
    say(&format!("warning: {warning}"));
}

fn check(mut named: Vec<PathBuf>, launcher: &Launcher) -> Exit {
    let mut host_env = HostEnv::discover()?;
    let is_found = named.is_empty();
    if is_found {
        // Its paths start at its own directory.
        let nearest = load::nearest(&host_env).unwrap_or_default();
        host_env.directory = cofferdam_files::resolve_existing_part(
            &host_env.directory.join(nearest.with_file_name("")),
        );
        named.push(FOUND.into());
    }
    let mut policy = load::load(&named, &host_env, Layers::ALL)?.policy;
    launcher.executable().complete(&mut policy)?;
    cofferdam_plan::check_grants(&policy, &host_env)?;
    policy.warnings().iter().for_each(warn);
    let idle = policy.idle_under_run();
    if !idle.is_empty() {
        // No warning, since the policy may well be for `agent` or `mcp`.
        say(&format!("note: {}", Warning::IdleUnderRun(idle)));
    }
    let paths = policy
        .roles
        .values()
        .flat_map(|role| role.grants.read.iter().chain(&role.grants.write));
    let required: Vec<_> = paths
        .filter(|path| !path.is_optional)
        .map(|path| path.source.clone().gives(path.path.clone()))
        .collect();
    for path in required
        .iter()
        .chain(&policy.network.roots)
        .chain(policy.parsers.values())
        .filter(|path| !host_env.anchor(path).exists())
    {
        warn(&format!(
            "{}: {} does not exist",
            path.source,
            one_line(&path.value.to_string())
        ));
    }
    for command in policy.roles.values().filter_map(|role| role.program()) {
        let places = host_env
            .search_path()
            .into_iter()
            .map(|directory| directory.join(&command[0]));
        if !places
            .chain([host_env.anchor(&command[0].as_str().into())])
            .any(|path| path.is_file())
        {
            warn(&format!(
                "{}: {} is not installed",
                command.source,
                one_line(&command[0])
            ));
        }
    }
    if is_found && let Ok(found) = load::load(&[], &host_env, Layers::ALL) {
        found.warnings.iter().for_each(warn);
    }
    let names: Vec<_> = named.iter().map(|path| path.to_string_lossy()).collect();
    print(format!(
        "{}: ok, with the roles {}\n",
        names.join(" + "),
        policy.roles.into_keys().collect::<Vec<_>>().join(", ")
    ))
}

fn suggest(file: Option<PathBuf>) -> Exit {
    let ((log, run), mut draft) = (audit::choose(file)?, Draft::default());
    audit::read(&log, run.as_deref(), |record| {
        let grant = &record.fields["grant"];
        if let Some((key, value)) = grant["key"]
            .as_str()
            .zip(grant["value"].as_str())
            .filter(|_| record.fields["expected"] != true)
        {
            draft.add(grant["role"].as_str().unwrap_or_default(), key, value);
        }
        Ok(())
    })?;
    if draft.is_empty() {
        say(
            "that run's log has no denial that a line of policy would allow; the files that a program could not open are logged only with --learn",
        );
        return Ok(0);
    }
    print(draft.to_string())
}
