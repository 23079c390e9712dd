//! The package registries that the user's own settings name. A project's settings are not read,
//! since a stranger may have written them.

use std::path::PathBuf;

use cofferdam_policy::decode_text;
use cofferdam_policy::net::Origin;
use cofferdam_state::HostEnv;

/// Where one package manager is told of a registry.
struct Settings {
    /// The first is also how a worker is told, since its HOME has none of these files.
    variables: &'static [&'static str],
    files: &'static [&'static str],
    keys: &'static [&'static str],
}

const MANAGERS: [Settings; 5] = [
    Settings {
        variables: &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
        files: &["~/.npmrc", "/etc/npmrc"],
        keys: &["registry"],
    },
    Settings {
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"],
        files: &["~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf"],
        keys: &["index-url", "extra-index-url"],
    },
    Settings {
        variables: &["UV_DEFAULT_INDEX", "UV_INDEX_URL"],
        files: &["~/.config/uv/uv.toml", "/etc/uv/uv.toml"],
        keys: &["index-url", "url"],
    },
    Settings {
        variables: &[],
        files: &["$CARGO_HOME/config.toml", "~/.cargo/config.toml"],
        keys: &["registry", "index"],
    },
    Settings {
        variables: &["GOPROXY"],
        files: &["~/.config/go/env"],
        keys: &["GOPROXY"],
    },
];

/// Rules that would reach the registries, and variables that would point a worker's tools at them.
pub fn of_user(host_env: &HostEnv) -> (Vec<String>, Vec<String>) {
    let (mut rules, mut variables) = (Vec::new(), Vec::new());
    for manager in MANAGERS {
        let set = manager
            .variables
            .iter()
            .filter_map(|name| host_env.variable(name)?.to_str())
            .map(String::from);
        let texts = manager
            .files
            .iter()
            .filter_map(|file| decode_text(&std::fs::read(locate(file, host_env)?).ok()?).ok());
        let values = set.chain(texts.flat_map(|text| values(&text, manager.keys)));
        let urls: Vec<_> = values
            .flat_map(|value| {
                value
                    .split([',', '|', ' '])
                    .filter_map(without_login)
                    .collect::<Vec<_>>()
            })
            .collect();
        variables.extend(
            manager
                .variables
                .first()
                .zip(urls.first())
                .map(|(name, (_, url))| format!("{name}={url}")),
        );
        rules.extend(
            urls.iter()
                .map(|(origin, _)| origin.host.rule_for(origin.port)),
        );
    }
    rules.sort();
    rules.dedup();
    (rules, variables)
}

fn locate(file: &str, host_env: &HostEnv) -> Option<PathBuf> {
    match file.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
        Some((variable, rest)) => Some(PathBuf::from(host_env.variable(variable)?).join(rest)),
        None => Some(host_env.anchor(&file.into())),
    }
}

fn values(text: &str, keys: &[&str]) -> Vec<String> {
    let pairs = text
        .lines()
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(|line| line.split_once('='));
    // npm has a key for each scope, such as `@acme:registry`.
    let is_wanted = |key: &str| {
        keys.iter()
            .any(|wanted| key.trim().rsplit(':').next() == Some(wanted))
    };
    pairs
        .filter(|(key, _)| is_wanted(key))
        .map(|(_, value)| value.trim().replace(['"', '\''], ""))
        .collect()
}

/// A login in the URL must not end up in a file that gets committed.
fn without_login(url: &str) -> Option<(Origin, String)> {
    let (scheme, rest) = url.trim_start_matches("sparse+").split_once("://")?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let url = format!("{scheme}://{}{path}", authority.rsplit('@').next()?);
    Some((Origin::split_url(&url).ok()?.0, url))
}
