//! From what a survey found to the masks, read-only mounts and pins of one role.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_policy::{Access, Concealment, FileRules, OsPath, Source, Sourced};
use cofferdam_protocol::jail::Layers;

use super::grants::Granted;
use super::repository;
use super::resolve::{is_within, outermost, resolve, resolve_existing_part};
use super::survey::Survey;
use crate::Setup;

pub const HOST_RUNS_IT: &str = "the host takes commands from it, so change it outside the sandbox";

#[derive(Debug, Default)]
pub struct Covers {
    pub shut: Vec<PathBuf>,
    pub read_only: Vec<Sourced<OsPath>>,
    pub pins: BTreeSet<PathBuf>,
    /// Files that the host would run if they existed, which no mount can prevent.
    pub awaited: Vec<PathBuf>,
}

struct Finder<'a> {
    rules: &'a FileRules,
    writable: Vec<PathBuf>,
    covers: Covers,
}

/// `protected` is what the run itself depends on, and `granted` is every role's grants.
pub fn find<'a>(
    rules: &FileRules,
    survey: &Survey,
    protected: &[Sourced<OsPath>],
    granted: impl Iterator<Item = &'a Granted>,
    layers: Layers,
) -> Setup<Covers> {
    let writable = rules.grants.iter().filter(|grant| grant.access == Access::Write);
    let writable = outermost(writable.map(|grant| grant.path.to_path_buf()));
    let mut finder = Finder { rules, writable, covers: Covers::default() };

    for (path, concealment) in &survey.hidden {
        finder.shut(path, *concealment);
    }
    for path in &survey.unlisted {
        finder.shut(path, Concealment::ByName);
    }
    for link in &survey.hidden_links {
        // A planted link must not be able to hide the system, or a whole grant.
        let is_inside = |target: &PathBuf| {
            rules.grant_over(target).is_some_and(|grant| !grant.is_base() && *grant.path != **target)
        };
        if let Some(target) = finder.follow(link).filter(is_inside).filter(|target| !link.starts_with(target))
        {
            finder.shut(&target, Concealment::ByPlace);
        }
    }
    for sealed in rules.sealed.iter().filter(|sealed| rules.grant_over(sealed).is_some()) {
        finder.shut(sealed, Concealment::ByPlace);
    }

    let host_runs_it = Source::built_in(HOST_RUNS_IT);
    for path in survey.run_by_host.iter().chain(&survey.ajar) {
        // A grant that names such a file means it.
        if !rules.grants.iter().any(|grant| grant.access == Access::Write && *grant.path == **path) {
            finder.protect(path, &host_runs_it);
        }
        if is_within(path, &finder.writable) {
            for named in repository::named_by_config(path, &rules.home, layers)? {
                // The links on the way are pinned even if the end of it does not exist yet.
                named.ancestors().find_map(|part| finder.follow(part));
                finder.protect(&resolve_existing_part(&named), &host_runs_it);
            }
        }
    }
    for path in protected {
        finder.protect(path, &path.source);
    }
    // Or a worker could swap a granted path for a link, and so choose the next run's grant.
    for granted in granted {
        finder.pin_with_parents(&granted.grant.path);
        granted.links.iter().for_each(|(link, _)| finder.pin_with_parents(link));
    }

    let mut covers = finder.covers;
    covers.shut = outermost(covers.shut);
    Ok(covers)
}

impl Finder<'_> {
    fn shut(&mut self, path: &Path, concealment: Concealment) {
        self.covers.shut.push(path.into());
        if let (Concealment::ByPlace, Some(parent)) = (concealment, path.parent()) {
            self.pin_with_parents(parent);
        }
    }

    fn protect(&mut self, path: &Path, why: &Source) {
        let is_writable =
            |path: &Path| self.rules.grant_over(path).is_some_and(|grant| grant.access == Access::Write);
        match self.follow(path) {
            Some(target)
                if is_writable(&target)
                    && !path.parent().is_some_and(|parent| parent.starts_with(&target)) =>
            {
                self.pin_with_parents(target.parent().unwrap_or(&target));
                self.covers.read_only.push(why.clone().gives(target.into()));
            }
            Some(_) => {}
            None => self.covers.awaited.push(path.into()),
        }
    }

    /// Where `path` leads, with the links on the way pinned so that it keeps leading there.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = resolve(path).ok()?;
        resolved.links.iter().for_each(|(link, _)| self.pin_with_parents(link));
        Some(resolved.path)
    }

    fn pin_with_parents(&mut self, path: &Path) {
        let is_movable = |path: &&Path| path.parent().is_some_and(|parent| is_within(parent, &self.writable));
        for each in path.ancestors().take_while(is_movable) {
            if !self.covers.pins.insert(each.into()) {
                break;
            }
        }
    }
}
