//! Reading the disk, for the facts that a plan is made from. Nothing here changes it.
//!
//! A file such as `.env` is hidden in three steps: `cofferdam_policy::path_class` says that it is a
//! secret, [`walk`] finds it, and [`masks`] lists it among the role's masks.

pub mod base;
mod databases;
pub mod dotfiles;
mod exempt;
mod filtered;
pub mod git;
pub mod grants;
pub mod host_files;
mod lookup;
pub mod masks;
pub mod network;
mod own_files;
pub mod own_root;
mod parts;
pub mod programs;
pub mod registries;
pub mod repository;
mod rules;
mod scripts;
mod ssh;
pub mod tool_settings;
mod toolchains;
pub mod user_git;
pub mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree::MAX_WALKED_PATH_BYTES;
use cofferdam_files::{is_within, outermost, resolve_existing_part};
use cofferdam_flow::LabelledTree;
use cofferdam_policy::{Access, FileRules, Glob, Home, MAIN, OsPath, Policy, Role, Sourced};
use cofferdam_protocol::confinement::{Layers, Needs};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::provenance::Provenance;
use cofferdam_state::{HostEnv, homes};

use self::base::Base;
use self::dotfiles::Dotfile;
use self::grants::Granted;
use self::host_files::HostFiles;
use self::masks::{Dependency, Masks};
use self::repository::Repository;
use self::rules::degraded_rights;
use self::tool_settings::ToolSettings;
use self::user_git::UserGitConfig;
use self::walk::Scan;
use crate::{OwnFiles, Project};

/// Reads the disk for the roles of one run, sharing the work between them.
pub struct Scanner<'a> {
    pub host_env: &'a HostEnv,
    pub policy: &'a Policy,
    pub layers: Layers,
    pub repository: Option<Repository>,
    /// What `main` has in place of the host's system.
    pub root: Option<&'a Root>,
    granted: BTreeMap<&'a str, Vec<Granted>>,
    /// The outermost trees that any role may write.
    pub writable: Vec<PathBuf>,
    pub files: HostFiles,
    pub user_git: UserGitConfig,
    /// Only git's, until [`Self::tool_settings`] is called.
    pub settings: ToolSettings,
    has_all_settings: bool,
    pub provenance: Provenance,
    /// By role, what is withheld in the trees that its partial grants are parts of.
    whole_masks: BTreeMap<String, Masks>,
    sealed: Vec<Sourced<OsPath>>,
    depended_on: Vec<Dependency>,
    /// What must stay in place for every role's grants to keep their meaning.
    pins: BTreeSet<PathBuf>,
    base: Option<Rc<Base>>,
    scans: Vec<Scanned>,
    warnings: Vec<Warning>,
}

/// One walk, and what it was for.
struct Scanned {
    trees: BTreeSet<PathBuf>,
    hide: Vec<Sourced<Glob>>,
    scan: Rc<Scan>,
}

/// What the disk holds for one role.
pub struct RoleFacts {
    /// Its own grants and those of the base, with the stronger one last where two name the same path.
    pub granted: Vec<(Granted, GrantKind)>,
    pub rules: FileRules,
    pub scan: Rc<Scan>,
    pub masks: Masks,
    pub dotfiles: Vec<Dotfile>,
    pub labelled_trees: Vec<LabelledTree>,
    /// Without namespaces, all that it may open. Landlock alone keeps it to that.
    pub degraded_rights: Vec<(OsPath, Access)>,
}

/// What a grant names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantKind {
    Directory,
    Device,
    Other,
}

impl<'a> Scanner<'a> {
    /// Resolves the grants of `roles`.
    pub fn new(
        host_env: &'a HostEnv,
        policy: &'a Policy,
        roles: &[&'a str],
        own: &OwnFiles,
        layers: Layers,
    ) -> Result<Self, SetupError> {
        let repository = Repository::around(host_env, layers)?;
        let resolve_role = |name: &&'a str| {
            Ok((
                *name,
                grants::resolve_all(&policy.roles[*name], host_env, repository.as_ref())?,
            ))
        };
        let granted: BTreeMap<_, _> = roles
            .iter()
            .map(resolve_role)
            .collect::<Result<_, SetupError>>()?;
        let writable = writable_trees(&granted);
        let planted = granted
            .values()
            .flatten()
            .filter_map(|each| each.refuse_planted_link(&writable).transpose());
        let warnings = planted.collect::<Result<_, SetupError>>()?;
        let project = repository
            .as_ref()
            .map_or(&host_env.directory, |repository| &repository.top);
        let files = HostFiles::new(host_env, policy, &writable, project);

        let pins = all_pins(&granted);
        let mut scanner = Self {
            host_env,
            policy,
            layers,
            repository,
            root: None,
            granted,
            writable,
            files,
            user_git: UserGitConfig::default(),
            settings: ToolSettings::default(),
            has_all_settings: false,
            provenance: Provenance::within(&host_env.state),
            whole_masks: BTreeMap::new(),
            sealed: Vec::new(),
            depended_on: Vec::new(),
            pins,
            base: None,
            scans: Vec::new(),
            warnings,
        };
        if !roles.is_empty() {
            let mut settings = ToolSettings::default();
            scanner.user_git = UserGitConfig::read(&scanner, &mut settings)?;
            scanner.settings = settings;
        }
        scanner.set_aside(roles, own)?;
        roles
            .iter()
            .try_for_each(|name| scanner.restrict_parts(name))?;
        // Those two steps needed both of these, and may have taken grants away.
        scanner.writable = writable_trees(&scanner.granted);
        scanner.pins = all_pins(&scanner.granted);
        scanner.check_scripts()?;
        Ok(scanner)
    }

