//! Grants that may uncover nothing: an untrusted policy's, and those that an agent asked for.
//!
//! Each is a part of a tree that the user allowed. The whole tree is scanned as if it had been
//! granted, and all that would be withheld there is withheld from the parts too.

use std::collections::BTreeSet;
use std::path::Path;

use cofferdam_files::is_within;
use cofferdam_policy::{Access, FileRules, Grants, PathGrant, Role, Source};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::SetupError;

use crate::scan::Scanner;
use crate::scan::grants::{self, Granted};
use crate::scan::masks::Masks;

impl Scanner<'_> {
    /// Takes from the role's partial grants whatever their trees would not give, and says so.
    pub(crate) fn restrict_parts(&mut self, name: &str) -> Result<(), SetupError> {
        let Some(whole) = self.masks_of_whole_trees(name)? else {
            return Ok(());
        };
        let Some(granted) = self.granted.get_mut(name) else {
            return Ok(());
        };
        granted.retain_mut(|Granted { grant, part_of, .. }| {
            let is_hidden = is_within(&grant.path, &whole.hidden);
            let is_protected = grant.access == Access::Write
                && whole
                    .read_only
                    .iter()
                    .any(|protected| grant.path.starts_with(&protected.value));
            if part_of.is_none() || !(is_hidden || is_protected) {
                return true;
            }
            self.warnings.push(Warning::NotUncovered {
                grant: grant.source.clone(),
                access: grant.access,
                path: grant.path.clone(),
                is_hidden,
            });
            grant.access = Access::Read;
            !is_hidden
        });
        self.whole_masks.insert(name.into(), whole);
        Ok(())
    }

    /// For a scanner of further grants to the running role `name`. `whole` has the earlier grants too.
    /// A worker may have planted links in those, and their own links may lead into the new trees.
    pub(crate) fn continue_from(
        &mut self,
        whole: &mut Scanner,
        name: &str,
    ) -> Result<(), SetupError> {
        // These are the links that this scanner followed, which `whole` may not have met.
        for granted in &self.granted[name] {
            granted.refuse_planted_link(&whole.writable)?;
        }
        let mut masks = whole.role(name, Needs::Programs)?.masks;
        let is_new = |path: &Path| {
            self.granted[name]
                .iter()
                .any(|each| path.starts_with(&each.grant.path))
                && !self
                    .sealed
                    .iter()
                    .any(|sealed| path.starts_with(&sealed.value))
        };
        masks.hidden.retain(|path| is_new(path));
        masks.read_only.retain(|path| is_new(path));
        masks.pins.retain(|path| is_new(path));
        masks.absent_protected.retain(|path| is_new(path));
        self.whole_masks.insert(name.into(), masks);
        Ok(())
    }

    fn masks_of_whole_trees(&mut self, name: &str) -> Result<Option<Masks>, SetupError> {
        let parts = self.granted[name].iter();
        let trees: BTreeSet<_> = parts.filter_map(|part| part.part_of.clone()).collect();
        if trees.is_empty() {
            return Ok(None);
        }
        let source = Source::Flag("the tree around a partial grant".into());
        let grants = Grants {
            write: trees
                .into_iter()
                .map(|tree| source.clone().gives(PathGrant::from(tree)))
                .collect(),
            // Whatever the role says, since a secret's name above the directory may be a link into it.
            repository: Some(source.gives(true)),
            ..Grants::default()
        };
        let whole = Role {
            grants,
            ..Role::default()
        };
        let granted = grants::resolve_all(&whole, self.host_env, self.repository.as_ref())?;
        // Without the role's `hide`, which could keep the scan from a config that names hooks.
        let rules = FileRules {
            home: self.host_env.home.clone().into(),
            grants: granted.into_iter().map(|each| each.grant).collect(),
            sealed: self.sealed.clone(),
            ..FileRules::default()
        };
        let scan = self.scan(&rules)?;
        self.masks(&rules, &scan).map(Some)
    }
}
