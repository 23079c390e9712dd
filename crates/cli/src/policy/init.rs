//! `cofferdam policy init`.

use std::fs::File;
use std::io::Write;

use cofferdam_policy::Policy;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::Executable;
use cofferdam_supervisor::load::{self, FOUND};

use super::{registries, toml_string};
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

    let list = |items: &[String]| {
        items
            .iter()
            .map(|item| toml_string(item))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (rules, variables) = registries::of_user(&host_env);
    let network = match rules.is_empty() {
        true => "# After a host is denied, `cofferdam policy suggest` gives the lines that would allow it.\n# net = [\"example.com\"]\n".into(),
        false => format!(
            "# Your package managers' settings name these. `cofferdam policy suggest` finds any others.\n# net = [{}]\n# env = [{}]\n",
            list(&rules),
            list(&variables)
        ),
    };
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
