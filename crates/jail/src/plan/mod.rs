//! Planning each role's confinement, in the supervisor, before any worker exists.

mod base;
mod covers;
mod dotfiles;
mod environment;
mod git;
mod grants;
mod home;
mod host_files;
mod layout;
mod network;
mod parts;
mod programs;
mod repository;
mod resolve;
mod settings;
mod surroundings;
mod survey;
mod toolchains;
mod user_git;
mod watch;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_policy::flow::Place;
use cofferdam_policy::{Access, FileRules, FileVerdict, Home, MAIN, OsPath, Policy, Role, Source, Sourced};
use cofferdam_protocol::jail::{Content, Entry, Layers, Profile, Setting, View};
use cofferdam_protocol::text::shown_path;

use self::base::Base;
pub use self::covers::Covers;
use self::dotfiles::Dotfile;
use self::grants::Granted;
pub use self::grants::check_grants;
pub use self::home::{LAYERS_CURE, can_hold_layers, digest, short_name};
pub use self::host_files::HostFiles;
use self::layout::Layout;
pub use self::network::{BUNDLE_CURE, dialer, system_bundle};
use self::repository::Repository;
pub use self::repository::{read_regular, read_through_no_link};
use self::resolve::resolve;
pub use self::resolve::{is_within, outermost, resolve_existing_part};
pub use self::surroundings::{Surroundings, private_directory, write_whole};
use self::survey::Survey;
use self::user_git::UserGitConfig;
pub use self::watch::Watch;
use crate::tree::MAX_WALKED_PATH_BYTES;
use crate::{Setup, failure, namespaces};

/// What a role's code needs, besides what its policy grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Nothing: it is a function that works on its grants and its channel.
    Nothing,
    /// The base: it runs programs, or may open connections by itself.
    Programs,
}

/// How one role is confined.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct Plan {
    pub view: View,
    pub setting: Setting,
    pub profile: Profile,
    pub rules: FileRules,
    pub places: Vec<Place>,
}

/// Files that the run itself depends on, which no grant may put in a worker's hands.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    /// These can be read, if they are granted, but not changed.
    pub policies: Vec<PathBuf>,
    /// This can be neither.
    pub audit: Option<PathBuf>,
}

/// Plans the roles of one run, sharing the work between them.
pub struct Planner<'a> {
    surroundings: &'a Surroundings,
    policy: &'a Policy,
    layers: Layers,
    litter: PathBuf,
    repository: Option<Repository>,
    granted: BTreeMap<&'a str, Vec<Granted>>,
    /// Everything that any role may write.
    writable: Vec<PathBuf>,
    /// For what the supervisor reads on a worker's behalf.
    pub files: HostFiles,
    user_git: UserGitConfig,
    /// By role, what is withheld in the trees that its partial grants are parts of.
    whole_covers: BTreeMap<String, Covers>,
    sealed: Vec<Sourced<OsPath>>,
    protected: Vec<Sourced<OsPath>>,
    base: Option<Rc<Base>>,
    /// The rules of each role that has been planned.
    planned: Vec<FileRules>,
    surveys: Vec<(FileRules, Rc<Survey>)>,
    /// What to check when the run is over.
    pub watch: Watch,
    /// Locks to hold until then.
    pub locks: Vec<File>,
    warnings: Vec<String>,
    /// What the user may like to know.
    pub notes: Vec<String>,
}

impl<'a> Planner<'a> {
    /// Resolves the grants of `roles`. A degraded run keeps its temporary files in `litter`.
    pub fn new(
        surroundings: &'a Surroundings,
        policy: &'a Policy,
        roles: &[&'a str],
        own: &OwnFiles,
        layers: Layers,
        litter: PathBuf,
    ) -> Setup<Self> {
        let repository = Repository::around(surroundings, layers)?;
        let resolve_role = |name: &&'a str| {
            Ok((*name, grants::resolve_all(&policy.roles[*name], surroundings, repository.as_ref())?))
        };
        let granted: BTreeMap<_, _> = roles.iter().map(resolve_role).collect::<Setup<_>>()?;
        let writable = writable_trees(&granted);
        let planted =
            granted.values().flatten().filter_map(|each| each.refuse_planted_link(&writable).transpose());
        let warnings = planted.collect::<Setup<_>>()?;
        let project = repository.as_ref().map_or(&surroundings.directory, |repository| &repository.top);
        let files = HostFiles::new(surroundings, policy, &writable, project);
        let user_git = UserGitConfig::read(surroundings, repository.as_ref(), &files);

        let mut planner = Self {
            surroundings,
            policy,
            layers,
            litter,
            repository,
            granted,
            writable,
            files,
            user_git,
            whole_covers: BTreeMap::new(),
            notes: Vec::new(),
            sealed: Vec::new(),
            protected: Vec::new(),
            base: None,
            planned: Vec::new(),
            surveys: Vec::new(),
            watch: Watch::new(!layers.namespaces),
            locks: Vec::new(),
            warnings,
        };
        planner.set_aside(roles, own)?;
        roles.iter().try_for_each(|name| planner.restrict_parts(name))?;
        planner.writable = writable_trees(&planner.granted);
        Ok(planner)
    }

