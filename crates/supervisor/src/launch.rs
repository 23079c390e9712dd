//! One worker, from the broker's request to the report of its end.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Channel, Fd, Never, channel};
use cofferdam_jail::limits::Limited;
use cofferdam_jail::{Setup, Step, failure};
use cofferdam_policy::{Limits, MAIN};
use cofferdam_protocol::broker::{Fate, Worker};
use cofferdam_protocol::command::{Ending, Invocation, Status};
use cofferdam_protocol::jail::{Confinement, Facilities, Profile};
use cofferdam_protocol::zygote::{Briefing, Function, Job, Life, Readiness, WorkerOrder, ZygoteOrder};
use cofferdam_sys::process::kill;

use crate::plans::{Planned, Role};
use crate::{Notice, Supervisor};
use cofferdam_stdio::streams::{self, Relays};

/// How many workers one run may have at once.
pub const MOST_WORKERS: usize = 1024;

pub fn refuse(line: &Channel<Fate, Never>) {
    _ = line.offer(&Fate::NotStarted(format!("the run has reached its limit of {MOST_WORKERS} workers")));
}

/// A confined worker. Dropping it kills it.
pub struct Running {
    pidfd: OwnedFd,
    life: AsyncChannel<Never, Life>,
    control: AsyncChannel<WorkerOrder, Readiness>,
    limited: Limited,
}

pub type Started = (Running, Facilities, Relays);

impl Running {
    /// Gives the worker its channel, which is the last that it hears from the supervisor.
    pub fn begin(&self, channel: Fd) {
        _ = self.control.offer(&WorkerOrder::Begin(channel));
    }

