//! Having the zygote fork one worker, and holding on to it.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_confine::limits::{Limited, Limiter};
use cofferdam_ipc::{AsyncChannel, Fd, Never, channel};
use cofferdam_policy::Limits;
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::confinement::{Confinement, WorkerEndpoints};
use cofferdam_protocol::job::Job;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::zygote::{
    Built, ChildEvent, Readiness, WorkerCommand, WorkerSpec, ZygoteCommand,
};
use cofferdam_sys::process::kill;

use super::fork_servers::ForkServer;
use crate::plans::Planned;
use crate::report::Reporter;
use crate::run::Substitutions;

/// A confined worker. Dropping it kills it.
pub struct WorkerProcess {
    pub pidfd: OwnedFd,
    child_events: AsyncChannel<Never, ChildEvent>,
    control: AsyncChannel<WorkerCommand, Readiness>,
    pub limited: Limited,
    /// Kept, since it would end with its nested zygote.
    pub fork_server: Option<Rc<ForkServer>>,
}

impl WorkerProcess {
    /// Gives the worker its channel, which is the last that it hears from the supervisor.
    pub fn begin(&self, channel: Fd) {
        _ = self.control.offer(&WorkerCommand::Begin(channel));
    }

    pub fn has_ended(&self) -> bool {
        self.child_events.receive_now().is_some()
    }

    pub async fn ended(&self) -> Status {
        match self.child_events.receive().await {
            Ok(ChildEvent::Ended(status)) => status,
            _ => Status::Signal(nix::libc::SIGKILL as u8),
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        _ = kill(&self.pidfd);
    }
}

pub type Zygote = AsyncChannel<ZygoteCommand, Built>;

pub struct Forker {
    pub zygote: Zygote,
    pub limiter: Limiter,
    substitutions: Option<Substitutions>,
    pub reporter: Rc<Reporter>,
    has_emulated: Cell<bool>,
}

impl Forker {
    pub fn new(
        zygote: Zygote,
        limiter: Limiter,
        substitutions: Option<Substitutions>,
        reporter: Rc<Reporter>,
    ) -> Self {
        Self {
            zygote,
            limiter,
            substitutions,
            reporter,
            has_emulated: Cell::new(false),
        }
    }

    /// Has the zygote fork a worker, briefs it, and waits until it is confined.
    pub async fn fork(
        &self,
        planned: Planned,
        job: Job,
        limits: Limits,
    ) -> Result<(WorkerProcess, WorkerEndpoints), SetupError> {
        self.fork_in(None, planned, job, limits).await
    }

    /// Has the zygote fork one that is nested, and has only `view`. It ends when the result is dropped.
    pub async fn nest(&self, view: usize) -> Result<Zygote, SetupError> {
        const STEP: &str = "start a nested zygote";
        let ((control, its_control), (_, child_events), (nested, its_end)) = (
            channel().step(STEP)?,
            channel().step(STEP)?,
            channel().step(STEP)?,
        );
        let fork = ZygoteCommand::Fork {
            view,
            control: its_control,
            child_events,
        };
        self.zygote.send(fork).await.step(STEP)?;
        control.offer(&WorkerCommand::Nest(its_end)).step(STEP)?;
        let nested: Zygote = nested.into_async().step(STEP)?;
        nested.receive().await.step(STEP)??;
        Ok(nested)
    }

    /// As [`Self::fork`], by the `nested` zygote if one is given.
    pub async fn fork_in(
        &self,
        nested: Option<&Zygote>,
        planned: Planned,
        job: Job,
        limits: Limits,
    ) -> Result<(WorkerProcess, WorkerEndpoints), SetupError> {
        const STEP: &str = "start a worker";
        let Planned {
            view,
            worker_env,
            profile,
            machine,
        } = planned;
        let ((control, workers_end), (child_events, reports)) =
            (channel().step(STEP)?, channel().step(STEP)?);
        let fork = match job {
            Job::ForkServer { .. } => ZygoteCommand::ForkServer {
                control: workers_end,
                child_events: reports,
            },
            _ => ZygoteCommand::Fork {
                view: nested.map_or(view, |_| 0),
                control: workers_end,
                child_events: reports,
            },
        };
        nested.unwrap_or(&self.zygote).send(fork).await.step(STEP)?;

        let has_terminal =
            matches!(&job, Job::Program { streams, .. } if streams.iter().any(Option::is_none));
        let substitute = self
            .substitutions
            .as_ref()
            .and_then(|choose| choose(job.kind()));
        let (job, limits) = match machine {
            Some(machine) => machine.enclose(job, &worker_env.directory, limits),
            None => (job, limits),
        };
        let (mut limited, ceilings, cgroups) = self.limiter.limit(limits, profile)?;
        if worker_env.is_tenant {
            limited.spare_first_process();
        }
        let confinement = Confinement {
            profile,
            worker_env,
            ceilings,
            cgroups,
            has_terminal,
            is_nested: nested.is_some(),
        };
        let (control, child_events) = (
            control.into_async().step(STEP)?,
            child_events.into_async().step(STEP)?,
        );
        let sent = control
            .send(WorkerCommand::Confine(Box::new(WorkerSpec {
                job,
                confinement,
                substitute,
            })))
            .await;
        let running = match child_events.receive().await.step(STEP)? {
            ChildEvent::Forked { pidfd } => WorkerProcess {
                pidfd: pidfd.0,
                child_events,
                control,
                limited,
                fork_server: None,
            },
            ChildEvent::Failed(error) => return Err(error),
            ChildEvent::Ended(_) => return Err(failure(STEP, "it ended before it was forked")),
        };
        sent.step(STEP)?;
        match running.control.receive().await {
            Ok(readiness) => {
                let endpoints = readiness?;
                if let Some(why) = endpoints
                    .emulation
                    .as_ref()
                    .filter(|_| !self.has_emulated.replace(true))
                {
                    self.reporter.warn(Warning::Emulated { why: why.clone() });
                }
                Ok((running, endpoints))
            }
            // The worker is still there, as when its descriptors found no room here.
            Err(error) if !matches!(error, cofferdam_ipc::Error::Closed) => Err(error).step(STEP),
            Err(_) => {
                let ending = Ending {
                    status: running.ended().await,
                    limit: running.limited.reached(),
                };
                Err(failure(STEP, format_args!("it {ending}")))
            }
        }
    }
}
