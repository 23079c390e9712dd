//! The plans that are in force. They are made at the start, and again when the user grants more.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_plan::{OwnFiles, Planner, Retained};
use cofferdam_policy::Policy;
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::SetupError;

use crate::context::Context;
use crate::plans::{Plans, Views};

pub struct Planning {
    context: Rc<Context>,
    roles: Vec<(String, Needs)>,
    own: OwnFiles,
    temp_dir: PathBuf,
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
    ) -> Self {
        let roles = roles
            .iter()
            .map(|(name, needs)| (name.to_string(), *needs))
            .collect();
        Self {
            context,
            roles,
            own,
            temp_dir,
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

    /// Plans every role under `policy`, and shows what the user should know about that.
    pub fn plan<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> Result<(Planner<'a>, Plans, Views), SetupError> {
        let Context {
            host_env,
            layers,
            reporter,
            ..
        } = &*self.context;
        let mut planner = Planner::new(
            host_env,
            policy,
            &self.role_names(),
            &self.own,
            *layers,
            self.temp_dir.clone(),
        )?;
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
        self.retained.borrow_mut().push(planner.finish());
        self.current.replace(Rc::new(plans));
    }

    /// What the workers have left that the host might run.
    pub fn finish(&self, is_staged: bool) -> Vec<Warning> {
        // Under a stage, the host's files cannot have changed from inside.
        let retained = self.retained.borrow();
        let all = retained
            .iter()
            .filter(|_| !is_staged)
            .flat_map(|each| each.post_run_check.warnings());
        let mut seen = BTreeSet::new();
        all.filter(|warning| seen.insert(warning.to_string()))
            .collect()
    }
}
