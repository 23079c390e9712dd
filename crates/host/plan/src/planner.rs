//! The steps of planning, in order.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use cofferdam_files::resolve_existing_part;
use cofferdam_policy::path_class::{holds_project_settings, holds_worktrees};
use cofferdam_policy::{Access, FileRules, FileVerdict, MAIN, Policy, Source};
use cofferdam_protocol::confinement::{Entry, Layers, Needs};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::notice::LeftOut;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::HostEnv;

use crate::assemble::{Builder, Runs};
use crate::post_run_check::PostRunCheck;
use crate::scan::base::kernel_entries;
use crate::scan::host_files::HostFiles;
use crate::scan::network::listening;
use crate::scan::own_root::{OwnRoot, refuse_in_host_system};
use crate::scan::tool_settings::ToolSettings;
use crate::scan::{RoleFacts, Scanner};
use crate::{OwnFiles, Plan, Remarks, home};

/// Plans the roles of one run.
pub struct Planner<'a> {
    scanner: Scanner<'a>,
    temp_dir: PathBuf,
    /// The rules of each role that has been planned.
    planned: Vec<FileRules>,
    /// What is masked for any of them.
    hidden: Vec<PathBuf>,
    retained: Retained,
    remarks: Remarks,
    workspace: Option<&'a dyn Workspace>,
}

/// Lets a role change some protected paths, while it keeps those changes from the host.
pub trait Workspace {
    /// Says where the project is, and its git directory. This comes first.
    fn locate(&self, top: &Path, git: Option<&Path>);

    /// Readies that for the protected git `configs` and `directories` of settings, and returns the
    /// mounts that take the place of the read-only ones.
    fn open(
        &self,
        role: &str,
        configs: &[&Path],
        directories: &[&Path],
    ) -> Result<Vec<Entry>, SetupError>;
}

/// What the supervisor keeps until the run is over.
pub struct Retained {
    /// What to check then.
    pub post_run_check: PostRunCheck,
    /// What the user's settings for other tools lack inside.
    pub left_out: Vec<LeftOut>,
    /// Where the whole HOME of `main` is kept, if it is.
    pub kept_home: Option<PathBuf>,
    /// The top of the working tree around the working directory, and its git directory.
    pub repository: Option<(PathBuf, PathBuf)>,
    locks: Vec<File>,
}

