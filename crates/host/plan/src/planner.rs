//! The steps of planning, in order.

use std::fs::File;
use std::path::{Path, PathBuf};

use cofferdam_files::resolve_existing_part;
use cofferdam_policy::{Access, FileRules, FileVerdict, Policy, Source};
use cofferdam_protocol::confinement::{Layers, Needs};
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::HostEnv;

use crate::assemble::{Builder, Runs};
use crate::post_run_check::PostRunCheck;
use crate::scan::Scanner;
use crate::scan::host_files::HostFiles;
use crate::{OwnFiles, Plan, Remarks, home};

/// Plans the roles of one run.
pub struct Planner<'a> {
    scanner: Scanner<'a>,
    temp_dir: PathBuf,
    /// The rules of each role that has been planned.
    planned: Vec<FileRules>,
    retained: Retained,
    remarks: Remarks,
}

/// What the supervisor keeps until the run is over.
pub struct Retained {
    /// What to check then.
    pub post_run_check: PostRunCheck,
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
        Ok(Self {
            scanner: Scanner::new(host_env, policy, roles, own, layers)?,
            temp_dir,
            planned: Vec::new(),
            retained: Retained {
                post_run_check: PostRunCheck::new(),
                locks: Vec::new(),
            },
            remarks: Remarks::default(),
        })
    }

    /// Plans the role `name`, which is one of those given to [`Self::new`].
    pub fn plan(&mut self, name: &str, needs: Needs) -> Result<Plan, SetupError> {
        let Scanner {
            policy,
            host_env,
            layers,
            ..
        } = self.scanner;
        let facts = self.scanner.role(name, needs)?;
        let runs = match needs {
            Needs::Nothing => Runs::Function(cofferdam_sys::privilege::identity()),
            Needs::Programs if layers.namespaces => {
                let programs = self.scanner.programs(name, &facts)?;
                let mut home = home::prepare(&self.scanner, name, &facts, &mut self.remarks)?;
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
        let plan = Builder {
            policy,
            role: &policy.roles[name],
            host_env,
            layers,
        }
        .plan(facts, runs);
        self.planned.push(plan.rules.clone());
        Ok(plan)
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

    /// The program called `name`, looked up on those parts of PATH that no role can write.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        self.scanner.program(name)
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

    /// What to tell the user. Call it once, when every role has been planned.
    pub fn take_remarks(&mut self) -> Remarks {
        let mut remarks = std::mem::take(&mut self.remarks);
        remarks.warnings.splice(..0, self.scanner.warnings());
        remarks.warnings.dedup();
        remarks
    }

    /// What must outlast it.
    pub fn finish(self) -> Retained {
        self.retained
    }
}