    /// The facts for the role `name`, which is one of those given to [`Self::new`].
    pub fn role(&mut self, name: &str, needs: Needs) -> Result<RoleFacts, SetupError> {
        let role = &self.policy.roles[name];
        let (mut dotfiles, mut users) = (Vec::new(), Vec::new());
        if needs == Needs::Programs {
            dotfiles = self.find_dotfiles(name);
            users.extend(dotfiles.iter().flat_map(|each| each.granted.clone()));
            users.extend(self.code_for(name));
        }
        if needs == Needs::Programs && role.has_tool_settings() {
            self.tool_settings()?;
            users.extend(self.find_named_by_settings());
            self.warnings.append(&mut self.settings.warnings);
        }
        let granted = self.with_base(name, role, needs, users);
        let mut rules = self.rules(name, role, &granted, needs)?;
        let scan = self.scan(&rules)?;
        rules.exempt = scan.exempt.iter().map(|(path, _)| path.into()).collect();
        let mut masks = self.masks(&rules, &scan)?;
        if let Some(whole) = self.whole_masks.get(name) {
            let by_user = self.granted[name]
                .iter()
                .filter(|each| each.part_of.is_none());
            masks.inherit(
                whole,
                &rules,
                &by_user.map(|each| &each.grant).collect::<Vec<_>>(),
            );
        }
        if !self.writable.is_empty() {
            exempt::remember(&scan, &masks, &self.provenance)?;
        }
        let too_deep = scan
            .unlisted
            .iter()
            .filter(|path| path.as_os_str().len() > MAX_WALKED_PATH_BYTES);
        self.warnings
            .extend(too_deep.map(|path| Warning::TooDeep(path.into())));
        let own = self.granted[name].iter().map(|each| &each.grant);
        self.warnings
            .extend(own.filter_map(|grant| databases::without_journal(grant, &rules)));
        if name == MAIN && needs == Needs::Programs {
            self.warnings
                .extend(repository::ungranted_parts(self.host_env, &rules));
        }
        if name == MAIN
            && needs == Needs::Programs
            && rules.grant_over(&self.host_env.directory).is_none()
            && !self.policy.has_script_tools()
        {
            self.warnings.push(Warning::DirectoryNotGranted);
        }

        let degraded_rights = if self.layers.namespaces {
            Vec::new()
        } else {
            degraded_rights(&rules, &masks)
        };
        let granted = granted
            .into_iter()
            .map(|each| {
                let kind = GrantKind::of(&each.grant.path);
                (each, kind)
            })
            .collect();
        Ok(RoleFacts {
            granted,
            rules,
            scan,
            masks,
            dotfiles,
            labelled_trees: self.labelled_trees(name, role, needs),
            degraded_rights,
        })
    }

    /// The user's settings for every tool, which are read when they are first needed.
    pub fn tool_settings(&mut self) -> Result<&ToolSettings, SetupError> {
        if !std::mem::replace(&mut self.has_all_settings, true) {
            let mut settings = std::mem::take(&mut self.settings);
            self.read_tool_settings(&mut settings)?;
            self.settings = settings;
        }
        Ok(&self.settings)
    }

    /// Where the role `name` keeps its HOME or its caches.
    pub fn store(&self, name: &str) -> PathBuf {
        homes::of(&self.host_env.state, &self.home_project()).join(name)
    }

    /// The project whose HOMEs this run has. A worktree that has had its own keeps them.
    pub fn home_project(&self) -> PathBuf {
        let Project { top, main } = Project::of(self.repository.as_ref(), &self.host_env.directory);
        if top != main && homes::of(&self.host_env.state, &top).exists() {
            top
        } else {
            main
        }
    }