impl<'a> Planner<'a> {
    /// Resolves the grants of `roles`. A degraded run keeps its temporary files in `temp_dir`.
    pub fn new(
        host_env: &'a HostEnv,
        policy: &'a Policy,
        roles: &[&'a str],
        own: &OwnFiles,
        layers: Layers,
        temp_dir: PathBuf,
    ) -> Result<Self, SetupError> {
        let scanner = Scanner::new(host_env, policy, roles, own, layers)?;
        Ok(Self {
            temp_dir,
            planned: Vec::new(),
            hidden: Vec::new(),
            retained: Retained {
                post_run_check: PostRunCheck::new(&scanner),
                left_out: Vec::new(),
                kept_home: None,
                repository: scanner
                    .repository
                    .as_ref()
                    .map(|found| (found.top.clone(), found.git.clone())),
                locks: Vec::new(),
            },
            remarks: Remarks::default(),
            workspace: None,
            scanner,
        })
    }

    /// Without one, every protected path is read-only.
    pub fn with_workspace(self, workspace: &'a dyn Workspace) -> Self {
        let repository = self.scanner.repository.as_ref();
        workspace.locate(
            repository.map_or(&self.scanner.host_env.directory, |found| &found.top),
            repository.map(|found| &*found.git),
        );
        Self {
            workspace: Some(workspace),
            ..self
        }
    }

    /// Gives `main` a root of its own.
    pub fn with_root(mut self, root: Option<&'a Root>) -> Self {
        self.scanner.root = root;
        self
    }

    /// For a planner of further grants to the role `name`: withholds all that `whole`, which has its
    /// earlier grants too, would.
    pub fn continue_from(&mut self, mut whole: Planner, name: &str) -> Result<(), SetupError> {
        self.scanner.continue_from(&mut whole.scanner, name)
    }

    /// Plans the role `name`, which is one of those given to [`Self::new`].
    pub fn plan(&mut self, name: &str, needs: Needs) -> Result<Plan, SetupError> {
        let Scanner {
            policy,
            host_env,
            layers,
            ..
        } = self.scanner;
        let role = &policy.roles[name];
        let root = self.scanner.root_of(name);
        if root.is_some() && !(layers.namespaces && layers.own_proc) {
            let why = "that needs user namespaces, and a /proc of its own";
            return Err(failure("give the command a root of its own", why));
        }
        // A virtual machine's monitor has the host's system, and root in its guest can read that.
        if root.is_some_and(|root| root.image.is_none() || role.is_in_vm()) {
            refuse_in_host_system(self.scanner.sealed())?;
        }
        let facts = self.scanner.role(name, needs)?;
        let runs = match needs {
            Needs::Daemon => {
                let root = root.ok_or_else(|| failure("plan the sandbox", "it has no root"))?;
                // Its client may add a header at any time, and that needs the gateway's certificate.
                let listening = || listening(policy, name, role, host_env, true);
                let listening = role.has_network().then(listening).transpose()?;
                Runs::Sandbox(OwnRoot::find(root)?, listening, kernel_entries().collect())
            }
            Needs::Nothing => Runs::Function(cofferdam_sys::privilege::identity()),
            Needs::Programs if layers.namespaces => {
                let mut programs = self.scanner.programs(name, &facts)?;
                programs.editable = self.open_workspace(name, &facts)?;
                let mut home = home::prepare(&self.scanner, name, &facts, &mut self.remarks)?;
                if name == MAIN {
                    self.retained.kept_home = home.on_host.take();
                }
                self.retained.locks.append(&mut home.locks);
                Runs::Programs(programs, home)
            }
            Needs::Programs => {
                let programs = self.scanner.programs(name, &facts)?;
                Runs::DegradedPrograms(
                    programs,
                    home::prepare_degraded(&self.scanner, name, &self.temp_dir, &mut self.remarks)?,
                )
            }
        };
        self.retained
            .post_run_check
            .add(&facts.rules, &facts.scan, &facts.masks);
        self.hidden.extend(facts.masks.hidden.iter().cloned());
        let plan = Builder {
            policy,
            role,
            host_env,
            layers,
        }
        .plan(facts, runs);
        self.planned.push(plan.rules.clone());
        Ok(plan)
    }

    fn open_workspace(&self, name: &str, facts: &RoleFacts) -> Result<Vec<Entry>, SetupError> {
        let Some(workspace) = self.workspace else {
            return Ok(Vec::new());
        };
        let read_only: BTreeSet<&Path> =
            facts.masks.read_only.iter().map(|path| &***path).collect();
        // The scan found these by their names, so none is the target of a link, or in another.
        let is_outermost = |path: &&Path| {
            let mut above = path
                .ancestors()
                .skip(1)
                .take_while(|each| !holds_worktrees(each));
            read_only.contains(path) && !above.any(|each| read_only.contains(each))
        };
        let found = || {
            facts
                .scan
                .run_by_host
                .iter()
                .map(PathBuf::as_path)
                .filter(is_outermost)
        };
        let configs: Vec<_> = found()
            .filter(|path| path.ends_with("config") || path.ends_with("config.worktree"))
            .collect();
        let directories: Vec<_> = found()
            .filter(|path| holds_project_settings(path) && path.is_dir())
            .collect();
        let mut entries = workspace.open(name, &configs, &directories)?;
        entries.retain(|entry| {
            !holds_worktrees(&entry.path) || facts.masks.leave_writable(&entry.path, &facts.rules)
        });
        Ok(entries)
    }

    /// The user's settings for package managers and the like.
    pub fn tool_settings(&mut self) -> Result<&ToolSettings, SetupError> {
        self.scanner.tool_settings()
    }

    /// The value of `key` in the user's own git settings, for the repository around the working directory.
    pub fn git_setting(&self, key: &str) -> Option<String> {
        Some(
            self.scanner
                .user_git
                .settings
                .get(key)?
                .to_string_lossy()
                .into(),
        )
    }

    /// The URLs of that repository's remotes, as the user's settings rewrite them.
    pub fn remote_urls(&self) -> Result<Vec<String>, SetupError> {
        self.scanner.remote_urls()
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
        let ceilings = self.scanner.policy.roles.values().flat_map(|role| {
            role.grants
                .may_ask
                .read
                .iter()
                .chain(&role.grants.may_ask.write)
        });
        let on_request = ceilings.filter(|tree| {
            real.starts_with(resolve_existing_part(&self.scanner.host_env.anchor(tree)))
                && !self.files().is_hidden(directory)
        });
        granted
            .chain(on_request.map(|tree| tree.source.clone()))
            .next()
    }

    /// The program called `name`, looked up on those parts of PATH that neither a role nor a clone can have filled.
    pub(crate) fn host_program(&self, name: &str) -> Option<PathBuf> {
        self.scanner.host_program(name)
    }

    /// What the role `name` runs: its command's program, or its function's interpreter.
    pub fn program_of(&self, name: &str) -> Option<PathBuf> {
        self.scanner.program_of(&self.scanner.policy.roles[name])
    }

    /// Where the run happens, and the layers that it has.
    pub fn circumstances(&self) -> (&HostEnv, Layers) {
        (self.scanner.host_env, self.scanner.layers)
    }

    /// For what the supervisor reads on a worker's behalf.
    pub fn files(&self) -> &HostFiles {
        &self.scanner.files
    }

    /// The outermost trees that any role may write.
    pub fn writable(&self) -> &[PathBuf] {
        &self.scanner.writable
    }

    /// The protected paths in those trees.
    pub fn protected(&self) -> impl Iterator<Item = &PathBuf> {
        self.retained.post_run_check.protected()
    }

    /// The paths that some role cannot open.
    pub fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// What to tell the user. Call it once, when every role has been planned.
    pub fn take_remarks(&mut self) -> Remarks {
        let mut remarks = std::mem::take(&mut self.remarks);
        remarks.warnings.splice(..0, self.scanner.warnings());
        remarks.warnings.dedup();
        remarks
    }

    /// What must outlast it.
    pub fn finish(self) -> Retained {
        Retained {
            left_out: self.scanner.settings.left_out,
            ..self.retained
        }
    }
}
