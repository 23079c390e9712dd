//! Further files for a command that is running.
//!
//! They are planned as a view of their own, with its own masks, which the zygote then mounts in the
//! command's namespace. Landlock's rules cannot be added to, but they hold for whatever is mounted
//! beneath a directory that has one, such as HOME.

use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, outermost};
use cofferdam_plan::{Planner, Retained};
use cofferdam_policy::{Access, FileGrant, FileRules, FileVerdict, MAIN, OsPath, Policy, Source};
use cofferdam_protocol::confinement::{Content, Needs, View};
use cofferdam_protocol::guard::GuardedView;
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_protocol::widen::{AttachCommand, Placement};

use super::{Addition, needs_restart};
use crate::oversee::Supervisor;
use crate::plans::{self, RolePlan};

pub struct Files {
    pub view: View,
    pub guarded: GuardedView,
    pub attach: AttachCommand,
    pub retained: Retained,
    pub warnings: Vec<Warning>,
}

impl Supervisor {
    /// Plans the view with the position `number`, and adds what it grants to `main`. Nothing, if `main` has it all.
    pub(super) fn plan_files(
        &self,
        addition: &Addition,
        main: &mut RolePlan,
        number: usize,
    ) -> Result<Option<Files>, SetupError> {
        let real = |path: &OsPath| {
            cofferdam_files::resolve_existing_part(&self.context.host_env.anchor(path))
        };
        let mut policy = addition.policy.clone();
        let grants = &mut policy.main().grants;
        (grants.read, grants.write) = (
            addition.role.grants.read.clone(),
            addition.role.grants.write.clone(),
        );
        let is_new = |path: PathBuf, access| {
            !matches!(
                main.rules.decide(&path, access, path.is_dir()),
                FileVerdict::Allowed(_)
            )
        };
        grants.read.retain(|path| is_new(real(path), Access::Read));
        grants
            .write
            .retain(|path| is_new(real(path), Access::Write));
        let added: Vec<PathBuf> = grants
            .read
            .iter()
            .chain(&grants.write)
            .map(|path| real(path))
            .collect();
        if added.is_empty() {
            return Ok(None);
        }
        grants.borrow.clear();
        grants.repository = Some(Source::built_in("a further grant").gives(false));
        let namespaces = self.workers.main_namespaces()?;

        let earlier = main
            .rules
            .grants
            .iter()
            .filter(|grant| !grant.is_base())
            .map(|grant| grant.path.to_path_buf());
        let kept =
            outermost(earlier.filter(|path| is_within(path, &added) && !added.contains(path)));
        let mut planner = self.planning.planner_for(&policy, &[MAIN], kept.clone())?;
        planner.continue_from(self.planning.planner(&addition.policy)?, MAIN)?;
        let plan = planner.plan(MAIN, Needs::Nothing)?;

        let tops = outermost(
            plan.rules
                .grants
                .iter()
                .map(|grant| grant.path.to_path_buf()),
        );
        let mut placements = Vec::new();
        for top in tops {
            let within = plan
                .rules
                .grants
                .iter()
                .filter(|grant| grant.path.starts_with(&top));
            placements.push(
                self.place(
                    main,
                    &top,
                    within
                        .map(|grant| grant.access)
                        .max()
                        .unwrap_or(Access::Read),
                    &kept,
                )?,
            );
        }
        placements.extend(
            plan.view
                .entries
                .iter()
                .filter_map(|entry| match &entry.content {
                    Content::Link(target) if main.rules.grant_over(&entry.path).is_none() => {
                        Some(Placement::Alias {
                            path: entry.path.clone(),
                            target: target.clone(),
                        })
                    }
                    _ => None,
                }),
        );
        self.check_and_store(&planner, [&plan.rules].into_iter(), &policy)?;

        let guarded = plans::guarded(number, &plan.view, &plan.rules);
        // A mount point in the command's own HOME is no file that it wrote there.
        let is_file = |grant: &&FileGrant| !grant.path.is_dir();
        let mount_points = plan.view.entries.iter().filter(|entry| {
            plan.rules
                .grants
                .iter()
                .filter(is_file)
                .any(|grant| grant.path == entry.path)
        });
        main.planned
            .worker_env
            .carried
            .extend(mount_points.cloned());
        // A protected path that is granted by name is protected no more, unless the new plan says so.
        main.rules.protected.retain(|rule| {
            let mut grants = plan.rules.grants.iter();
            !grants.any(|grant| grant.access == Access::Write && grant.path == rule.value)
        });
        main.rules.grants.extend(plan.rules.grants);
        main.rules.protected.extend(plan.rules.protected);
        main.labelled_trees.extend(plan.labelled_trees);
        let attach = AttachCommand {
            view: number,
            mount: namespaces.mount,
            placements,
        };
        Ok(Some(Files {
            view: plan.view,
            guarded,
            attach,
            warnings: planner.take_remarks().warnings,
            retained: planner.finish(),
        }))
    }

