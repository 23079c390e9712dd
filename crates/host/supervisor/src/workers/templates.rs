//! The Python processes that have done a tool's imports, and that its calls are forked from.
//!
//! A template sees its role's files, and has no network. It is never given a call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{Fd, Never, channel};
use cofferdam_policy::Limits;
use cofferdam_protocol::confinement::{Profile, WorkerEndpoints, WorkerEnv};
use cofferdam_protocol::inside::PRIVATE;
use cofferdam_protocol::job::{Job, ScriptTool, TemplateEnds};
use cofferdam_protocol::setup::{SetupError, Step};
use tokio::sync::Mutex;

use super::fork::{Forker, WorkerProcess, Zygote};
use crate::plans::Planned;

const STEP: &str = "start a template";

pub struct Template {
    zygote: Zygote,
    process: WorkerProcess,
    requests: OwnedFd,
    output: OwnedFd,
}

type Slot = Rc<Mutex<Option<Rc<Template>>>>;

/// By the position of their views.
#[derive(Default)]
pub struct Templates(RefCell<HashMap<usize, Slot>>);

impl Templates {
    /// Each ends with the last of its workers.
    pub fn clear(&self) {
        self.0.take();
    }

    /// A worker for one call of `tool`. `job` is given the worker's way to the template.
    pub async fn fork(
        &self,
        forker: &Forker,
        planned: Planned,
        tool: ScriptTool,
        limits: Limits,
        job: impl FnOnce(ScriptTool, TemplateEnds) -> Job,
    ) -> Result<(WorkerProcess, WorkerEndpoints), SetupError> {
        let slot = self.0.borrow_mut().entry(planned.view).or_default().clone();
        let mut slot = slot.lock().await;
        let template = match slot.take().filter(|last| !last.process.has_ended()) {
            Some(template) => template,
            None => Rc::new(Template::start(forker, &planned, tool.clone(), limits).await?),
        };
        *slot = Some(template.clone());
        drop(slot);
        let ends = TemplateEnds {
            requests: Fd(template.requests.try_clone().step(STEP)?),
            output: Fd(template.output.try_clone().step(STEP)?),
        };
        let (mut worker, endpoints) = forker
            .fork_in(Some(&template.zygote), planned, job(tool, ends), limits)
            .await?;
        worker.template = Some(template);
        Ok((worker, endpoints))
    }
}

impl Template {
    async fn start(
        forker: &Forker,
        planned: &Planned,
        tool: ScriptTool,
        limits: Limits,
    ) -> Result<Self, SetupError> {
        let zygote = forker.nest(planned.view).await?;
        let mut worker_env = WorkerEnv {
            network: None,
            takes_calls: false,
            has_ssh_agent: false,
            ..planned.worker_env.clone()
        };
        // These name files that only a worker with a gateway has, and each child is given them then.
        worker_env
            .environment
            .retain(|(_, value)| !value.as_encoded_bytes().starts_with(PRIVATE.as_bytes()));
        let planned = Planned {
            profile: Profile::Template,
            worker_env,
            ..planned.clone()
        };
        let (output, its_output) = io::pipe().step(STEP)?;
        let job = Job::Template {
            tool,
            output: Fd(its_output.into()),
        };
        // Its children stay in its cgroup for a moment, and a limit on processes is for each call.
        let limits = Limits {
            processes: None,
            ..limits
        };
        let (process, _) = forker.fork_in(Some(&zygote), planned, job, limits).await?;
        let (requests, its_requests) = channel::<Never, Never>().step(STEP)?;
        process.begin(Fd(its_requests.into()));
        Ok(Self {
            zygote,
            process,
            requests: requests.into(),
            output: output.into(),
        })
    }
}
