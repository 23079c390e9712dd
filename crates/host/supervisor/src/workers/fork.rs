//! Having the zygote fork one worker, and holding on to it.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_confine::limits::{Limited, Limiter};
use cofferdam_ipc::{AsyncChannel, Fd, Never, channel};
use cofferdam_policy::Limits;
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::jail::{Confinement, Facilities};
use cofferdam_protocol::job::Job;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{Setup, Step, failure};
use cofferdam_protocol::zygote::{Briefing, Built, Life, Readiness, WorkerOrder, ZygoteOrder};
use cofferdam_sys::process::kill;

use crate::plans::Planned;
use crate::report::Reporter;
use crate::run::Substitutions;

/// A confined worker. Dropping it kills it.
pub struct Running {
    pub pidfd: OwnedFd,
    life: AsyncChannel<Never, Life>,
    control: AsyncChannel<WorkerOrder, Readiness>,
    pub limited: Limited,
}

impl Running {
    /// Gives the worker its channel, which is the last that it hears from the supervisor.
    pub fn begin(&self, channel: Fd) {
        _ = self.control.offer(&WorkerOrder::Begin(channel));
    }

    pub async fn ended(&self) -> Status {
        match self.life.receive().await {
            Ok(Life::Ended(status)) => status,
            _ => Status::Signal(nix::libc::SIGKILL as u8),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = kill(&self.pidfd);
    }
}

pub struct Forker {
    pub zygote: AsyncChannel<ZygoteOrder, Built>,
    pub limiter: Limiter,
    substitutions: Option<Substitutions>,
    pub reporter: Rc<Reporter>,
    has_emulated: Cell<bool>,
}

impl Forker {
    pub fn new(
        zygote: AsyncChannel<ZygoteOrder, Built>,
        limiter: Limiter,
        substitutions: Option<Substitutions>,
        reporter: Rc<Reporter>,
    ) -> Self {
        Self { zygote, limiter, substitutions, reporter, has_emulated: Cell::new(false) }
    }

    /// Has the zygote fork a worker, briefs it, and waits until it is confined.
    pub async fn fork(&self, planned: Planned, job: Job, limits: Limits) -> Setup<(Running, Facilities)> {
        const STEP: &str = "start a worker";
        let Planned { view, setting, profile, machine } = planned;
        let ((briefing, control), (life, reports)) = (channel().step(STEP)?, channel().step(STEP)?);
        self.zygote.send(ZygoteOrder::Fork { view, control, life: reports }).await.step(STEP)?;

        let has_terminal =
            matches!(&job, Job::Program { streams, .. } if streams.iter().any(Option::is_none));
        let substitute = self.substitutions.as_ref().and_then(|choose| choose(job.kind()));
        let (job, limits) = match machine {
            Some(machine) => machine.enclose(job, &setting.directory, limits),
            None => (job, limits),
        };
        let (limited, ceilings, cgroups) = self.limiter.limit(limits, profile)?;
        let confinement = Confinement { profile, setting, ceilings, cgroups, has_terminal };
        let (briefing, life) = (briefing.into_async().step(STEP)?, life.into_async().step(STEP)?);
        let sent =
            briefing.send(WorkerOrder::Confine(Box::new(Briefing { job, confinement, substitute }))).await;
        let running = match life.receive().await.step(STEP)? {
            Life::Forked { pidfd } => Running { pidfd: pidfd.0, life, control: briefing, limited },
            Life::Failed(error) => return Err(error),
            Life::Ended(_) => return Err(failure(STEP, "it ended before it was forked")),
        };
        sent.step(STEP)?;
        match running.control.receive().await {
            Ok(readiness) => {
                let facilities = readiness?;
                if let Some(why) = facilities.emulation.as_ref().filter(|_| !self.has_emulated.replace(true))
                {
                    self.reporter.warn(Warning::Emulated { why: why.clone() });
                }
                Ok((running, facilities))
            }
            // The worker is still there, as when its descriptors found no room here.
            Err(error) if !matches!(error, cofferdam_ipc::Error::Closed) => Err(error).step(STEP),
            Err(_) => {
                let ending = Ending { status: running.ended().await, limit: running.limited.reached() };
                Err(failure(STEP, format_args!("it {ending}")))
            }
        }
    }
}
