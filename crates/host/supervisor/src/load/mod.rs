//! Reading the policies that were named, found or stored, and adding them together.

mod file;
mod found;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cofferdam_plan::Project;
use cofferdam_policy::{MAX_BYTES, OsPath, PRESETS, Policy, Role, ValueError};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::Step;
use cofferdam_state::HostEnv;
use serde::{Deserialize, Serialize};

use self::file::PolicyFile;
use self::found::FoundPolicies;
pub use self::found::{Trusted, nearest, trust};
use crate::error::RunError;

/// The policy that is found without being named.
pub const FOUND: &str = "cofferdam.toml";

/// One of the things that add up to a policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PolicyPart {
    /// The project's, or the default.
    Found,
    /// A file or a preset.
    File(OsPath),
    /// TOML text.
    Text(String),
    /// The same, with what messages call it.
    Named(String, String),
    /// Grants for the role of this name, or the first mistake in them.
    Role(String, Box<Result<Role, ValueError>>),
}

/// A policy, and where it came from.
#[derive(Default)]
#[expect(missing_docs)]
pub struct Loaded {
    /// If the user typed the command, the project for which their grants are stored.
    pub users_project: Option<PathBuf>,
    pub policy: Policy,
    pub files: Vec<PathBuf>,
    pub warnings: Vec<Warning>,
}

impl From<Policy> for Loaded {
    fn from(policy: Policy) -> Self {
        Self {
            policy,
            ..Self::default()
        }
    }
}

/// The policies in `named`, added together; or if there are none, the found one or the default.
pub fn load(named: &[PathBuf], host_env: &HostEnv, layers: Layers) -> Result<Loaded, RunError> {
    let mut parts: Vec<_> = named
        .iter()
        .map(|path| PolicyPart::File(path.into()))
        .collect();
    if parts.is_empty() {
        parts.push(PolicyPart::Found);
    }
    load_parts(&parts, false, host_env, layers)
}

/// What a command that the user types here would start from.
pub fn for_user(host_env: &HostEnv, layers: Layers) -> Result<Loaded, RunError> {
    load_parts(&[PolicyPart::Found], true, host_env, layers)
}

impl Loaded {
    fn add(
        &mut self,
        Self {
            policy,
            files,
            warnings,
            ..
        }: Self,
    ) {
        self.policy.extend(policy);
        self.files.extend(files);
        self.warnings.extend(warnings);
    }
}

/// `is_users` says that the user typed the command. Then their personal policy is added, and the
/// project's policies narrow the result even if they are not among the `parts`.
pub(crate) fn load_parts(
    parts: &[PolicyPart],
    is_users: bool,
    host_env: &HostEnv,
    layers: Layers,
) -> Result<Loaded, RunError> {
    let parse =
        |text: &str| Policy::parse_in("the policy", text.as_bytes(), &file::context(host_env));
    let is_found_wanted = parts.iter().any(|part| matches!(part, PolicyPart::Found));
    let project = (is_users || is_found_wanted)
        .then(|| Project::around(host_env, layers))
        .transpose()?;
    let mut found = project
        .as_ref()
        .map(|project| FoundPolicies::read(host_env, layers, project))
        .transpose()?
        .unwrap_or_default();
    let mut all = Loaded {
        users_project: project.filter(|_| is_users).map(|project| project.main),
        ..Loaded::default()
    };
    for part in parts {
        all.add(match part {
            PolicyPart::Found => found.choose(host_env)?,
            PolicyPart::File(name) => named(name, host_env)?,
            PolicyPart::Text(text) => parse(text)?.into(),
            PolicyPart::Named(name, text) => {
                Policy::parse_in(name, text.as_bytes(), &file::context(host_env))?.into()
            }
            PolicyPart::Role(name, role) => {
                // Parsing checks the name.
                let mut policy = parse(&format!("version = 1\n[roles.{name:?}]"))?;
                policy.roles.insert(name.clone(), (**role).clone()?);
                policy.into()
            }
        });
    }
    all.policy.main();
    let [personal, _] = host_env.personal_policies();
    if is_users && personal.exists() {
        all.add(named(&personal, host_env)?);
    }
    found.narrow(&mut all, host_env);
    Ok(all)
}

fn named(name: &Path, host_env: &HostEnv) -> Result<Loaded, RunError> {
    let (text, path) = (name.to_string_lossy(), host_env.directory.join(name));
    // A preset's name never means a file, which a cloned repository could have supplied.
    let is_preset = PRESETS
        .iter()
        .any(|(preset, _)| preset.eq_ignore_ascii_case(&text));
    if is_preset || !(text.contains(['/', '.']) || path.exists()) {
        return Ok(Policy::preset(&text)?.into());
    }
    let mut file = PolicyFile::new(
        text.to_string(),
        path.clone(),
        read_named(&path).step(format_args!("read the policy {text}"))?,
    );
    let policy = file.parse_trusted(host_env)?;
    Ok(Loaded {
        files: file.paths(host_env),
        ..policy.into()
    })
}

/// A file that the user has named, which may be a pipe from the shell. Its parser refuses one that is too long.
pub(crate) fn read_named(path: &std::path::Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
