//! The environment that a role's programs start with.

use std::collections::BTreeMap;
use std::ffi::OsString;

use cofferdam_policy::{Policy, Role};
use cofferdam_protocol::inside::TRUST_PEM;
use cofferdam_state::HostEnv;

/// Passed on if the user has them. They say how to look, and no more. Each tool's own are in `tools.toml`.
const HARMLESS: &[&str] = &[
    "CI",
    "CLICOLOR",
    "COLORTERM",
    "COLUMNS",
    "EDITOR",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
    "LINES",
    "LOCALE_ARCHIVE",
    "LOGNAME",
    "NIX_LD",
    "NIX_LD_LIBRARY_PATH",
    "NO_COLOR",
    "PAGER",
    "SHELL",
    "TERM",
    "TZ",
    "USER",
    "VISUAL",
];

/// Each client that brings its own list of authorities has its own way to be given another.
const TRUST_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

const PLACEHOLDER: &str = "cofferdam-placeholder";

/// Those of the user's variables that any program may have.
pub fn harmless(host_env: &HostEnv) -> Vec<(&'static str, OsString)> {
    let users = |name: &str| host_env.variables.get(std::ffi::OsStr::new(name)).cloned();
    let found = HARMLESS
        .iter()
        .filter_map(|name| Some((*name, users(name)?)));
    found.collect()
}

/// `own`, and then the role's.
pub fn build(
    policy: &Policy,
    role: &Role,
    host_env: &HostEnv,
    own: Vec<(&str, OsString)>,
    has_trust_files: bool,
) -> Vec<(OsString, OsString)> {
    let users = |name: &str| host_env.variables.get(std::ffi::OsStr::new(name)).cloned();
    let mut variables = BTreeMap::from_iter(own);
    variables.extend(
        TRUST_VARIABLES
            .iter()
            .filter(|_| has_trust_files)
            .map(|name| (*name, TRUST_PEM.into())),
    );
    for variable in &role.grants.env {
        let value = variable
            .value
            .value
            .clone()
            .or_else(|| users(&variable.name));
        variables.extend(value.map(|value| (variable.name.as_str(), value)));
    }
    for placeholder in policy
        .secrets_of(role)
        .filter_map(|(_, secret)| secret.placeholder.as_ref())
    {
        variables.insert(
            &placeholder.name,
            placeholder.value.clone().unwrap_or(PLACEHOLDER.into()),
        );
    }
    variables
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect()
}
