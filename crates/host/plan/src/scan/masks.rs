//! From what a scan found to the masks, read-only mounts and pins of one role.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_files::{Resolved, is_within, outermost, paths_in, resolve, resolve_existing_part};
use cofferdam_policy::path_class::{Concealment, DirKind, EntryKind, PathClass, holds_worktrees};
use cofferdam_policy::{
    Access, FileGrant, FileRules, FileVerdict, HOST_RUNS_IT, OsPath, Source, Sourced,
};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::provenance::{Owner, Provenance};

use crate::scan::grants::Granted;
use crate::scan::repository;
use crate::scan::user_git::UserGitConfig;
use crate::scan::walk::Scan;

const GIT_NAMES_IT: &str =
    "git's settings have the host take commands from it, so change it outside the sandbox";

/// What is withheld inside a role's grants.
#[derive(Debug, Default)]
pub struct Masks {
    /// These cannot be opened.
    pub hidden: Vec<PathBuf>,
    /// These cannot be changed.
    pub read_only: Vec<Sourced<OsPath>>,
    /// These cannot be renamed or removed.
    pub pins: BTreeSet<PathBuf>,
    /// Files that the host would run if they existed, which no mount can prevent.
    pub absent_protected: Vec<PathBuf>,
    /// Files that the host would run, but that lie in what a run made, and so can be removed.
    pub unmasked: Vec<PathBuf>,
    /// Directories of worktrees, which stay writable although they lie in a protected one.
    pub reopened: Vec<PathBuf>,
    /// The worktrees of a granted repository that are outside the grants.
    pub unseen_worktrees: Vec<PathBuf>,
}

/// What the whole run must keep from every role, beside what a scan finds.
pub struct Shared<'a> {
    /// What the run itself depends on.
    pub depended_on: &'a [Dependency],
    /// What [`pins_for`] says of every role's grants.
    pub pins: &'a BTreeSet<PathBuf>,
    /// The config of the repository around the working directory, which need not be granted.
    pub git_config: Option<PathBuf>,
    pub user_git: &'a UserGitConfig,
    pub layers: Layers,
    /// The working directory.
    pub directory: &'a Path,
    pub provenance: &'a Provenance,
}

/// A file that the run itself depends on.
pub struct Dependency {
    path: Sourced<OsPath>,
    resolved: Option<Resolved>,
}

impl Dependency {
    pub fn new(path: Sourced<OsPath>) -> Self {
        let resolved = resolve(&path).ok();
        Self { path, resolved }
    }

    /// Whether it exists, and neither it nor a link on the way to it is in one of `trees`.
    fn is_clear_of(&self, trees: &[PathBuf]) -> bool {
        self.resolved.as_ref().is_some_and(|resolved| {
            let links = resolved.links.iter().map(|(link, _)| link);
            !links
                .chain([&resolved.path])
                .any(|path| is_within(path, trees))
        })
    }
}

/// What must stay in place, or a worker could swap a granted path for a link, and so choose the next run's grant.
pub fn pins_for(granted: &Granted) -> impl Iterator<Item = PathBuf> {
    let path = &granted.grant.path;
    // Git replaces a file by removing it. No later grant follows a link of such a name.
    let is_replaceable = has_protected_name(path) && path.is_file();
    let own = path.parent().filter(|_| is_replaceable).unwrap_or(path);
    let links = granted.links.iter().map(|(link, _)| link.clone());
    links.chain([own.into()])
}

struct Finder<'a> {
    rules: &'a FileRules,
    writable: Vec<PathBuf>,
    /// The worktrees and repositories in which nothing is protected.
    removable: Vec<PathBuf>,
    /// What an earlier run has protected stays so even there.
    provenance: Option<&'a Provenance>,
    masks: Masks,
}