    fn place(
        &self,
        main: &RolePlan,
        path: &Path,
        access: Access,
        kept: &[PathBuf],
    ) -> Result<Placement, SetupError> {
        let (worker_env, host_env) = (&main.planned.worker_env, &self.context.host_env);
        let mut own = worker_env.scratch.iter().map(|scratch| &**scratch).chain([
            &*host_env.home,
            Path::new(OWN),
            Path::new("/proc"),
            Path::new("/dev"),
        ]);
        let overlaps = |other: &Path| other.starts_with(path) || path.starts_with(other);
        if own.any(|own| own.starts_with(path)) {
            Err(needs_restart(
                path.display(),
                "the command has its own directory there",
            ))
        } else if worker_env
            .rights
            .iter()
            .any(|(above, had)| path.starts_with(above) && *had >= access)
        {
            Ok(Placement::Mount {
                path: path.into(),
                kept: kept
                    .iter()
                    .filter(|each| each.starts_with(path))
                    .map(Into::into)
                    .collect(),
            })
        } else if host_env.directory.starts_with(path)
            || main.rules.grants.iter().any(|grant| overlaps(&grant.path))
        {
            Err(needs_restart(
                path.display(),
                "the command already has part of it, and it is outside HOME",
            ))
        } else {
            Ok(Placement::Link(path.into()))
        }
    }

    /// Makes the checks that the start of a run would have, and adds to the checkpoint.
    pub(super) fn check_and_store<'a>(
        &self,
        planner: &Planner,
        rules: impl Iterator<Item = &'a FileRules>,
        policy: &Policy,
    ) -> Result<(), SetupError> {
        self.secrets
            .keep_from_workers(policy, &self.context.host_env, planner)?;
        for tree in planner
            .writable()
            .iter()
            .filter(|tree| tree.is_dir() || tree.is_file())
        {
            if self.stage.as_ref().is_some_and(|stage| !stage.covers(tree)) {
                return Err(needs_restart(
                    tree.display(),
                    "writes there would not be staged",
                ));
            }
        }
        let plans = self.planning.plans();
        let mut programs = plans
            .roles
            .iter()
            .filter_map(|(name, role)| Some((name, role.program.as_ref()?)));
        if let Some((name, program)) = programs.find(|(name, program)| {
            planner.files().is_writable(program)
                && !self.context.policy.roles[*name]
                    .program()
                    .is_some_and(|words| words[0].contains('/'))
        }) {
            return Err(failure(
                "widen the run",
                format_args!(
                    "the role {name:?} runs {}, which could then be changed",
                    program.display()
                ),
            ));
        }
        self.check_search_paths(planner)?;
        self.recorder.store_trees(planner, rules)
    }

    /// A role that runs a program of the host's keeps the PATH that it was planned with.
    fn check_search_paths(&self, planner: &Planner) -> Result<(), SetupError> {
        let plans = self.planning.plans();
        let was_writable = |path: &Path| {
            let real = cofferdam_files::resolve_existing_part(path);
            let mut grants = plans
                .roles
                .values()
                .filter_map(|role| role.rules.grant_over(&real));
            grants.any(|grant| grant.access == Access::Write)
        };
        for (name, role) in plans
            .roles
            .iter()
            .filter(|(_, role)| role.program.is_some())
        {
            let variables = role.planned.worker_env.environment.iter();
            let mut entries = variables
                .filter(|(name, _)| name == "PATH")
                .flat_map(|(_, value)| std::env::split_paths(value));
            if let Some(entry) =
                entries.find(|entry| planner.files().is_writable(entry) && !was_writable(entry))
            {
                let why = format!("the role {name:?} takes programs from there");
                return Err(needs_restart(
                    format_args!("writing to {}", entry.display()),
                    &why,
                ));
            }
        }
        Ok(())
    }
}
