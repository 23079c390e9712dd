//! `cofferdam policy`.

mod explain;
mod init;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cofferdam::Launcher;
use cofferdam_policy::SCHEMA;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load::{self, FOUND};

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
        Policy::Trust { file } => {
            load::trust(&file, &HostEnv::discover()?, launcher.executable())?
                .warnings()
                .iter()
                .for_each(warn);
            print(format!(
                "{} is trusted in this directory, until it changes\n",
                file.display()
            ))
        }
        Policy::Schema => print(SCHEMA),
    }
}

fn warn(warning: &impl std::fmt::Display) {
    say(&format!("warning: {warning}"));
}

fn check(mut named: Vec<PathBuf>, launcher: &Launcher) -> Exit {
    let host_env = HostEnv::discover()?;
    let is_found = named.is_empty();
    if is_found {
        named.push(FOUND.into());
    }
    let mut policy = load::load(&named, &host_env, Layers::ALL)?.policy;
    launcher.executable().complete(&mut policy)?;
    cofferdam_plan::check_grants(&policy, &host_env)?;
    policy.warnings().iter().for_each(warn);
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
    let mut wanted = BTreeMap::<String, BTreeMap<String, BTreeSet<String>>>::new();
    audit::read(&audit::choose(file)?, |record| {
        let grant = &record.fields["grant"];
        if let Some((key, value)) = grant["key"].as_str().zip(grant["value"].as_str()) {
            wanted
                .entry(grant["role"].as_str().unwrap_or_default().into())
                .or_default()
                .entry(key.into())
                .or_default()
                .insert(value.into());
        }
        Ok(())
    })?;
    if wanted.is_empty() {
        say(
            "that run's log has no denial that a line of policy would allow; the files that a program could not open are not logged",
        );
        return Ok(0);
    }
    let mut text = String::from(
        "# What the run asked for and was denied. A hijacked agent asks too: keep only what you expected.\n\
         # Merge these into your policy's tables, or save them with `version = 1` as a further --policy.\n",
    );
    for (role, keys) in wanted {
        text += &format!("\n[roles.{}]\n", toml_key(&role));
        for (key, values) in keys {
            let lines: String = values
                .iter()
                .map(|value| format!("    {},\n", toml_string(value)))
                .collect();
            text += &format!("{} = [\n{lines}]\n", toml_key(&key));
        }
    }
    print(text)
}

fn toml_key(key: &str) -> String {
    if key
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        key.into()
    } else {
        toml_string(key)
    }
}

fn toml_string(text: &str) -> String {
    serde_json::Value::from(one_line(text)).to_string()
}