pub fn find(rules: &FileRules, scan: &Scan, shared: &Shared) -> Result<Masks, SetupError> {
    let mut finder = Finder::new(rules);
    finder.provenance = Some(shared.provenance);
    finder.removable = scan
        .made_by_runs
        .iter()
        .flat_map(|dot_git| repository::removable_with(dot_git, shared.directory))
        .collect();
    for (path, concealment) in &scan.hidden {
        finder.mask(path, *concealment);
    }
    for path in &scan.unlisted {
        finder.mask(path, Concealment::ByName);
    }
    for link in &scan.hidden_links {
        finder.mask_target(link);
    }
    for sealed in rules
        .sealed
        .iter()
        .filter(|sealed| rules.grant_over(sealed).is_some())
    {
        finder.mask(sealed, Concealment::ByPlace);
    }

    let host_runs_it = Source::built_in(HOST_RUNS_IT);
    for path in scan
        .run_by_host
        .iter()
        .chain(&scan.partly_granted)
        .chain(&shared.user_git.included)
    {
        finder.protect_unless_granted(path, &host_runs_it);
    }
    if !finder.writable.is_empty() {
        // A config that cannot be written may still name hooks that can.
        let configs: BTreeSet<_> = scan.run_by_host.iter().chain(&shared.git_config).collect();
        for config in configs {
            finder.protect_named_by(config, &shared.user_git.hooks, shared.layers)?;
        }
        finder.protect_named(shared.user_git.absolute_hooks(&rules.home));
    }
    finder.removable.clear();
    for pointer in scan
        .run_by_host
        .iter()
        .filter(|path| path.ends_with("gitdir"))
    {
        let Some((directory, tree)) = pointer.parent().and_then(|directory| {
            Some((directory, repository::unseen_worktree(directory, rules)?))
        }) else {
            continue;
        };
        match rules.grant_over(&tree) {
            None => finder.masks.unseen_worktrees.push(tree),
            Some(_) => finder.protect(directory, &Source::built_in(repository::WORKTREE_NOT_SEEN)),
        }
    }
    for dependency in shared.depended_on {
        if !dependency.is_clear_of(&finder.writable) {
            finder.protect(&dependency.path, &dependency.path.source);
        }
    }
    for path in shared.pins {
        finder.pin_with_parents(path);
    }

    let mut masks = finder.masks;
    masks.hidden = outermost(masks.hidden);
    let inner = masks.read_only.iter().map(|path| path.join("worktrees"));
    let is_open = |path: &PathBuf| {
        holds_worktrees(path)
            && masks.leave_writable(path, rules)
            && path.symlink_metadata().is_ok_and(|found| found.is_dir())
    };
    masks.reopened = inner.filter(is_open).collect();
    Ok(masks)
}

/// Whether a file at `path` would be protected in any project.
pub fn has_protected_name(path: &Path) -> bool {
    let is_gits = path.parent().is_some_and(|parent| parent.ends_with(".git"));
    let parent = if is_gits {
        DirKind::of(None, Path::new(".git"), |_| None)
    } else {
        DirKind::default()
    };
    parent.classify(path, EntryKind::Other, Path::new("")) == PathClass::Protected
}

impl Masks {
    /// Whether `directory` would be writable under `rules`, if nothing were protected.
    pub(crate) fn leave_writable(&self, directory: &Path, rules: &FileRules) -> bool {
        !is_within(directory, &self.hidden)
            && matches!(
                rules.decide(directory, Access::Write, true),
                FileVerdict::Allowed(_)
            )
    }

    /// For a secret that the host has made or replaced during the run.
    pub fn for_secret(rules: &FileRules, path: &Path) -> Self {
        let mut finder = Finder::new(rules);
        finder.mask(path, Concealment::ByPlace);
        finder.mask_target(path);
        finder.masks
    }

    /// For a protected path that the host has made or replaced during the run.
    pub fn for_protected(rules: &FileRules, path: &Path) -> Self {
        let mut finder = Finder::new(rules);
        finder.protect(path, &Source::built_in(HOST_RUNS_IT));
        if path.ends_with("hooks") {
            finder.protect_linked_hooks(path);
        }
        finder.masks
    }

    /// For a worktree that the host has added during the run, if the role cannot see it and so git
    /// would prune it. `pointer` is the `gitdir` file of its directory in the repository.
    pub fn for_unseen_worktree(rules: &FileRules, pointer: &Path) -> Self {
        let mut finder = Finder::new(rules);
        if let Some(directory) = pointer
            .parent()
            .filter(|directory| repository::unseen_worktree(directory, rules).is_some())
        {
            finder.protect(directory, &Source::built_in(repository::WORKTREE_NOT_SEEN));
        }
        finder.masks
    }

    /// For the hooks and further settings that `config` names, if it is a repository's.
    pub fn for_git_config(
        rules: &FileRules,
        config: &Path,
        layers: Layers,
    ) -> Result<Self, SetupError> {
        let mut finder = Finder::new(rules);
        finder.protect_named_by(config, &[], layers)?;
        Ok(finder.masks)
    }

    /// Adds those of `whole`, which were found for the trees that some of a role's grants are parts
    /// of. `uncovering` are its other grants, which the user made.
    pub(crate) fn inherit(&mut self, whole: &Self, rules: &FileRules, uncovering: &[&FileGrant]) {
        let is_named = |path: &Path| uncovering.iter().any(|grant| grant.path.starts_with(path));
        let masked = whole
            .hidden
            .iter()
            .filter(|path| rules.grant_over(path).is_some() && !is_named(path));
        self.hidden = outermost(self.hidden.iter().chain(masked).cloned());
        let is_protected = |path: &&Sourced<OsPath>| {
            rules
                .grant_over(path)
                .is_some_and(|grant| grant.access == Access::Write && grant.path != path.value)
        };
        self.read_only
            .extend(whole.read_only.iter().filter(is_protected).cloned());
        self.pins.extend(whole.pins.iter().cloned());
        self.absent_protected
            .extend(whole.absent_protected.iter().cloned());
    }
}

