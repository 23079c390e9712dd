//! The plans that are in force. They are made at the start, and again when the user grants more.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use cofferdam_plan::{Found, OwnFiles, Planner, Retained};
use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::notice::{LeftOut, Note, Warning};
use cofferdam_protocol::setup::SetupError;
use cofferdam_stage::Stage;
use cofferdam_state::provenance::Provenance;

use crate::context::Context;
use crate::plans::{Plans, Views};
use crate::report::Notice;
use crate::workspace::half_switch::EarlierIndex;
use crate::workspace::leftovers::Leftovers;
use crate::workspace::{Workspace, beside};

pub struct Planning {
    context: Rc<Context>,
    roles: Vec<(String, Needs)>,
    own: OwnFiles,
    temp_dir: PathBuf,
    pub workspace: Workspace,
    began: SystemTime,
    index: RefCell<Option<EarlierIndex>>,
    /// The context's, with what the user has allowed since.
    policy: RefCell<Rc<Policy>>,
    current: RefCell<Rc<Plans>>,
    /// From each time that the roles were planned.
    retained: RefCell<Vec<Retained>>,
}

impl Planning {
    pub fn new(
        context: Rc<Context>,
        roles: &[(&str, Needs)],
        own: OwnFiles,
        temp_dir: PathBuf,
        workspace: Workspace,
    ) -> Self {
        let roles = roles
            .iter()
            .map(|(name, needs)| (name.to_string(), *needs))
            .collect();
        Self {
            policy: RefCell::new(Rc::new(context.policy.clone())),
            context,
            roles,
            own,
            temp_dir,
            workspace,
            began: SystemTime::now(),
            index: RefCell::default(),
            current: RefCell::default(),
            retained: RefCell::default(),
        }
    }

    pub fn role_names(&self) -> Vec<&str> {
        self.roles.iter().map(|(name, _)| name.as_str()).collect()
    }

    pub fn plans(&self) -> Rc<Plans> {
        self.current.borrow().clone()
    }

    pub fn policy(&self) -> Rc<Policy> {
        self.policy.borrow().clone()
    }

    pub fn set_policy(&self, policy: Policy) {
        self.policy.replace(Rc::new(policy));
    }

    /// For every role of the run.
    pub fn planner<'a>(&'a self, policy: &'a Policy) -> Result<Planner<'a>, SetupError> {
        self.planner_for(policy, &self.role_names(), Vec::new())
    }

    /// For some of them, whose views are to leave out what they have `elsewhere`.
    pub fn planner_for<'a>(
        &'a self,
        policy: &'a Policy,
        roles: &[&'a str],
        elsewhere: Vec<PathBuf>,
    ) -> Result<Planner<'a>, SetupError> {
        let own = OwnFiles {
            elsewhere,
            ..self.own.clone()
        };
        let planner = Planner::new(
            &self.context.host_env,
            policy,
            roles,
            &own,
            self.context.layers,
            self.temp_dir.clone(),
        )?;
        Ok(planner.with_workspace(&self.workspace))
    }

    /// Plans every role under `policy`, and shows what the user should know about that.
    pub fn plan<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> Result<(Planner<'a>, Plans, Views), SetupError> {
        let Context {
            host_env, reporter, ..
        } = &*self.context;
        let mut planner = self.planner(policy)?.with_root(self.context.root.as_ref());
        let (plans, views) = Plans::make(
            &mut planner,
            policy,
            &self.roles,
            &host_env.directory,
            self.plans().views,
        )?;
        let remarks = planner.take_remarks();
        remarks
            .warnings
            .into_iter()
            .for_each(|warning| reporter.warn(warning));
        remarks
            .notes
            .into_iter()
            .for_each(|note| reporter.note(note));
        Ok((planner, plans, views))
    }

    /// Has the workers that start from now on follow `plans`.
    pub fn adopt(&self, planner: Planner, plans: Plans) {
        self.retain(planner.finish());
        self.replace(plans);
    }

    pub fn retain(&self, retained: Retained) {
        if let (None, Some((top, git))) = (self.retained.borrow().first(), &retained.repository) {
            self.index.replace(EarlierIndex::hold(top, git));
        }
        self.retained.borrow_mut().push(retained);
    }

    pub fn replace(&self, plans: Plans) {
        self.current.replace(Rc::new(plans));
    }

    /// What the user's settings for other tools lack inside.
    pub fn left_out(&self) -> Vec<LeftOut> {
        self.retained
            .borrow()
            .first()
            .map(|retained| retained.left_out.clone())
            .unwrap_or_default()
    }

    /// Whether git seems to have run in the repository around the working directory.
    pub fn has_index_changed(&self) -> bool {
        self.index
            .borrow()
            .as_ref()
            .is_some_and(EarlierIndex::is_replaced)
    }

    /// What to say when git has complained of the file `name`, if the policy is the cause.
    pub fn git_stopped_at(&self, name: &Path) -> Option<Note> {
        self.index.borrow().as_ref()?.stopped_at(
            name,
            &self.plans().roles.get(MAIN)?.rules,
            &self.workspace,
        )
    }

    /// Looks for what the workers have left that the host might run.
    pub fn find_leftovers(&self) -> Vec<Result<Found, SetupError>> {
        self.retained
            .borrow()
            .iter()
            .map(|each| each.post_run_check.find())
            .collect()
    }

    /// Deals with what [`Self::find_leftovers`] has `found`, and returns what to tell the user.
    pub fn judge_leftovers(
        &self,
        found: Vec<Result<Found, SetupError>>,
        made_by_host: &BTreeSet<PathBuf>,
    ) -> Vec<Notice> {
        let (mut notices, provenance) =
            (Vec::new(), Provenance::within(&self.context.host_env.state));
        for (retained, found) in self.retained.borrow().iter().zip(found) {
            match found {
                Ok(found) => {
                    let leftovers = Leftovers {
                        check: &retained.post_run_check,
                        found,
                        made_by_host,
                        workspace: &self.workspace,
                    };
                    notices.extend(leftovers.judge());
                    // Without the records, later runs take these files for the user's, and only protect more.
                    _ = leftovers.remember(&provenance);
                }
                Err(error) => notices.push(Notice::Warning(Warning::NotChecked(error))),
            }
        }
        let mut seen = BTreeSet::new();
        notices.retain(|notice| seen.insert(format!("{notice:?}")));
        notices
    }

    /// How what the user's command did differs from what it would have done outside.
    pub fn differences(&self, stage: Option<&Stage>) -> Vec<Warning> {
        let (
            plans,
            Context {
                host_env, layers, ..
            },
        ) = (self.plans(), &*self.context);
        let Some(main) = plans.roles.get(MAIN) else {
            return Vec::new();
        };
        let half_switched = self
            .index
            .take()
            .and_then(|index| index.check(&main.rules, &self.workspace, stage, *layers));
        let kept_home = self
            .retained
            .borrow()
            .first()
            .and_then(|retained| retained.kept_home.clone());
        let beside = kept_home.and_then(|kept| {
            beside::in_kept_home(&kept, &main.planned.worker_env, host_env, self.began)
        });
        half_switched.into_iter().chain(beside).collect()
    }
}
