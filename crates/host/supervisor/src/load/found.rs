//! The policies that came with the project, and the rule of trust for them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cofferdam_confine::limits;
use cofferdam_files::{read_regular, resolve_existing_part};
use cofferdam_plan::Project;
use cofferdam_policy::{MAX_BYTES, OsPath, Policy, UntrustedPolicy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::Step;
use cofferdam_state::HostEnv;
use cofferdam_state::trust::Trust;

use super::file::PolicyFile;
use super::{FOUND, Loaded};
use crate::error::RunError;
use crate::executable::Executable;

/// Each `cofferdam.toml` from the working directory upwards.
#[derive(Default)]
pub struct FoundPolicies(Vec<Found>);

struct Found {
    file: PolicyFile,
    narrowing: UntrustedPolicy,
    /// All of it, if the user trusts it.
    trusted: Option<Policy>,
    was_trusted: bool,
    /// It belongs to a repository that holds this one, and so can only narrow.
    is_outer: bool,
    /// It has been added as a policy, and so need not narrow as well.
    is_chosen: bool,
}

/// The directories to look in, the nearest first. They go beyond the nearest repository, since a
/// worker could have made a `.git` in order to lose the narrowing lines above it.
fn directories(host_env: &HostEnv) -> Vec<&Path> {
    let mut all: Vec<&Path> = host_env
        .directory
        .ancestors()
        .take_while(|each| !host_env.home.starts_with(each))
        .collect();
    let is_top = |directory: &&Path| directory.join(".git").symlink_metadata().is_ok();
    all.truncate(all.iter().rposition(is_top).map_or(0, |top| top + 1));
    if all.is_empty() {
        vec![&host_env.directory]
    } else {
        all
    }
}

/// The way from the working directory to the nearest policy of the project.
pub fn nearest(host_env: &HostEnv) -> Option<PathBuf> {
    let mut way = PathBuf::new();
    for directory in directories(host_env) {
        if directory.join(FOUND).exists() {
            return Some(way.join(FOUND));
        } else if directory.join(".git").exists() {
            break;
        }
        way.push("..");
    }
    None
}

impl FoundPolicies {
    pub fn read(host_env: &HostEnv, layers: Layers, project: &Project) -> Result<Self, RunError> {
        let mut all = Vec::new();
        for (height, directory) in directories(host_env).into_iter().enumerate() {
            let (base, path) = (
                PathBuf::from_iter(std::iter::repeat_n("..", height)),
                directory.join(FOUND),
            );
            let name = base.join(FOUND).display().to_string();
            let bytes = match read_regular(&path, MAX_BYTES as u64) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                bytes => bytes.step(format_args!("read {name}"))?,
            };
            let mut file = PolicyFile {
                base: base.into(),
                ..PolicyFile::new(name, path, bytes)
            };
            let mut trust = Trust::new(&host_env.state, directory, &project.in_main(directory));
            let mut trusted = file.parse_if_trusted(&trust, host_env)?;
            // A worker can put a worktree where `..` leads to links of its own making.
            if project.top.parent() != project.main.parent() && file.may_name_a_parent() {
                trust = Trust::new(&host_env.state, directory, directory);
                trusted = trusted.filter(|_| trust.covers(&file.texts));
            }
            let narrowing = match trusted.clone() {
                Some(policy) => policy.into(),
                None => file.parse_confined(host_env, layers)?,
            };
            all.push(Found {
                file,
                narrowing,
                trusted,
                was_trusted: trust.is_known(),
                is_outer: !directory.starts_with(&project.top),
                is_chosen: false,
            });
        }
        Ok(Self(all))
    }

    /// The nearest that is trusted; or else the default, as the nearest narrows it.
    pub fn choose(&mut self, host_env: &HostEnv) -> Result<Loaded, RunError> {
        let default = Policy::preset("default")?;
        let within = |path: &OsPath| match resolve_existing_part(&host_env.anchor(path)) {
            real if real.starts_with(&host_env.directory) => Some(path.clone()),
            // A policy further up grants the working directory with the rest of its own.
            real if host_env.directory.starts_with(&real)
                && self
                    .0
                    .iter()
                    .any(|found| real.starts_with(found.file.path.with_file_name(""))) =>
            {
                Some(".".into())
            }
            _ => None,
        };
        let (mut warnings, mut narrowed, mut trusted) = (Vec::new(), None, None);
        for (index, found) in self
            .0
            .iter()
            .enumerate()
            .filter(|(_, found)| !found.is_outer)
        {
            if let Some(policy) = found.trusted.clone() {
                trusted = Some((index, policy.completed_by(default.clone())));
                break;
            }
            let (policy, ignored) =
                found
                    .narrowing
                    .clone()
                    .narrowed(&default, limits::defaults(), within);
            let (file, has_changed) = (found.file.name.clone(), found.was_trusted);
            warnings.extend((!ignored.is_empty()).then_some(Warning::UntrustedPolicy {
                file,
                has_changed,
                ignored,
            }));
            narrowed.get_or_insert((index, policy));
        }
        let chosen = trusted.or(narrowed);
        chosen
            .iter()
            .for_each(|(index, _)| self.0[*index].is_chosen = true);
        Ok(Loaded {
            warnings,
            ..chosen.map_or(default, |(_, policy)| policy).into()
        })
    }

    /// Has each of them narrow `loaded`, and protects their files.
    pub fn narrow(self, loaded: &mut Loaded, host_env: &HostEnv) {
        let named: Vec<PathBuf> = loaded
            .files
            .iter()
            .map(|path| resolve_existing_part(path))
            .collect();
        for Found {
            file,
            narrowing,
            is_chosen,
            ..
        } in self.0
        {
            narrowing.restrict(&mut loaded.policy, limits::defaults());
            if !(is_chosen || named.contains(&resolve_existing_part(&file.path))) {
                narrowing.restrict_writing(
                    &mut loaded.policy,
                    &file.path.with_file_name(""),
                    |path| host_env.anchor(path).canonicalize().ok(),
                );
            }
            loaded.files.extend(file.paths(host_env));
        }
    }
}

/// A policy that the user has just trusted.
#[expect(missing_docs)]
pub struct Trusted {
    pub policy: Policy,
    /// Its text and that of the files that it extends, now and when it was last trusted.
    pub text: Vec<u8>,
    pub earlier: Option<Vec<u8>>,
}

/// Records that the user has read the policy at `path`, as it is now, if it is valid.
pub fn trust(
    path: &Path,
    host_env: &HostEnv,
    executable: &Executable,
) -> Result<Trusted, RunError> {
    let (name, path) = (path.to_string_lossy(), host_env.anchor(&path.into()));
    let bytes = read_regular(&path, MAX_BYTES as u64).step(format_args!("read {name}"))?;
    let directory = resolve_existing_part(&path.with_file_name(""));
    let mut file = PolicyFile::new(name.into(), path, bytes);
    let mut policy = file.parse_trusted(host_env)?;
    executable.complete(&mut policy)?;

    let project = Project::around(
        &HostEnv {
            directory: directory.clone(),
            ..host_env.clone()
        },
        crate::choose_layers(true)?,
    )?;
    let trust = Trust::new(&host_env.state, &directory, &project.in_main(&directory));
    let earlier = trust.last_text();
    trust.add(&file.texts).step("record the trust")?;
    Ok(Trusted {
        policy,
        text: file.texts.joined(),
        earlier,
    })
}
