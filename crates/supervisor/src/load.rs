//! Finding and reading the policy, and the rule of trust for one that came with the directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cofferdam_jail::plan::{Surroundings, digest, private_directory, read_regular, resolve_existing_part};
use cofferdam_jail::{describe, helper, layers, limits};
use cofferdam_policy::{MOST_BYTES, PRESETS, Policy, UntrustedPolicy};
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::jail::Layers;

/// The policy that is found without being named.
pub const FOUND: &str = "cofferdam.toml";

/// The first line of a record of trust.
const TRUST_FORMAT: &str = "cofferdam trust 1";

/// A policy, and where it came from.
#[derive(Default)]
#[expect(missing_docs)]
pub struct Loaded {
    pub policy: Policy,
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// The policies in `named`, added together; or if there are none, the found one or the default.
pub fn load(named: &[PathBuf], surroundings: &Surroundings, layers: Layers) -> Result<Loaded, String> {
    if named.is_empty() {
        return found(surroundings, layers);
    }
    let mut loaded = Loaded::default();
    for name in named {
        let text = name.to_string_lossy();
        // A preset's name never means a file, which a cloned repository could have supplied.
        let is_preset = PRESETS.iter().any(|(preset, _)| preset.eq_ignore_ascii_case(&text));
        let path = surroundings.directory.join(name);
        if is_preset || !(text.contains(['/', '.']) || path.exists()) {
            loaded.policy.extend(Policy::preset(&text)?);
            continue;
        }
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| format!("cannot read the policy {text}: {}", describe(&error)))?;
        loaded.policy.extend(Policy::parse(&text, &bytes).map_err(|error| error.to_string())?);
        loaded.files.extend(path.is_file().then_some(path));
    }
    loaded.policy.main();
    Ok(loaded)
}

fn found(surroundings: &Surroundings, layers: Layers) -> Result<Loaded, String> {
    let (default, path) = (Policy::preset("default")?, surroundings.directory.join(FOUND));
    let bytes = match read_regular(&path, MOST_BYTES as u64) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Loaded { policy: default, ..Loaded::default() });
        }
        bytes => bytes.map_err(|error| format!("cannot read {FOUND}: {}", describe(&error)))?,
    };
    let (record_path, record) = record(surroundings, &path, &bytes);
    let recorded = fs::read_to_string(record_path).ok();
    if recorded.as_ref() == Some(&record) {
        let policy = Policy::parse(FOUND, &bytes).map_err(|error| error.to_string())?.completed_by(default);
        return Ok(Loaded { policy, files: vec![path], warnings: Vec::new() });
    }

    let is_inside = |path: &Path| {
        resolve_existing_part(&surroundings.anchor(&path.into())).starts_with(&surroundings.directory)
    };
    let (policy, ignored) = parse_confined(bytes, layers)?.narrowed(&default, limits::defaults(), is_inside);
    let state = if recorded.is_some() { "has changed since it was trusted" } else { "is not trusted" };
    let lines: Vec<String> = ignored.iter().map(|source| format!("\n  ignored: {source}")).collect();
    let warning = format!(
        "{FOUND} {state}, so it may only narrow the default{}\n  to use all of it: read it, then run `cofferdam policy trust`",
        lines.concat()
    );
    Ok(Loaded { policy, files: vec![path], warnings: Vec::from_iter((!lines.is_empty()).then_some(warning)) })
}

fn parse_confined(bytes: Vec<u8>, layers: Layers) -> Result<UntrustedPolicy, String> {
    match helper::ask(Question::Read {
        layers,
        input: Input::Policy { name: FOUND.into(), bytes: bytes.into() },
    }) {
        Ok(Finding::Policy(policy)) => policy.map_err(|error| error.to_string()),
        Ok(_) => Err(helper::wrong_answer().to_string()),
        Err(error) => Err(layers::diagnose(layers).unwrap_or(error.to_string())),
    }
}

/// Records that the user has read the policy at `path`, as it is now, if it passes `check`.
pub fn trust(
    path: &Path,
    surroundings: &Surroundings,
    check: impl Fn(&mut Policy) -> Result<(), String>,
) -> Result<Policy, String> {
    let name = path.to_string_lossy();
    let path = surroundings.anchor(&path.into());
    let bytes = read_regular(&path, MOST_BYTES as u64)
        .map_err(|error| format!("cannot read {name}: {}", describe(&error)))?;
    let mut policy = Policy::parse(&name, &bytes).map_err(|error| error.to_string())?;
    check(&mut policy)?;
    let (record_path, record) = record(surroundings, &path, &bytes);
    let written =
        private_directory(&surroundings.state.join("trusted")).and_then(|_| fs::write(record_path, record));
    written.map(|()| policy).map_err(|error| format!("cannot record the trust: {}", describe(&error)))
}

/// Trust is for these bytes in this directory, since relative paths mean something else elsewhere.
fn record(surroundings: &Surroundings, path: &Path, bytes: &[u8]) -> (PathBuf, String) {
    let directory = resolve_existing_part(path.parent().unwrap_or(path));
    let place = surroundings.state.join("trusted").join(digest(directory.as_os_str().as_encoded_bytes()));
    (place, format!("{TRUST_FORMAT}\n{}\n{}\n", digest(bytes), directory.display()))
}
