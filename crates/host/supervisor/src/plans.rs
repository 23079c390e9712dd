//! How each kind of worker in this run is confined.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_flow::LabelledTree;
use cofferdam_plan::Planner;
use cofferdam_plan::vm::Blueprint;
use cofferdam_policy::{Access, FileRules, MAIN, OsPath, Policy};
use cofferdam_protocol::broker::ResolvedPolicy;
use cofferdam_protocol::confinement::{Content, Entry, Needs, Profile, View, WorkerEnv};
use cofferdam_protocol::guard::{GuardedView, Mask, MaskKind};
use cofferdam_protocol::image;
use cofferdam_protocol::setup::{SetupError, failure};

use crate::images::ImageTask;
use crate::run::Task;

use cofferdam_plan as plan;

/// A plan whose view the zygote has built.
#[derive(Clone)]
pub struct Planned {
    pub view: usize,
    pub worker_env: WorkerEnv,
    pub profile: Profile,
    /// If there is one, the rest is for its monitor.
    pub machine: Option<Rc<Blueprint>>,
}

#[derive(Clone)]
pub struct RolePlan {
    pub planned: Planned,
    pub rules: FileRules,
    pub labelled_trees: Vec<LabelledTree>,
    /// Where a command role's program is, or a script's interpreter, if it is installed.
    pub program: Option<PathBuf>,
}

impl RolePlan {
    /// `words`, with the program where it was found when the run began.
    pub fn command(&self, words: &[String], step: &str) -> Result<Vec<OsString>, SetupError> {
        let missing = || {
            failure(
                step,
                format_args!(
                    "{} is not on PATH, or only where a role can write or in the project",
                    words[0]
                ),
            )
        };
        Ok([self.program.clone().ok_or_else(missing)?.into()]
            .into_iter()
            .chain(words[1..].iter().map(OsString::from))
            .collect())
    }
}

#[derive(Clone, Default)]
pub struct Plans {
    pub roles: BTreeMap<String, Rc<RolePlan>>,
    /// For Cofferdam's own workers, which see nothing.
    pub empty: Option<Planned>,
    pub dialer: Option<Planned>,
    pub puller: Option<Planned>,
    pub unpacker: Option<Planned>,
    /// How many views the zygote has, once it has built these.
    pub views: usize,
}

/// What the zygote and the guard are to be told of some plans.
pub struct Views {
    pub to_build: Vec<View>,
    pub to_guard: Vec<GuardedView>,
}

/// The roles that `task` can come to use, and what each needs.
pub fn needs<'a>(
    policy: &'a Policy,
    task: &Task,
    tools: &BTreeMap<String, Needs>,
) -> Result<Vec<(&'a str, Needs)>, SetupError> {
    let need = |name: &'a str| {
        let role = &policy.roles[name];
        match (name, task) {
            (MAIN, Task::Agent(_) | Task::Mcp(_)) if !role.has_network() => Ok(Needs::Nothing),
            (MAIN, Task::Image(_) | Task::Application) => Ok(Needs::Nothing),
            (MAIN, Task::Sandbox(_)) => Ok(Needs::Daemon),
            (MAIN, _) => Ok(Needs::Programs),
            _ if role.program().is_some() || role.kind.script.is_some() => Ok(Needs::Programs),
            _ if role.kind.remote.is_some() => Ok(Needs::Nothing),
            _ => tools.get(name).copied().ok_or(name),
        }
    };
    let mut needs = Vec::new();
    for name in policy.reachable_from(MAIN) {
        match (need(name), task) {
            (_, Task::Parse { .. })
            | (Err(_), Task::Command(_) | Task::Commands | Task::Image(_) | Task::Sandbox(_)) => {}
            (Ok(need), _) => needs.push((name, need)),
            (Err(_), Task::Agent(_) | Task::Mcp(_) | Task::Application) => {
                return Err(failure(
                    format_args!("use the tool {name:?}"),
                    "this program has no such tool, and its role has no command",
                ));
            }
        }
    }
    Ok(needs)
}

impl Plans {
    /// The plans, and the views that they refer to by position, after the `earlier` ones.
    pub fn make(
        planner: &mut Planner,
        policy: &Policy,
        roles: &[(String, Needs)],
        directory: &Path,
        earlier: usize,
    ) -> Result<(Self, Views), SetupError> {
        let (mut to_build, mut to_guard) = (Vec::new(), Vec::new());
        let mut plans = Self {
            views: earlier,
            ..Self::default()
        };
        for (name, needs) in roles {
            let (plan, machine) = cofferdam_plan::vm::plan(planner, policy, name, *needs)?;
            let program = planner.program_of(name);
            to_guard.push(guarded(plans.views, &plan.view, &plan.rules));
            to_build.push(plan.view);
            let planned = plans.next(
                WorkerEnv {
                    directory: directory.into(),
                    ..plan.worker_env
                },
                plan.profile,
            );
            let planned = Planned {
                machine: machine.map(Rc::new),
                ..planned
            };
            plans.roles.insert(
                name.into(),
                Rc::new(RolePlan {
                    planned,
                    rules: plan.rules,
                    labelled_trees: plan.labelled_trees,
                    program,
                }),
            );
        }
        let runs_only_programs = !roles.is_empty()
            && !policy.has_script_tools()
            && roles.iter().all(|(_, needs)| *needs != Needs::Nothing);
        to_build.extend(plans.add_own_workers(policy, runs_only_programs));
        Ok((plans, Views { to_build, to_guard }))
    }

