//! Finding and reading the policy, and the rule of trust for one that came with the directory.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cofferdam_confine::limits;
use cofferdam_files::{read_regular, resolve_existing_part};
use cofferdam_plan::{helper, layers};
use cofferdam_policy::{MAX_BYTES, OsPath, PRESETS, Policy, Role, UntrustedPolicy, ValueError};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::Step;
use cofferdam_state::HostEnv;
use cofferdam_state::trust::{self, Trust};
use serde::{Deserialize, Serialize};

use crate::error::RunError;
use crate::executable::Executable;

/// The policy that is found without being named.
pub const FOUND: &str = "cofferdam.toml";

/// One of the things that add up to a policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PolicyPart {
    /// The working directory's, or the default.
    Found,
    /// A file or a preset.
    File(OsPath),
    /// TOML text.
    Text(String),
    /// Grants for the role of this name, or the first mistake in them.
    Role(String, Box<Result<Role, ValueError>>),
}

/// A policy, and where it came from.
#[derive(Default)]
#[expect(missing_docs)]
pub struct Loaded {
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
    load_parts(&parts, host_env, layers)
}

pub(crate) fn load_parts(
    parts: &[PolicyPart],
    host_env: &HostEnv,
    layers: Layers,
) -> Result<Loaded, RunError> {
    let parse = |text: &str| Policy::parse("the policy", text.as_bytes());
    let mut all = Loaded::default();
    for part in parts {
        let Loaded {
            policy,
            files,
            warnings,
        } = match part {
            PolicyPart::Found => found(host_env, layers)?,
            PolicyPart::File(name) => named(name, host_env)?,
            PolicyPart::Text(text) => parse(text)?.into(),
            PolicyPart::Role(name, role) => {
                // Parsing checks the name.
                let mut policy = parse(&format!("version = 1\n[roles.{name:?}]"))?;
                policy.roles.insert(name.clone(), (**role).clone()?);
                policy.into()
            }
        };
        all.policy.extend(policy);
        all.files.extend(files);
        all.warnings.extend(warnings);
    }
    all.policy.main();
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
    let mut bytes = Vec::new();
    let read =
        File::open(&path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.step(format_args!("read the policy {text}"))?;
    let files = Vec::from_iter(path.is_file().then_some(path));
    Ok(Loaded {
        files,
        ..Policy::parse(&text, &bytes)?.into()
    })
}

fn found(host_env: &HostEnv, layers: Layers) -> Result<Loaded, RunError> {
    let (default, path) = (Policy::preset("default")?, host_env.directory.join(FOUND));
    let bytes = match read_regular(&path, MAX_BYTES as u64) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(default.into()),
        bytes => bytes.step(format_args!("read {FOUND}"))?,
    };
    let trust = trust::check(host_env, &path, &bytes);
    if trust == Trust::Trusted {
        let policy = Policy::parse(FOUND, &bytes)?.completed_by(default);
        return Ok(Loaded {
            files: vec![path],
            ..policy.into()
        });
    }

    let is_inside = |path: &Path| {
        resolve_existing_part(&host_env.anchor(&path.into())).starts_with(&host_env.directory)
    };
    let (policy, ignored) =
        parse_confined(bytes, layers)?.narrowed(&default, limits::defaults(), is_inside);
    let has_changed = trust == Trust::Changed;
    let warning = (!ignored.is_empty()).then_some(Warning::UntrustedPolicy {
        has_changed,
        ignored,
    });
    Ok(Loaded {
        policy,
        files: vec![path],
        warnings: Vec::from_iter(warning),
    })
}

fn parse_confined(bytes: Vec<u8>, layers: Layers) -> Result<UntrustedPolicy, RunError> {
    let input = Input::Policy {
        name: FOUND.into(),
        bytes: bytes.into(),
    };
    match helper::ask(Question::Read { layers, input }) {
        Ok(Finding::Policy(policy)) => Ok((*policy)?),
        Ok(_) => Err(helper::wrong_answer().into()),
        Err(error) => Err(layers::diagnose(layers).map_or(error.into(), RunError::from)),
    }
}

/// Records that the user has read the policy at `path`, as it is now, if it is valid.
pub fn trust(path: &Path, host_env: &HostEnv, executable: &Executable) -> Result<Policy, RunError> {
    let name = path.to_string_lossy();
    let path = host_env.anchor(&path.into());
    let bytes = read_regular(&path, MAX_BYTES as u64).step(format_args!("read {name}"))?;
    let mut policy = Policy::parse(&name, &bytes)?;
    executable.complete(&mut policy)?;
    trust::add(host_env, &path, &bytes).step("record the trust")?;
    Ok(policy)
}