impl<'a> Finder<'a> {
    fn new(rules: &'a FileRules) -> Self {
        let writable = rules
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Write);
        let writable = outermost(writable.map(|grant| grant.path.to_path_buf()));
        Self {
            rules,
            writable,
            removable: Vec::new(),
            provenance: None,
            masks: Masks::default(),
        }
    }

    /// What a link with a hidden name leads to is the secret.
    fn mask_target(&mut self, link: &Path) {
        let Some(target) = self.follow(link) else {
            return;
        };
        // A planted link must not be able to hide the system, or a whole grant.
        let is_inside = self
            .rules
            .grant_over(&target)
            .is_some_and(|grant| !grant.is_base() && *grant.path != *target);
        if is_inside && !link.starts_with(&target) {
            self.mask(&target, Concealment::ByPlace);
        }
    }

    /// A grant that names such a file means it.
    fn protect_unless_granted(&mut self, path: &Path, why: &Source) {
        if !self
            .rules
            .grants
            .iter()
            .any(|grant| grant.access == Access::Write && *grant.path == *path)
        {
            self.protect(path, why);
            if path.ends_with("hooks") || path.ends_with(".husky") {
                self.protect_linked_hooks(path);
            }
        }
    }

    fn protect_named_by(
        &mut self,
        config: &Path,
        user_hooks: &[OsPath],
        layers: Layers,
    ) -> Result<(), SetupError> {
        self.protect_named(repository::named_by_config(
            config,
            user_hooks,
            &self.rules.home,
            layers,
        )?);
        Ok(())
    }

    fn protect_named(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for named in paths {
            // The links on the way are pinned even if the end of it does not exist yet.
            named.ancestors().find_map(|part| self.follow(part));
            self.protect(
                &resolve_existing_part(&named),
                &Source::built_in(GIT_NAMES_IT),
            );
            self.protect_linked_hooks(&named);
        }
    }

    /// A hook is often a link to a script in the working tree, which is then what git runs.
    fn protect_linked_hooks(&mut self, hooks: &Path) {
        for hook in paths_in(hooks) {
            if let Ok(target) = hook.read_link() {
                self.follow(&hook);
                let target = resolve_existing_part(&hooks.join(target));
                if !target.is_dir() {
                    self.protect_unless_granted(&target, &Source::built_in(HOST_RUNS_IT));
                }
            }
        }
    }

    fn mask(&mut self, path: &Path, concealment: Concealment) {
        self.masks.hidden.push(path.into());
        if let (Concealment::ByPlace, Some(parent)) = (concealment, path.parent()) {
            self.pin_with_parents(parent);
        }
    }

    fn protect(&mut self, path: &Path, why: &Source) {
        let was_protected = || {
            self.provenance
                .is_some_and(|records| records.is(Owner::User, path))
        };
        if is_within(path, &self.removable) && !was_protected() {
            return self.masks.unmasked.push(path.into());
        }
        let is_writable = |path: &Path| {
            self.rules
                .grant_over(path)
                .is_some_and(|grant| grant.access == Access::Write)
        };
        match self.follow(path) {
            // The link is pinned, and the scan finds the files of the git directory that it leads to.
            Some(target) if path.ends_with(".git") && repository::is_whole_repository(&target) => {}
            Some(target)
                if is_writable(&target)
                    && !path
                        .parent()
                        .is_some_and(|parent| parent.starts_with(&target)) =>
            {
                self.pin_with_parents(target.parent().unwrap_or(&target));
                self.masks.read_only.push(why.clone().gives(target.into()));
            }
            Some(_) => {}
            None => self.masks.absent_protected.push(path.into()),
        }
    }

    /// Where `path` leads, with the links on the way pinned so that it keeps leading there.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = resolve(path).ok()?;
        resolved
            .links
            .iter()
            .for_each(|(link, _)| self.pin_with_parents(link));
        Some(resolved.path)
    }

    fn pin_with_parents(&mut self, path: &Path) {
        let is_movable = |path: &&Path| {
            path.parent()
                .is_some_and(|parent| is_within(parent, &self.writable))
        };
        for each in path.ancestors().take_while(is_movable) {
            if !self.masks.pins.insert(each.into()) {
                break;
            }
        }
    }
}
