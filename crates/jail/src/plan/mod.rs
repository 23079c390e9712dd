//! Planning each role's confinement, in the supervisor, before any worker exists.

mod base;
mod covers;
mod environment;
mod git;
mod grants;
mod home;
mod layout;
mod network;
mod programs;
mod repository;
mod resolve;
mod surroundings;
mod survey;
mod toolchains;
mod watch;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_policy::flow::Place;
use cofferdam_policy::{
    Access, FileRules, FileVerdict, Home, MAIN, OsPath, Policy, Role, SecretSource, Source, Sourced,
};
use cofferdam_protocol::jail::{Content, Entry, Layers, Profile, Setting, View};

use self::base::Base;
use self::grants::Granted;
pub use self::grants::check_grants;
pub use self::home::{digest, remove_tree, short_name};
use self::layout::Layout;
pub use self::network::{dialer, system_bundle};
use self::repository::Repository;
pub use self::repository::read_regular;
pub use self::resolve::resolve_existing_part;
use self::resolve::{is_within, outermost, resolve};
pub use self::surroundings::{Surroundings, private_directory, write_whole};
use self::survey::Survey;
pub use self::watch::Watch;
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
    sealed: Vec<Sourced<OsPath>>,
    protected: Vec<Sourced<OsPath>>,
    base: Option<Rc<Base>>,
    surveys: Vec<(FileRules, Rc<Survey>)>,
    /// What to check when the run is over.
    pub watch: Watch,
    /// Locks to hold until then.
    pub locks: Vec<File>,
    warnings: Vec<String>,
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
        let all = || granted.values().flatten();
        let writable = outermost(
            all().filter(|each| each.grant.access == Access::Write).map(|each| each.grant.path.to_path_buf()),
        );
        let warnings =
            all().filter_map(|each| each.refuse_planted_link(&writable).transpose()).collect::<Setup<_>>()?;

        let mut planner = Self {
            surroundings,
            policy,
            layers,
            litter,
            repository,
            granted,
            writable,
            sealed: Vec::new(),
            protected: Vec::new(),
            base: None,
            surveys: Vec::new(),
            watch: Watch::new(!layers.namespaces),
            locks: Vec::new(),
            warnings,
        };
        planner.set_aside(roles, own)?;
        Ok(planner)
    }

    /// Notes what nothing inside may reach, since it could widen the boundary.
    fn set_aside(&mut self, roles: &[&str], own: &OwnFiles) -> Setup<()> {
        let Self { surroundings, policy, .. } = *self;
        let because =
            |why: &'static str| move |path: PathBuf| Source::built_in(why).gives(OsPath::from(path));
        let secret_files = policy.secrets.values().filter_map(|secret| match &secret.from {
            SecretSource::File(path) => Some(surroundings.anchor(path)),
            _ => None,
        });
        let secret_files: Vec<PathBuf> = secret_files.collect();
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
        candidates.filter(|path| path.is_file()).find(|path| !self.is_writable(path))
    }

    /// Whether a worker could change `path`, or where it leads.
    pub fn is_writable(&self, path: &Path) -> bool {
        let passes = |resolved: resolve::Resolved| {
            resolved.links.into_iter().map(|(link, _)| link).chain([resolved.path])
        };
        is_within(path, &self.writable)
            || resolve(path).into_iter().flat_map(passes).any(|each| is_within(&each, &self.writable))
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
        let granted = self.with_base(name, role, needs);
        let mut rules = self.rules(name, role, &granted, needs)?;
        let survey = self.survey(&rules)?;
        let covers =
            covers::find(&rules, &survey, &self.protected, self.granted.values().flatten(), self.layers)?;
        self.watch.add(&rules, &survey, &covers);
        rules.protected = covers.read_only.clone();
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
            (Needs::Programs, true) => self.for_programs(name, role, &rules, &covers, layout)?,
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
        self.base.get_or_insert_with(|| Rc::new(Base::find(self.surroundings, &self.writable))).clone()
    }

    /// The role's grants, with the stronger one last where two name the same path.
    fn with_base(&mut self, name: &str, role: &Role, needs: Needs) -> Vec<Granted> {
        let mut granted = self.granted[name].clone();
        if needs == Needs::Programs {
            let program = role.program().and_then(|command| resolve(&self.program(&command[0])?).ok());
            let program = program.map(|program| Granted {
                links: program.links,
                ..Granted::new(program.path, Access::Read, Source::built_in("the role's command"))
            });
            let own: Vec<OsPath> = granted.iter().map(|each| each.grant.path.clone()).collect();
            let base = self.base().granted.clone().into_iter().chain(program);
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

fn entry(path: impl Into<OsPath>, content: Content) -> Entry {
    Entry { path: path.into(), content }
}