    /// For the next view that the zygote will build.
    fn next(&mut self, worker_env: WorkerEnv, profile: Profile) -> Planned {
        self.views += 1;
        Planned {
            view: self.views - 1,
            worker_env,
            profile,
            machine: None,
        }
    }

    /// Plans those of Cofferdam's own workers that `policy` needs and these lack, and returns their views.
    pub fn add_own_workers(&mut self, policy: &Policy, runs_only_programs: bool) -> Vec<View> {
        let (identity, mut views) = (cofferdam_sys::privilege::identity(), Vec::new());
        let has_network = policy.roles.values().any(|role| role.has_network());
        let uses_ssh = policy
            .roles
            .values()
            .any(|role| !role.grants.ssh_access.is_empty());
        if self.empty.is_none() && (has_network || uses_ssh || !runs_only_programs) {
            views.push(View::default());
            self.empty = Some(self.next(
                WorkerEnv {
                    identity,
                    ..WorkerEnv::default()
                },
                Profile::Messages,
            ));
        }
        if self.dialer.is_none() && has_network {
            views.push(self.add_dialer());
        }
        views
    }

    /// Plans the dialer, in place of any earlier plan, and returns its view.
    pub fn add_dialer(&mut self) -> View {
        let (view, worker_env) = plan::dialer();
        let identity = cofferdam_sys::privilege::identity();
        let worker_env = WorkerEnv {
            identity,
            ..worker_env
        };
        self.dialer = Some(self.next(worker_env, Profile::Dialer));
        view
    }

    /// Plans the puller and the unpacker, and returns their views.
    pub fn add_image_workers(&mut self, task: &ImageTask) -> [View; 2] {
        let mut add = |trees: Vec<(&str, PathBuf, Access)>, profile| {
            let (mut view, mut worker_env) = (View::default(), WorkerEnv::default());
            for (path, source, access) in trees {
                let (path, source) = (OsPath::from(path), source.into());
                worker_env.rights.push((path.clone(), access));
                let content = Content::Host { source, access };
                view.entries.push(Entry { path, content });
            }
            worker_env.identity = cofferdam_sys::privilege::identity();
            (self.next(worker_env, profile), view)
        };
        let layout = (image::LAYOUT, task.work.join("layout"), Access::Write);
        let mut unpackers = vec![(image::WORK, task.work.clone(), Access::Write)];
        unpackers.extend(
            task.source
                .clone()
                .map(|source| (image::SOURCE, source, Access::Read)),
        );
        let (puller, unpacker) = (
            add(vec![layout], Profile::Files),
            add(unpackers, Profile::Trees),
        );
        (self.puller, self.unpacker) = (Some(puller.0), Some(unpacker.0));
        [puller.1, unpacker.1]
    }

    /// These roles, with the rest as in `later`.
    pub fn with_own_workers_of(&self, later: &Self) -> Self {
        Self {
            roles: self.roles.clone(),
            ..later.clone()
        }
    }

    /// What the broker needs to know of them. Without `follows_flow`, no place has a label.
    pub fn resolved_policy(&self, policy: Policy, follows_flow: bool) -> ResolvedPolicy {
        let (tools, labelled) = (
            self.roles.iter().filter(|(name, _)| *name != MAIN),
            self.roles.iter().filter(|_| follows_flow),
        );
        ResolvedPolicy {
            policy,
            files: tools
                .map(|(name, role)| (name.clone(), role.rules.clone()))
                .collect(),
            labelled_trees: labelled
                .map(|(name, role)| (name.clone(), role.labelled_trees.clone()))
                .collect(),
        }
    }
}

/// What the guard is told of the view with the position `number`.
pub fn guarded(number: usize, view: &View, rules: &FileRules) -> GuardedView {
    let markers = view
        .entries
        .iter()
        .filter(|entry| matches!(entry.content, Content::Link(_)) && entry.path.ends_with(".git"));
    GuardedView {
        number,
        rules: rules.clone(),
        masks: masks_in(view),
        marked_worktrees: markers.map(|entry| entry.path.clone()).collect(),
    }
}

/// The mounts of `view` that lie on the host's own files, and so go when the host replaces those.
fn masks_in(view: &View) -> Vec<Mask> {
    let is_writable = |entry: &&Entry| match &entry.content {
        Content::Host { source, access } => *access == Access::Write && *source == entry.path,
        _ => false,
    };
    let writable: Vec<_> = view
        .entries
        .iter()
        .filter(is_writable)
        .map(|entry| &entry.path)
        .collect();
    let mounts = view.entries.iter().filter_map(|entry| {
        let kind = match entry.content {
            Content::Masked | Content::StandIn { .. } | Content::Redirect(_) => MaskKind::Hide,
            Content::Layered(_) | Content::LinkToCopy(_) => MaskKind::ReadOnly,
            Content::Host {
                access: Access::Read,
                ..
            } if cofferdam_files::is_within(&entry.path, &writable) => MaskKind::ReadOnly,
            _ => return None,
        };
        Some(Mask {
            path: entry.path.clone(),
            kind,
        })
    });
    mounts
        .chain(view.pins.iter().map(|path| Mask {
            path: path.clone(),
            kind: MaskKind::Pin,
        }))
        .collect()
}
