//! A role's grants and the base together, as rules for its files.

use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, paths_in, resolve, resolve_existing_part};
use cofferdam_policy::{Access, FileRules, FileVerdict, OsPath, Role, Source};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::setup::{SetupError, failure};

use super::Scanner;
use crate::scan::grants::Granted;
use crate::scan::masks::Masks;

impl Scanner<'_> {
    /// The role's grants, with the stronger one last where two name the same path.
    pub(super) fn with_base(
        &mut self,
        name: &str,
        role: &Role,
        needs: Needs,
        users: Vec<Granted>,
    ) -> Vec<Granted> {
        let mut granted = self.granted[name].clone();
        if needs == Needs::Programs {
            let program = role
                .program()
                .and_then(|_| resolve(&self.program_of(role)?).ok());
            let program = program.map(|program| Granted {
                links: program.links,
                ..Granted::new(
                    program.path,
                    Access::Read,
                    Source::built_in("the role's command"),
                )
            });
            let own: Vec<OsPath> = granted.iter().map(|each| each.grant.path.clone()).collect();
            let base = self
                .base(name)
                .granted
                .clone()
                .into_iter()
                .chain(program)
                .chain(users);
            granted.extend(base.filter(|each| !is_within(&each.grant.path, &own)));
        }
        granted.sort_by_key(|each| each.grant.access);
        granted
    }

    pub(super) fn rules(
        &mut self,
        name: &str,
        role: &Role,
        granted: &[Granted],
        needs: Needs,
    ) -> Result<FileRules, SetupError> {
        let anchor = |base: &OsPath| resolve_existing_part(&self.host_env.anchor(base));
        let mut rules = FileRules {
            home: self.host_env.home.clone().into(),
            grants: granted.iter().map(|each| each.grant.clone()).collect(),
            hide: role
                .grants
                .hide
                .iter()
                .map(|glob| glob.source.clone().gives(glob.anchored(anchor)))
                .collect(),
            sealed: self.sealed.clone(),
            ..FileRules::default()
        };
        if needs == Needs::Programs {
            let named = |path: &&PathBuf| {
                !self.granted[name]
                    .iter()
                    .any(|each| each.grant.path.starts_with(path))
            };
            let secrets = self
                .base
                .iter()
                .flat_map(|base| &base.secrets)
                .filter(named);
            rules.sealed.extend(
                secrets.map(|path| Source::built_in("it holds credentials").gives(path.into())),
            );
        }
        for granted in &self.granted[name] {
            if let FileVerdict::Hidden(source) =
                rules.decide(&granted.grant.path, Access::Read, true)
            {
                return Err(failure(
                    granted.step(),
                    format_args!("it is also hidden ({source})"),
                ));
            }
            let exposed = self
                .sealed
                .iter()
                .find(|sealed| sealed.starts_with(&granted.grant.path));
            if let Some(sealed) = exposed.filter(|_| !self.layers.namespaces) {
                return Err(failure(
                    granted.step(),
                    format_args!(
                        "without namespaces, {} cannot be hidden, and {}",
                        sealed.value, sealed.source
                    ),
                ));
            }
        }
        Ok(rules)
    }
}

pub fn degraded_rights(rules: &FileRules, masks: &Masks) -> Vec<(OsPath, Access)> {
    let mut rights = Vec::new();
    for grant in &rules.grants {
        let paths = if grant.is_base() {
            all_but(&grant.path, &masks.hidden)
        } else {
            vec![grant.path.to_path_buf()]
        };
        rights.extend(paths.into_iter().map(|path| (path.into(), grant.access)));
    }
    rights
}

/// Landlock cannot subtract from a tree. Without mounts, the way to leave `masked` out of `path` is
/// to grant everything beside it.
fn all_but(path: &Path, masked: &[PathBuf]) -> Vec<PathBuf> {
    if masked.iter().any(|masked| masked == path) || path.is_symlink() {
        return Vec::new();
    }
    if !masked.iter().any(|masked| masked.starts_with(path)) {
        return vec![path.into()];
    }
    paths_in(path)
        .flat_map(|inner| all_but(&inner, masked))
        .collect()
}
