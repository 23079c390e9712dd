//! What the user has approved for good in one directory. Each is a small policy, kept where no
//! worker can reach it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::{digest, short_name};
use cofferdam_policy::{FlagGrant, Policy, Role, Source, Sourced};

use crate::HostEnv;

/// One directory's approvals. Those that are grants are kept for its whole project.
pub struct Approvals {
    own: PathBuf,
    project: PathBuf,
}

impl Approvals {
    /// Those of the working directory, which is in `project`.
    pub fn of(host_env: &HostEnv, project: &Path) -> Self {
        let of = |directory| host_env.state.join("approved").join(short_name(directory));
        Self {
            own: of(&host_env.directory),
            project: of(project),
        }
    }

    /// Stores a grant for later runs, and returns its id.
    pub fn add_grant(&self, grant: &FlagGrant) -> io::Result<String> {
        let scope = grant.to_string();
        let id = &digest(scope.as_bytes())[..8];
        self.add(id, &scope).map(|()| id.into())
    }

    /// The approvals that are grants, as a role.
    pub fn grants(&self) -> io::Result<Role> {
        let mut role = Role::default();
        for (id, scope) in self.all()? {
            if let Ok(grant) = scope.parse::<FlagGrant>() {
                let source = Source::Allowed(format!("allowed always, as {id}"));
                grant
                    .add_to(&mut role, source, true)
                    .map_err(|why| io::Error::other(why.to_string()))?;
            }
        }
        Ok(role)
    }

    /// Stores an approval of `scope`.
    pub fn add(&self, id: &str, scope: &str) -> io::Result<()> {
        let directory = if is_grant(scope) {
            &self.project
        } else {
            &self.own
        };
        let escape = |each: char| match each.is_control() || "\"\\".contains(each) {
            true => format!("\\u{:04x}", each as u32),
            false => each.into(),
        };
        let scope: String = scope.chars().map(escape).collect();
        let policy = format!("version = 1\n\n[flow]\napproved = [\"{scope}\"]\n");
        crate::records::store(directory, &format!("{id}.toml"), policy.as_bytes())
    }

    /// Each one's id, and what it covers.
    pub fn all(&self) -> io::Result<Vec<(String, Sourced<String>)>> {
        let mut all = stored_in(&self.own)?;
        if self.project != self.own {
            all.extend(
                stored_in(&self.project)?
                    .into_iter()
                    .filter(|(_, scope)| is_grant(scope)),
            );
        }
        Ok(all)
    }

    /// Removes `id`, and says whether it was there.
    pub fn remove(&self, id: &str) -> bool {
        let remove =
            |directory: &PathBuf| fs::remove_file(directory.join(format!("{id}.toml"))).is_ok();
        !id.contains('/') && (remove(&self.own) || remove(&self.project))
    }
}

fn is_grant(scope: &str) -> bool {
    scope.parse::<FlagGrant>().is_ok()
}

fn stored_in(directory: &Path) -> io::Result<Vec<(String, Sourced<String>)>> {
    let mut all = Vec::new();
    for (name, bytes) in crate::records::stored(directory)? {
        let Some(id) = name.strip_suffix(".toml") else {
            continue;
        };
        let policy = Policy::parse(&directory.join(&name).to_string_lossy(), &bytes);
        let scopes = policy
            .map_err(|error| io::Error::other(error.to_string()))?
            .flow
            .approved;
        all.extend(scopes.into_iter().map(|scope| (id.into(), scope)));
    }
    Ok(all)
}
