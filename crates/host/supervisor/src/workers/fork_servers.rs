//! The Python processes that have done a tool's imports, and that its calls are forked from.
//!
//! A fork server sees its role's files, and has no network. It is never given a call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{Fd, Never, channel};
use cofferdam_policy::Limits;
use cofferdam_protocol::confinement::{Profile, WorkerEndpoints, WorkerEnv};
use cofferdam_protocol::inside::PRIVATE;
use cofferdam_protocol::job::{ForkServerEnds, Job, ScriptTool};
use cofferdam_protocol::setup::{SetupError, Step};
use tokio::sync::Mutex;

use super::fork::{Forker, WorkerProcess, Zygote};
use crate::plans::Planned;

const STEP: &str = "start a fork server";

pub struct ForkServer {
    zygote: Zygote,
    process: WorkerProcess,
    requests: OwnedFd,
    output: OwnedFd,
}

type Slot = Rc<Mutex<Option<Rc<ForkServer>>>>;

/// By the position of their views.
#[derive(Default)]
pub struct ForkServers(RefCell<HashMap<usize, Slot>>);

impl ForkServers {
    /// Each ends with the last of its workers.
    pub fn clear(&self) {
        self.0.take();
    }

    /// A worker for one call of `tool`. `job` is given the worker's way to the fork server.
    pub async fn fork(
        &self,
        forker: &Forker,
        planned: Planned,
        tool: ScriptTool,
        limits: Limits,
        job: impl FnOnce(ScriptTool, ForkServerEnds) -> Job,
    ) -> Result<(WorkerProcess, WorkerEndpoints), SetupError> {
        let slot = self.0.borrow_mut().entry(planned.view).or_default().clone();
        let mut slot = slot.lock().await;
        let fork_server = match slot.take().filter(|last| !last.process.has_ended()) {
            Some(fork_server) => fork_server,
            None => Rc::new(ForkServer::start(forker, &planned, tool.clone(), limits).await?),
        };
        *slot = Some(fork_server.clone());
        drop(slot);
        let ends = ForkServerEnds {
            requests: Fd(fork_server.requests.try_clone().step(STEP)?),
            output: Fd(fork_server.output.try_clone().step(STEP)?),
        };
        let (mut worker, endpoints) = forker
            .fork_in(Some(&fork_server.zygote), planned, job(tool, ends), limits)
            .await?;
        worker.fork_server = Some(fork_server);
        Ok((worker, endpoints))
    }
}

impl ForkServer {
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
            profile: Profile::ForkServer,
            worker_env,
            ..planned.clone()
        };
        let (output, its_output) = io::pipe().step(STEP)?;
        let job = Job::ForkServer {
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