    /// Notes what nothing inside may reach, since it could widen the boundary.
    fn set_aside(&mut self, roles: &[&str], own: &OwnFiles) -> Setup<()> {
        let Self { surroundings, policy, .. } = *self;
        let because =
            |why: &'static str| move |path: PathBuf| Source::built_in(why).gives(OsPath::from(path));
        let secret_files: Vec<PathBuf> =
            policy.secrets.values().filter_map(|secret| surroundings.file_of(&secret.from)).collect();
        let state = surroundings.own_directories().into_iter().chain(own.audit.clone());
        self.sealed.extend(state.map(because("it is Cofferdam's own state")));
        self.sealed.extend(
            secret_files
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .map(because("a secret is read from it")),
        );

        let named =
            policy.network.roots.iter().chain(policy.parsers.values()).map(|path| surroundings.anchor(path));
        let commands = roles.iter().filter_map(|name| self.program(policy.roles[*name].program()?.first()?));
        let depended_on = own
            .policies
            .iter()
            .cloned()
            .chain(named)
            .chain(commands)
            .chain(std::env::current_exe())
            .chain(secret_files);
        self.protected = depended_on.map(because("the sandbox itself depends on it")).collect();

        for borrowed in roles.iter().flat_map(|name| &policy.roles[*name].borrow) {
            let Ok(lower) = resolve(&surroundings.anchor(borrowed)) else { continue };
            let granted = Granted {
                links: lower.links,
                ..Granted::new(lower.path, Access::Read, borrowed.source.clone())
            };
            granted.refuse_planted_link(&self.writable)?;
            if let Some(sealed) = self.sealed.iter().find(|sealed| {
                sealed.starts_with(&granted.grant.path) || granted.grant.path.starts_with(&sealed.value)
            }) {
                return Err(failure(
                    granted.step(),
                    format_args!("{} cannot be borrowed: {}", sealed.value, sealed.source),
                ));
            }
        }
        Ok(())
    }

