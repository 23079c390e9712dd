//! `cofferdam policy init`.

use std::fs::File;
use std::io::Write;

use cofferdam_plan::{Registry, ToolSettings};
use cofferdam_policy::{Injection, Policy, toml_string};
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load::{self, FOUND};
use cofferdam_supervisor::{Executable, choose_layers, users_settings};

use crate::{Exit, cannot, print};

/// Each preset, and the files that show that a project is of its kind.
const SIGNS: [(&str, &[&str]); 3] = [
    ("rust", &["Cargo.toml"]),
    ("node", &["package.json"]),
    (
        "python",
        &["pyproject.toml", "requirements.txt", "setup.py"],
    ),
];

pub fn main(mut presets: Vec<String>, executable: &Executable) -> Exit {
    let host_env = HostEnv::discover()?;
    if presets.is_empty() {
        let suits = |signs: &[&str]| {
            signs
                .iter()
                .any(|sign| host_env.directory.join(sign).exists())
        };
        presets.extend(
            SIGNS
                .iter()
                .filter(|(_, signs)| suits(signs))
                .map(|(preset, _)| preset.to_string()),
        );
    }
    if presets.is_empty() {
        presets.push("default".into());
    }
    presets
        .iter()
        .try_for_each(|name| Policy::preset(name).map(drop))?;

    let registries =
        users_settings::inspect(&host_env, choose_layers(true)?, ToolSettings::registries)?;
    let network = network_lines(registries);
    let text = format!(
        "# After changing this file, run `cofferdam policy trust`.\nversion = 1\nextends = [{}]\n\n[roles.main]\n\
         # read = [\"~/notes\"]\n# hide = [\"**/*.sqlite\"]\n# limits = {{ memory = \"4GiB\", time = \"1h\" }}\n\n{network}",
        list(&presets)
    );
    File::create_new(FOUND)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(cannot(format_args!("create {FOUND}")))?;
    load::trust(FOUND.as_ref(), &host_env, executable)?;
    print(format!(
        "wrote and trusted {FOUND}, which extends {}\n",
        presets.join(" and ")
    ))
}

/// Lines for the registries that the user's own settings name, all as comments.
fn network_lines(mut registries: Vec<Registry>) -> String {
    registries.retain(|registry| !registry.is_public);
    if registries.is_empty() {
        return "# After a host is denied, `cofferdam policy suggest` gives the lines that would allow it.\n# net = [\"example.com\"]\n".into();
    }
    let rules: Vec<String> = registries
        .iter()
        .map(|registry| registry.rule.to_string())
        .collect();
    let mut lines = format!(
        "# Your package managers' settings name these. `cofferdam policy suggest` finds any others.\n# net = [{}]\n",
        list(&rules)
    );
    let (names, tables): (Vec<String>, String) = registries
        .iter()
        .filter_map(|registry| Some((registry.secret_name(), secret_table(registry)?)))
        .unzip();
    if !names.is_empty() {
        lines += &format!(
            "# They also have these tokens, which are then added to requests outside the sandbox.\n# secrets = [{}]\n{tables}",
            list(&names)
        );
    }
    lines
}

fn secret_table(registry: &Registry) -> Option<String> {
    let (file, key, injection) = registry.token.as_ref()?;
    let sent_as = match injection {
        Injection::Header { name, template } => {
            format!("header = {}", toml_string(&format!("{name}: {template}")))
        }
        Injection::Basic { user } => format!("basic = {}", toml_string(user)),
    };
    Some(format!(
        "\n# [secrets.{}]\n# from = {{ file = {}, key = {} }}\n# origin = {}\n# net = [{}]\n# {sent_as}\n",
        registry.secret_name(),
        toml_string(&file.to_string()),
        toml_string(key),
        toml_string(&registry.origin.to_string()),
        toml_string(&registry.rule.to_string()),
    ))
}

fn list(items: &[String]) -> String {
    items
        .iter()
        .map(|item| toml_string(item))
        .collect::<Vec<_>>()
        .join(", ")
}