    /// The trees that labels attach to: the role's own grants, and what lasts of its HOME.
    fn labelled_trees(&self, name: &str, role: &Role, needs: Needs) -> Vec<LabelledTree> {
        let repository = self
            .repository
            .iter()
            .flat_map(|repository| [&repository.top, &repository.common]);
        let project: Vec<_> = repository.chain([&self.host_env.directory]).collect();
        let place = |path: &Path, is_writable, is_in_project| {
            let resolve = |path: &OsPath| resolve_existing_part(&self.host_env.anchor(path));
            cofferdam_flow::label_tree(&self.policy.flow, path, is_writable, is_in_project, resolve)
        };
        let granted = self.granted[name].iter().map(|Granted { grant, .. }| {
            place(
                &grant.path,
                grant.access == Access::Write,
                is_within(&grant.path, &project),
            )
        });
        let keeps_home = role
            .grants
            .home
            .as_ref()
            .is_some_and(|home| home.value != Home::Fresh)
            || !role.grants.borrow.is_empty();
        let store =
            (keeps_home && needs == Needs::Programs).then(|| place(&self.store(name), true, true));
        granted.chain(store).collect()
    }

    pub fn root_of(&self, name: &str) -> Option<&'a Root> {
        self.root.filter(|_| name == MAIN)
    }

    fn base(&mut self, name: &str) -> Rc<Base> {
        if self.root_of(name).is_some() {
            return Rc::default();
        }
        let base = self.base.clone().unwrap_or_else(|| {
            let more = self.interpreter_directories();
            Rc::new(Base::find(self.host_env, &more, &self.files))
        });
        self.base.insert(base).clone()
    }

    fn masks(&self, rules: &FileRules, scan: &Scan) -> Result<Masks, SetupError> {
        let shared = masks::Shared {
            depended_on: &self.depended_on,
            pins: &self.pins,
            git_config: self
                .repository
                .as_ref()
                .map(|repository| repository.common.join("config")),
            user_git: &self.user_git,
            layers: self.layers,
            directory: &self.host_env.directory,
            provenance: &self.provenance,
        };
        masks::find(rules, scan, &shared)
    }

    /// Roles often differ only in what they may do with the same trees, and then share one walk.
    fn scan(&mut self, rules: &FileRules) -> Result<Rc<Scan>, SetupError> {
        let own = rules.grants.iter().filter(|grant| !grant.is_base());
        let trees: BTreeSet<_> = own.map(|grant| grant.path.to_path_buf()).collect();
        let mut bases = rules.hide.iter().flat_map(|glob| glob.bases());
        let is_anchored = bases.any(|base| base != Path::new("/") && !is_within(base, &trees));
        let is_same = |other: &&Scanned| other.trees == trees && other.hide == rules.hide;
        if let Some(same) = self.scans.iter().find(is_same).filter(|_| !is_anchored) {
            return Ok(same.scan.clone());
        }
        let scan = Rc::new(walk::scan(rules, &self.provenance)?);
        self.scans.push(Scanned {
            trees,
            hide: rules.hide.clone(),
            scan: scan.clone(),
        });
        Ok(scan)
    }

    /// What the user should know about the roles that have been planned.
    pub fn warnings(&self) -> Vec<Warning> {
        let unmatched = self
            .unmatched()
            .into_iter()
            .map(|glob| Warning::HidesNothing(glob.source.clone()));
        self.warnings.iter().cloned().chain(unmatched).collect()
    }

    /// The `hide` patterns that matched nothing in any role.
    fn unmatched(&self) -> Vec<&Sourced<Glob>> {
        let all = || {
            self.scans
                .iter()
                .flat_map(|each| each.hide.iter().zip(&each.scan.matched))
        };
        let mut unmatched = Vec::new();
        for (glob, _) in all() {
            if !all().any(|(other, matched)| *matched && other == glob)
                && !unmatched.contains(&glob)
            {
                unmatched.push(glob);
            }
        }
        unmatched
    }
}

impl GrantKind {
    fn of(path: &Path) -> Self {
        let kind = path.metadata().ok().map(|status| status.file_type());
        if path.starts_with("/dev")
            && !path.starts_with("/dev/shm")
            && !kind.is_some_and(|kind| kind.is_socket())
        {
            Self::Device
        } else if kind.is_some_and(|kind| kind.is_dir()) {
            Self::Directory
        } else {
            Self::Other
        }
    }
}

fn writable_trees(granted: &BTreeMap<&str, Vec<Granted>>) -> Vec<PathBuf> {
    let writable = granted
        .values()
        .flatten()
        .filter(|each| each.grant.access == Access::Write);
    outermost(writable.map(|each| each.grant.path.to_path_buf()))
}

fn all_pins(granted: &BTreeMap<&str, Vec<Granted>>) -> BTreeSet<PathBuf> {
    granted
        .values()
        .flatten()
        .flat_map(masks::pins_for)
        .collect()
}
