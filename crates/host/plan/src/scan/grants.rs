//! From the paths that a role names to the trees that they are on this machine.

use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, resolve, resolve_existing_part};
use cofferdam_policy::{Access, FileGrant, OsPath, PathGrant, Policy, Role, Source, Sourced};
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::HostEnv;

use crate::scan::masks::has_protected_name;
use crate::scan::repository::Repository;

/// A grant, and the links by which the user named it.
#[derive(Clone, Debug)]
pub struct Granted {
    pub grant: FileGrant,
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The tree that it is a part of, if it may uncover nothing.
    pub part_of: Option<OsPath>,
}

impl Granted {
    pub fn new(path: impl Into<OsPath>, access: Access, source: Source) -> Self {
        Self {
            grant: FileGrant {
                path: path.into(),
                access,
                source,
            },
            links: Vec::new(),
            part_of: None,
        }
    }

    pub fn step(&self) -> String {
        format!("grant {} ({})", self.grant.path, self.grant.source)
    }

    /// A link in a place that workers write may be a worker's, and following it out of that place
    /// would let one run choose the next one's grants. If the user has just typed it, that is a
    /// warning, and otherwise an error.
    pub fn refuse_planted_link(&self, writable: &[PathBuf]) -> Result<Option<Warning>, SetupError> {
        // An earlier run with this grant could have replaced the file with a link to any other.
        let was_replaceable =
            |link: &Path| self.grant.access == Access::Write && has_protected_name(link);
        // The user may be typing what a worker asked for, and naming a hidden file uncovers it.
        let is_allowed_later = matches!(self.grant.source, Source::Allowed(_));
        let is_refused = |link: &&PathBuf| {
            is_within(link, writable) && (is_allowed_later || was_replaceable(link))
        };
        if let Some(link) = self.links.iter().map(|(link, _)| link).find(is_refused) {
            let cause = "is a link that a worker may have made; grant its target by name";
            return Err(failure(
                self.step(),
                format_args!("{} {cause}", link.display()),
            ));
        }
        let is_suspect = |link: &&PathBuf| {
            writable
                .iter()
                .any(|tree| link.starts_with(tree) && !self.grant.path.starts_with(tree))
        };
        match self.links.iter().map(|(link, _)| link).find(is_suspect) {
            Some(link) if !matches!(self.grant.source, Source::Flag(_)) => {
                let cause = "is a link out of a writable directory, so a worker may have made it; grant its target by name";
                Err(failure(
                    self.step(),
                    format_args!("{} {cause}", link.display()),
                ))
            }
            link => Ok(link.map(|link| Warning::FollowsLink {
                grant: self.grant.source.clone(),
                link: link.into(),
                target: self.grant.path.clone(),
            })),
        }
    }
}

pub fn resolve_all(
    role: &Role,
    host_env: &HostEnv,
    repository: Option<&Repository>,
) -> Result<Vec<Granted>, SetupError> {
    let reads = role.grants.read.iter().map(|path| (path, Access::Read));
    let all = reads.chain(role.grants.write.iter().map(|path| (path, Access::Write)));
    let present = all.filter(|(path, _)| !path.is_optional || host_env.anchor(path).exists());
    let mut granted: Vec<Granted> = present
        .map(|(path, access)| resolve_one(path, access, host_env))
        .collect::<Result<_, SetupError>>()?;

    let access_to = |path: &Path| {
        granted
            .iter()
            .filter(|each| path.starts_with(&each.grant.path))
            .map(|each| each.grant.access)
            .max()
    };
    if let Some(wanted) = role
        .grants
        .repository
        .as_ref()
        .filter(|wanted| wanted.value)
        && let Some((repository, access)) = repository.zip(access_to(&host_env.directory))
    {
        let parts = [
            (&repository.top, Access::Read),
            (&repository.common, access),
        ];
        let missing = parts
            .into_iter()
            .filter(|(path, access)| access_to(path) < Some(*access));
        let missing: Vec<_> = missing
            .map(|(path, access)| Granted::new(path, access, wanted.source.clone()))
            .collect();
        granted.extend(missing);
    }
    Ok(granted)
}

fn resolve_one(
    path: &Sourced<PathGrant>,
    access: Access,
    host_env: &HostEnv,
) -> Result<Granted, SetupError> {
    let step = step(path);
    let resolved = match resolve(&host_env.anchor(path)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let is_pattern = path.as_os_str().as_encoded_bytes().contains(&b'*');
            let advice = if is_pattern {
                "a grant is a file or a whole directory, not a pattern"
            } else {
                "create it first"
            };
            return Err(failure(step, format_args!("it does not exist; {advice}")));
        }
        resolved => resolved.step(&step)?,
    };
    refuse_ungrantable(&resolved.path, path)?;
    Ok(Granted {
        links: resolved.links,
        part_of: path.part_of.clone(),
        ..Granted::new(resolved.path, access, path.source.clone())
    })
}

/// Fails if `policy` grants what no run would. A path that does not exist yet passes.
pub fn check_grants(policy: &Policy, host_env: &HostEnv) -> Result<(), SetupError> {
    let mut paths = policy
        .roles
        .values()
        .flat_map(|role| role.grants.read.iter().chain(&role.grants.write));
    paths.try_for_each(|path| {
        refuse_ungrantable(&resolve_existing_part(&host_env.anchor(path)), path)
    })
}

fn step(path: &Sourced<PathGrant>) -> String {
    format!("grant {} ({})", path.value, path.source)
}

fn refuse_ungrantable(real: &Path, named: &Sourced<PathGrant>) -> Result<(), SetupError> {
    let why = if real == Path::new("/") {
        "that is the whole machine, with its devices and sockets; name the directories that are needed"
    } else if real == Path::new("/dev") || is_within(real, ["/proc", "/dev/pts", OWN]) {
        "each worker has its own, and the host's would show other processes"
    } else {
        return Ok(());
    };
    Err(failure(step(named), why))
}