    async fn ended(&self) -> Status {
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

impl Supervisor {
    /// Runs `worker` until it ends, or the broker closes `line`.
    pub(crate) async fn launch(self: &Rc<Self>, worker: Worker, channel: Fd, line: Channel<Fate, Never>) {
        let Ok(line) = line.into_async() else { return };
        let starting = async {
            match worker {
                Worker::Tool { role } => self.start_tool(role).await,
                other => self.start_worker(other).await,
            }
        };
        let started = tokio::select! {
            started = starting => started,
            _ = line.receive() => return,
        };
        let (mut running, mut facilities, relays) = match started {
            Ok(started) => started,
            Err(error) => return drop(line.offer(&Fate::NotStarted(error.to_string()))),
        };
        running.begin(channel);
        running.limited.scratch = facilities.scratch.take();
        _ = line.offer(&Fate::Started(facilities));
        let status = tokio::select! {
            status = running.ended() => status,
            _ = line.receive() => {
                _ = kill(&running.pidfd);
                running.ended().await
            }
        };
        let limit = relays.finish().await.or_else(|| running.limited.reached());
        _ = line.offer(&Fate::Ended(Ending { status, limit }));
    }

    /// The broker chooses a kind and a role. Everything else comes from the supervisor's own plans.
    pub(crate) async fn start_worker(&self, worker: Worker) -> Setup<Started> {
        let (step, plans) = (format!("start a {}", worker.kind()), self.plans());
        let own = |planned: &Option<Planned>| {
            planned.clone().ok_or_else(|| failure(&step, "this run has no use for one"))
        };
        let log = self.surroundings.variable("RUST_LOG").unwrap_or_default().to_string_lossy();
        let function = |function| Job::Function { function, log: log.to_string() };
        let (planned, job, limits) = match worker {
            Worker::Main => return self.take_main().await,
            Worker::Command(invocation) => return self.start_command(invocation).await,
            Worker::Agent if self.serves_mcp => {
                let [input, output] = streams::for_client().step("serve MCP")?;
                (
                    self.role(MAIN)?.planned.clone(),
                    function(Function::Mcp { input, output }),
                    self.limits(MAIN),
                )
            }
            Worker::Agent => (self.role(MAIN)?.planned.clone(), function(Function::Agent), self.limits(MAIN)),
            Worker::SubAgent(name) => (
                Planned { profile: Profile::Files, ..own(&plans.empty)? },
                function(Function::SubAgent(name)),
                self.limits(MAIN),
            ),
            Worker::Tool { role: name } => {
                let (role, limits) = (self.role(&name)?, self.limits(&name));
                let server = self.policy.roles[&name]
                    .server
                    .as_ref()
                    .map(|words| role.command(words, &step))
                    .transpose()?;
                (
                    role.planned.clone(),
                    function(server.map_or(Function::Tool(name), Function::Server)),
                    limits,
                )
            }
            Worker::Parser { format } => {
                let (running, facilities) = self.start_parser(own(&plans.empty)?, &format).await?;
                return Ok((running, facilities, Relays::default()));
            }
            Worker::Model => (own(&plans.empty)?, Job::Model, Limits::default()),
            Worker::Reader => (own(&plans.empty)?, Job::Reader, Limits::default()),
            Worker::Inspector => (own(&plans.empty)?, Job::Inspector, Limits::default()),
            Worker::Viewer => (own(&plans.empty)?, Job::Viewer, Limits::default()),
            Worker::Gateway => (own(&plans.empty)?, Job::Gateway, Limits::default()),
            Worker::Courier => (own(&plans.empty)?, Job::Courier, Limits::default()),
            Worker::Dialer => (own(&plans.dialer)?, Job::Dialer(self.routes.clone()), Limits::default()),
        };
        let (running, facilities) = self.fork(planned, job, limits).await?;
        Ok((running, facilities, Relays::default()))
    }

    async fn take_main(&self) -> Setup<Started> {
        const STEP: &str = "start the command";
        self.main
            .take()
            .ok_or_else(|| failure(STEP, "it may run only once"))?
            .await
            .map_err(|error| failure(STEP, error))?
    }

    /// Readies a worker for the user's command, which still waits for the broker's word to run it.
    pub(crate) async fn start_main(&self, command: Vec<OsString>) -> Setup<Started> {
        let limits = self.limits(MAIN);
        let (streams, pending) = streams::for_main(self.terminal.is_some(), limits.output, &self.tail)
            .step("connect the command's streams")?;
        let job = Job::Program { command, streams };
        let (running, mut facilities) = self.fork(self.role(MAIN)?.planned.clone(), job, limits).await?;
        let terminal = self.terminal.as_ref().zip(facilities.terminal.take());
        let terminal = terminal
            .map(|(terminal, master)| terminal.attach(master.0))
            .transpose()
            .step("attach the terminal")?;
        let relays = pending.start(terminal, &running.pidfd).step("relay the command's output")?;
        Ok((running, facilities, relays))
    }

    async fn start_command(&self, invocation: Invocation) -> Setup<Started> {
        let Invocation { role: name, arguments, directory, streams } = invocation;
        let (step, role) = (format!("run {name}"), self.role(&name)?);
        let granted = &self.policy.roles[&name];
        let Some(words) = granted.accepts(&arguments).and(granted.command.as_ref()) else {
            return Err(failure(step, "the policy does not allow these arguments"));
        };
        let command = [role.command(words, &step)?, arguments].concat();

        let limits = self.limits(&name);
        let (streams, pending) = streams::for_command(streams, limits.output).step(&step)?;
        let mut planned = role.planned.clone();
        planned.setting.directory = directory;
        let (running, facilities) = self.fork(planned, Job::Program { command, streams }, limits).await?;
        let relays = pending.start(None, &running.pidfd).step(step)?;
        Ok((running, facilities, relays))
    }

    fn role(&self, name: &str) -> Setup<Rc<Role>> {
        self.plans().roles.get(name).cloned().ok_or_else(|| {
            failure(format_args!("use the role {name:?}"), "it has no command or tool in this run")
        })
    }

    pub(crate) fn limits(&self, role: &str) -> Limits {
        self.policy.roles.get(role).map(|role| role.limits).unwrap_or_default()
    }

    /// Has the zygote fork a worker, briefs it, and waits until it is confined.
    pub(crate) async fn fork(
        &self,
        planned: Planned,
        job: Job,
        limits: Limits,
    ) -> Setup<(Running, Facilities)> {
        const STEP: &str = "start a worker";
        let Planned { view, setting, profile, machine } = planned;
        let ((briefing, control), (life, reports)) = (channel().step(STEP)?, channel().step(STEP)?);
        self.zygote.send(ZygoteOrder::Fork { view, control, life: reports }).await.step(STEP)?;

        let has_terminal =
            matches!(&job, Job::Program { streams, .. } if streams.iter().any(Option::is_none));
        let takeover = self.drill.as_ref().and_then(|drill| drill(job.kind()));
        let (job, limits) = match machine {
            Some(machine) => machine.enclose(job, &setting.directory, limits),
            None => (job, limits),
        };
        let (limited, ceilings, cgroups) = self.limiter.limit(limits, profile)?;
        let confinement = Confinement { profile, setting, ceilings, cgroups, has_terminal };
        let (briefing, life) = (briefing.into_async().step(STEP)?, life.into_async().step(STEP)?);
        let sent =
            briefing.send(WorkerOrder::Confine(Box::new(Briefing { job, confinement, takeover }))).await;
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
                    self.notify(Notice::Warning(cofferdam_vm::emulation_notice(why)));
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