    /// The program called `name`, looked up on those parts of PATH that no role can write.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(self.surroundings.anchor(&name.into()));
        }
        let candidates = self.surroundings.search_path().into_iter().map(|entry| entry.join(name));
        candidates.filter(|path| path.is_file()).find(|path| !self.files.is_writable(path))
    }

    /// The grant by which a worker could come to read the file at `path`, if the host replaced it.
    /// The mask on a file does not outlast that, but the mask on a directory above it does.
    pub fn grant_that_exposes(&self, path: &Path) -> Option<Source> {
        let real = resolve_existing_part(path);
        let directory = real.parent()?;
        let planned = self.planned.iter().filter(|rules| {
            !matches!(
                rules.decide(directory, Access::Read, true),
                FileVerdict::Hidden(_) | FileVerdict::Secret(_)
            )
        });
        let granted = planned.filter_map(|rules| Some(rules.grant_over(&real)?.source.clone()));
        let ceilings =
            self.policy.roles.values().flat_map(|role| role.may_ask.read.iter().chain(&role.may_ask.write));
        let on_request = ceilings.filter(|tree| {
            real.starts_with(resolve_existing_part(&self.surroundings.anchor(tree)))
                && !self.files.is_hidden(directory)
        });
        granted.chain(on_request.map(|tree| tree.source.clone())).next()
    }

    /// Where the run happens, and the layers that it has.
    pub fn circumstances(&self) -> (&Surroundings, Layers) {
        (self.surroundings, self.layers)
    }

    /// Where the role `name` keeps its HOME or its caches.
    pub fn store(&self, name: &str) -> PathBuf {
        let project =
            self.repository.as_ref().map_or(&self.surroundings.directory, |repository| &repository.top);
        home::store(self.surroundings, project, name)
    }

    /// Plans the role `name`, which is one of those given to [`Self::new`].
    pub fn plan(&mut self, name: &str, needs: Needs) -> Setup<Plan> {
        let role = &self.policy.roles[name];
        let dotfiles = if needs == Needs::Programs { self.find_dotfiles(name) } else { Vec::new() };
        let granted = self.with_base(name, role, needs, &dotfiles);
        let mut rules = self.rules(name, role, &granted, needs)?;
        let survey = self.survey(&rules)?;
        let mut covers = self.covers(&rules, &survey)?;
        if let Some(whole) = self.whole_covers.get(name) {
            let by_user = self.granted[name].iter().filter(|each| each.part_of.is_none());
            covers.inherit(whole, &rules, &by_user.map(|each| &each.grant).collect::<Vec<_>>());
        }
        self.watch.add(&rules, &survey, &covers);
        rules.protected = covers.read_only.clone();
        self.planned.push(rules.clone());
        let too_deep = survey.unlisted.iter().filter(|path| path.as_os_str().len() > MAX_WALKED_PATH_BYTES);
        self.warnings.extend(too_deep.map(|path| {
            format!("{} lies too deep to be searched for secrets, so it is hidden", shown_path(path))
        }));
        if name == MAIN
            && needs == Needs::Programs
            && rules.grant_over(&self.surroundings.directory).is_none()
        {
            let warning =
                "the working directory is not granted, so nothing written there is kept; --write . grants it";
            self.warnings.push(warning.into());
        }

        let mut layout = Layout::default();
        granted.iter().for_each(|granted| layout.grant(granted));
        let read_only = covers
            .read_only
            .iter()
            .map(|path| entry(&***path, Content::Host { source: path.value.clone(), access: Access::Read }));
        layout.extend(read_only.chain(covers.shut.iter().map(|path| entry(path, Content::Shut))));
        layout.fill(&self.surroundings.directory, Content::Directory);
        let (view, mut setting) = match (needs, self.layers.namespaces) {
            (Needs::Nothing, true) => {
                let (view, setting) = layout.finish(covers.pins);
                (view, Setting { identity: namespaces::identity(), ..setting })
            }
            (Needs::Programs, true) => self.for_programs(name, &rules, &covers, &dotfiles, layout)?,
            (Needs::Nothing, false) => (View::default(), programs::degraded(&rules, &covers)),
            (Needs::Programs, false) => {
                (View::default(), self.for_programs_degraded(name, role, &rules, &covers)?)
            }
        };
        setting.directory = self.surroundings.directory.clone().into();
        let profile = match needs {
            Needs::Nothing => Profile::Files,
            Needs::Programs if role.is_nested() && self.layers.namespaces => Profile::NestedPrograms,
            Needs::Programs => Profile::Programs,
        };
        Ok(Plan { view, setting, profile, rules, places: self.places(name, role, needs) })
    }

    /// The trees that labels attach to: the role's own grants, and what lasts of its HOME.
    fn places(&self, name: &str, role: &Role, needs: Needs) -> Vec<Place> {
        let repository = self.repository.iter().flat_map(|repository| [&repository.top, &repository.common]);
        let project: Vec<_> = repository.chain([&self.surroundings.directory]).collect();
        let place = |path: &Path, is_writable, is_in_project| {
            let resolve = |path: &OsPath| resolve_existing_part(&self.surroundings.anchor(path));
            self.policy.flow.place(path, is_writable, is_in_project, resolve)
        };
        let granted = self.granted[name].iter().map(|Granted { grant, .. }| {
            place(&grant.path, grant.access == Access::Write, is_within(&grant.path, &project))
        });
        let keeps_home =
            role.home.as_ref().is_some_and(|home| home.value != Home::Fresh) || !role.borrow.is_empty();
        let store = (keeps_home && needs == Needs::Programs).then(|| place(&self.store(name), true, true));
        granted.chain(store).collect()
    }

    /// The outermost trees that any role may write.
    pub fn writable(&self) -> &[PathBuf] {
        &self.writable
    }

    fn base(&mut self) -> Rc<Base> {
        self.base
            .get_or_insert_with(|| Rc::new(Base::find(self.surroundings, self.files.untrusted())))
            .clone()
    }

    /// The role's grants, with the stronger one last where two name the same path.
    fn with_base(&mut self, name: &str, role: &Role, needs: Needs, dotfiles: &[Dotfile]) -> Vec<Granted> {
        let mut granted = self.granted[name].clone();
        if needs == Needs::Programs {
            let program = role.program().and_then(|command| resolve(&self.program(&command[0])?).ok());
            let program = program.map(|program| Granted {
                links: program.links,
                ..Granted::new(program.path, Access::Read, Source::built_in("the role's command"))
            });
            let own: Vec<OsPath> = granted.iter().map(|each| each.grant.path.clone()).collect();
            let base = self
                .base()
                .granted
                .clone()
                .into_iter()
                .chain(program)
                .chain(dotfiles.iter().flat_map(|each| each.granted.clone()));
            granted.extend(base.filter(|each| !is_within(&each.grant.path, &own)));
        }
        granted.sort_by_key(|each| each.grant.access);
        granted
    }

    fn rules(&mut self, name: &str, role: &Role, granted: &[Granted], needs: Needs) -> Setup<FileRules> {
        let anchor = |base: &OsPath| resolve_existing_part(&self.surroundings.anchor(base));
        let mut rules = FileRules {
            home: self.surroundings.home.clone().into(),
            grants: granted.iter().map(|each| each.grant.clone()).collect(),
            hide: role.hide.iter().map(|glob| glob.source.clone().gives(glob.anchored(anchor))).collect(),
            sealed: self.sealed.clone(),
            protected: Vec::new(),
        };
        if needs == Needs::Programs {
            let named =
                |path: &&PathBuf| !self.granted[name].iter().any(|each| each.grant.path.starts_with(path));
            let secrets = self.base.iter().flat_map(|base| &base.secrets).filter(named);
            rules
                .sealed
                .extend(secrets.map(|path| Source::built_in("it holds credentials").gives(path.into())));
        }
        for granted in &self.granted[name] {
            if let FileVerdict::Hidden(source) = rules.decide(&granted.grant.path, Access::Read, true) {
                return Err(failure(granted.step(), format_args!("it is also hidden ({source})")));
            }
            let exposed = self.sealed.iter().find(|sealed| sealed.starts_with(&granted.grant.path));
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

    fn covers(&self, rules: &FileRules, survey: &Survey) -> Setup<Covers> {
        let shared = covers::Shared {
            protected: &self.protected,
            granted: self.granted.values().flatten().collect(),
            git_config: self.repository.as_ref().map(|repository| repository.common.join("config")),
            user_git: &self.user_git,
            layers: self.layers,
        };
        covers::find(rules, survey, &shared)
    }

    /// Roles often differ only in what they may do with the same trees, and then share one walk.
    fn survey(&mut self, rules: &FileRules) -> Setup<Rc<Survey>> {
        let paths = |rules: &FileRules| {
            rules
                .grants
                .iter()
                .filter(|grant| !grant.is_base())
                .map(|grant| grant.path.to_path_buf())
                .collect::<std::collections::BTreeSet<_>>()
        };
        let is_anchored = rules
            .hide
            .iter()
            .any(|glob| glob.bases().any(|base| base != Path::new("/") && !is_within(base, paths(rules))));
        let same = self
            .surveys
            .iter()
            .find(|(other, _)| !is_anchored && paths(other) == paths(rules) && other.hide == rules.hide);
        if let Some((_, survey)) = same {
            return Ok(survey.clone());
        }
        let survey = Rc::new(survey::survey(rules)?);
        self.surveys.push((rules.clone(), survey.clone()));
        Ok(survey)
    }

    /// What the user should know about the roles that have been planned.
    pub fn warnings(&self) -> Vec<String> {
        let unmatched = self
            .unmatched()
            .into_iter()
            .map(|glob| format!("{} hides nothing: no granted path matches it", glob.source));
        let mut warnings: Vec<String> = self.warnings.iter().cloned().chain(unmatched).collect();
        warnings.dedup();
        warnings
    }

    /// The `hide` patterns that matched nothing in any role.
    fn unmatched(&self) -> Vec<&Sourced<cofferdam_policy::Glob>> {
        let all = || self.surveys.iter().flat_map(|(rules, survey)| rules.hide.iter().zip(&survey.matched));
        let mut unmatched = Vec::new();
        for (glob, _) in all() {
            if !all().any(|(other, matched)| *matched && other == glob) && !unmatched.contains(&glob) {
                unmatched.push(glob);
            }
        }
        unmatched
    }
}

fn writable_trees(granted: &BTreeMap<&str, Vec<Granted>>) -> Vec<PathBuf> {
    let writable = granted.values().flatten().filter(|each| each.grant.access == Access::Write);
    outermost(writable.map(|each| each.grant.path.to_path_buf()))
}

fn entry(path: impl Into<OsPath>, content: Content) -> Entry {
    Entry { path: path.into(), content }
}
