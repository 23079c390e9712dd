//! The files that the run itself depends on, which no grant may put in a worker's hands.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cofferdam_files::resolve;
use cofferdam_policy::{Access, OsPath, Source};
use cofferdam_protocol::setup::{SetupError, Step, failure};

use super::Scanner;
use crate::OwnFiles;
use crate::scan::grants::Granted;
use crate::scan::masks::Dependency;

impl Scanner<'_> {
    /// What no role may open, whatever it is granted.
    pub fn sealed(&self) -> impl Iterator<Item = &Path> {
        self.sealed.iter().map(|path| &***path)
    }

    /// Notes what nothing inside may reach, since it could widen the boundary.
    pub(super) fn set_aside(&mut self, roles: &[&str], own: &OwnFiles) -> Result<(), SetupError> {
        let Self {
            host_env, policy, ..
        } = *self;
        let because = |why: &'static str| {
            move |path: PathBuf| Source::built_in(why).gives(OsPath::from(path))
        };
        // A mask needs something to cover, and a worker must not be the first to make these.
        let personal = host_env.personal_policies();
        for directory in personal
            .iter()
            .filter_map(|file| file.parent())
            .filter(|directory| self.files.is_writable(directory))
        {
            match std::fs::create_dir_all(directory) {
                // Nor could a worker make it.
                Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {}
                made => made.step(format_args!(
                    "create {}, to keep it from workers",
                    directory.display()
                ))?,
            }
        }
        let secret_files = host_env.secret_files(policy);
        let state = host_env
            .own_directories()
            .into_iter()
            .chain(own.audit.clone())
            .chain(own.elsewhere.clone());
        self.sealed
            .extend(state.map(because("it is Cofferdam's own state")));
        self.sealed.extend(
            secret_files
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .map(because("a secret is read from it")),
        );

        let named = policy
            .network
            .roots
            .iter()
            .chain(policy.parsers.values())
            .map(|path| host_env.anchor(path));
        let commands = roles
            .iter()
            .map(|name| &policy.roles[*name])
            .filter(|role| role.program().is_some())
            .filter_map(|role| self.program_of(role));
        let depended_on = own
            .policies
            .iter()
            .cloned()
            .chain(named)
            .chain(commands)
            .chain(std::env::current_exe())
            .chain(secret_files)
            .chain(
                personal
                    .iter()
                    .flat_map(|file| file.ancestors().take(2))
                    .filter(|path| path.exists())
                    .map(PathBuf::from),
            );
        self.depended_on = BTreeSet::from_iter(depended_on)
            .into_iter()
            .map(because("the sandbox itself depends on it"))
            .map(Dependency::new)
            .collect();

        for borrowed in roles
            .iter()
            .flat_map(|name| &policy.roles[*name].grants.borrow)
        {
            let Ok(lower) = resolve(&host_env.anchor(borrowed)) else {
                continue;
            };
            let granted = Granted {
                links: lower.links,
                ..Granted::new(lower.path, Access::Read, borrowed.source.clone())
            };
            granted.refuse_planted_link(&self.writable)?;
            if let Some(sealed) = self.sealed.iter().find(|sealed| {
                sealed.starts_with(&granted.grant.path)
                    || granted.grant.path.starts_with(&sealed.value)
            }) {
                return Err(failure(
                    granted.step(),
                    format_args!("{} cannot be borrowed: {}", sealed.value, sealed.source),
                ));
            }
        }
        Ok(())
    }
}
