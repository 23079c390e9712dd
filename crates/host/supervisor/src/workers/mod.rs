//! One worker, from the broker's request to the report of its end.

mod fork;
mod fork_servers;
mod parsers;
mod spares;

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_policy::{Language, Limits, MAIN, OsPath, Script};
use cofferdam_protocol::broker::{Worker, WorkerStatus};
use cofferdam_protocol::command::{Ending, FAILED, Invocation, Status};
use cofferdam_protocol::confinement::{Layers, Profile, WorkerEndpoints};
use cofferdam_protocol::job::{Function, Job, Routes, ScriptTool};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, describe, failure};
use cofferdam_protocol::widen::Namespaces;
use cofferdam_stdio::streams::{self, Relays, Tail};
use cofferdam_stdio::termination;
use cofferdam_sys::process::kill;
use nix::libc::SIGPIPE;
use tokio::task::{JoinHandle, spawn_local};

pub use self::fork::Forker;
use self::fork::WorkerProcess;
use self::fork_servers::ForkServers;
pub use self::parsers::Parsers;
use self::spares::Spares;
use crate::context::Context;
use crate::images;
use crate::planning::Planning;
use crate::plans::{Planned, RolePlan};
use crate::workspace::beside;

/// How many workers one run may have at once.
pub const MAX_WORKERS: usize = 1024;

pub fn refuse(reply_to: &Channel<WorkerStatus, Never>) {
    _ = reply_to.offer(&WorkerStatus::NotStarted(failure(
        "start a worker",
        format_args!("the run has reached its limit of {MAX_WORKERS} workers"),
    )));
}

pub type Started = (WorkerProcess, WorkerEndpoints, Relays);

type Starting = JoinHandle<Result<Started, SetupError>>;

pub struct Workers {
    context: Rc<Context>,
    planning: Rc<Planning>,
    pub forker: Forker,
    parsers: Parsers,
    pub routes: RefCell<Routes>,
    spares: Spares,
    fork_servers: ForkServers,
    /// The worker for the user's command, which only the supervisor can name.
    main: Cell<Option<Starting>>,
    /// The puller's and the unpacker's, which each start only once.
    own_jobs: RefCell<Vec<Job>>,
    /// The pidfd of the user's command, once it has started.
    pub main_process: OnceCell<OwnedFd>,
    /// Its namespaces, while it runs and can be widened.
    main_namespaces: RefCell<Option<Namespaces>>,
    /// The last of what that command wrote to standard error.
    pub stderr: Tail,
}

impl Workers {
    pub fn new(
        context: Rc<Context>,
        planning: Rc<Planning>,
        forker: Forker,
        parsers: Parsers,
        routes: Routes,
        own_jobs: Vec<Job>,
    ) -> Self {
        Self {
            context,
            planning,
            forker,
            parsers,
            routes: RefCell::new(routes),
            main_namespaces: RefCell::default(),
            spares: Spares::default(),
            fork_servers: ForkServers::default(),
            main: Cell::default(),
            own_jobs: RefCell::new(own_jobs),
            main_process: OnceCell::new(),
            stderr: Tail::default(),
        }
    }

    /// Starts on the worker for the user's command, ahead of the broker's request for it.
    pub fn prepare_main(self: &Rc<Self>, command: Vec<OsString>, is_traced: bool) {
        let this = self.clone();
        self.main.set(Some(spawn_local(async move {
            this.start_main(command, is_traced).await
        })));
    }

    /// The same, for a sandbox's daemon.
    pub fn prepare_daemon(self: &Rc<Self>, job: Job) {
        let this = self.clone();
        self.main.set(Some(spawn_local(async move {
            let limits = this.context.limits(MAIN);
            let (running, endpoints) = this.forker.fork(this.main_plan()?, job, limits).await?;
            Ok((running, endpoints, Relays::default()))
        })));
    }

    /// The same, for the commands of an SDK's sandbox.
    pub fn prepare_commands(self: &Rc<Self>) -> Result<(), SetupError> {
        let [input, output] = streams::for_client().step("serve the SDK")?;
        self.prepare_daemon(Job::Commands { input, output });
        Ok(())
    }

    fn main_plan(&self) -> Result<Planned, SetupError> {
        let mut planned = self.role(MAIN)?.planned.clone();
        planned.worker_env.can_be_widened =
            self.context.users_project.is_some() && planned.machine.is_none();
        Ok(planned)
    }

    /// Copies of the descriptors for the namespaces of the user's command.
    pub fn main_namespaces(&self) -> Result<Namespaces, SetupError> {
        const STEP: &str = "reach the command";
        let held = self.main_namespaces.borrow();
        let held = held
            .as_ref()
            .ok_or_else(|| failure(STEP, "it is not running, or is in a virtual machine"))?;
        let copy = |descriptor: &Fd| descriptor.0.try_clone().map(Fd).step(STEP);
        let [gateway, resolver] = [&held.gateway, &held.resolver]
            .map(|descriptor| descriptor.as_ref().map(copy).transpose());
        Ok(Namespaces {
            mount: copy(&held.mount)?,
            network: copy(&held.network)?,
            gateway: gateway?,
            resolver: resolver?,
        })
    }

    pub fn note_gateways_namespace(&self, namespace: Fd) {
        if let Some(held) = &mut *self.main_namespaces.borrow_mut() {
            held.gateway = Some(namespace);
        }
    }

    /// Ends the spares, since their grants are no longer the right ones.
    pub fn clear_spares(&self) {
        self.spares.clear();
        self.fork_servers.clear();
    }

    async fn start_tool(self: &Rc<Self>, role: String) -> Result<Started, SetupError> {
        let start_spare = || {
            let (this, role) = (self.clone(), role.clone());
            spawn_local(async move { this.start_worker(Worker::Tool { role }).await })
        };
        // The broker keeps a script's spares, since its code can load only once it has a gateway.
        let is_called_afresh = self
            .context
            .policy
            .roles
            .get(&role)
            .is_some_and(|role| !role.lasts_for_run() && role.kind.script.is_none());
        match is_called_afresh
            .then(|| self.spares.take(&role, start_spare))
            .flatten()
        {
            Some(spare) => spare
                .await
                .map_err(|error| failure("start a tool", error))?,
            None => self.start_worker(Worker::Tool { role }).await,
        }
    }

    /// Runs `worker` until it ends, or the broker closes `reply_to`.
    pub async fn launch(
        self: &Rc<Self>,
        worker: Worker,
        channel: Fd,
        reply_to: Channel<WorkerStatus, Never>,
    ) {
        let Ok(reply_to) = reply_to.into_async() else {
            return;
        };
        let role = match &worker {
            Worker::Main => Some(MAIN.to_owned()),
            Worker::Command(Invocation { role, .. }) | Worker::Tool { role } => Some(role.clone()),
            _ => None,
        };
        let is_main = matches!(worker, Worker::Main);
        let starting = async {
            match worker {
                Worker::Tool { role } => self.start_tool(role).await,
                other => self.start_worker(other).await,
            }
        };
        let started = tokio::select! {
            started = starting => started,
            _ = reply_to.receive() => return,
        };
        let (mut running, mut endpoints, mut relays) = match started {
            Ok(started) => started,
            Err(error) => return drop(reply_to.offer(&WorkerStatus::NotStarted(error))),
        };
        if let Err(error) = running
            .limited
            .watch(&running.pidfd, endpoints.scratch.take())
        {
            return drop(reply_to.offer(&WorkerStatus::NotStarted(error)));
        }
        running.begin(channel);
        let namespaces = endpoints.namespaces.take();
        if is_main {
            self.main_namespaces.replace(namespaces);
            // Without it, a sandbox's use of the machine only goes unmeasured.
            _ = running
                .pidfd
                .try_clone()
                .map(|pidfd| self.main_process.set(pidfd));
        }
        _ = reply_to.offer(&WorkerStatus::Started(endpoints));
        let mut status = tokio::select! {
            status = running.ended() => status,
            _ = reply_to.receive() => {
                _ = kill(&running.pidfd);
                running.ended().await
            }
        };
        // They would keep its overlays mounted.
        self.main_namespaces.borrow_mut().take_if(|_| is_main);
        let is_urgent = || reply_to.is_closed() || termination::is_requested();
        if let Err(error) = relays.finish(is_urgent).await {
            status = self.report_lost_output(role.as_deref(), &error, status);
        }
        let plan = role
            .and_then(|role| self.role(&role).ok())
            .filter(|plan| plan.planned.machine.is_none() && !plan.planned.worker_env.is_tenant);
        let limit = relays.reached().or_else(|| running.limited.reached());
        if let Some((plan, scratch)) = plan.zip(running.limited.scratch())
            && let Some(warning) =
                beside::rescue(scratch, &plan.planned.worker_env, &self.context.host_env)
        {
            self.context.reporter.warn(warning);
        }
        _ = reply_to.offer(&WorkerStatus::Ended(Ending { status, limit }));
    }

    /// The worker's writes went to a pipe and succeeded, so it cannot be left to fail by itself.
    fn report_lost_output(&self, role: Option<&str>, error: &io::Error, status: Status) -> Status {
        self.context.reporter.warn(Warning::OutputLost {
            role: role.unwrap_or_default().into(),
            why: match error.kind() {
                io::ErrorKind::TimedOut => "nothing was reading it".into(),
                _ => describe(error),
            },
        });
        // The second comes of the relay having closed that pipe.
        let is_misleading = [0, Status::Signal(SIGPIPE as u8).code()].contains(&status.code());
        if is_misleading {
            Status::Code(FAILED)
        } else {
            status
        }
    }

    /// The broker chooses a kind and a role. Everything else comes from the supervisor's own plans.
    async fn start_worker(&self, worker: Worker) -> Result<Started, SetupError> {
        let (step, plans) = (format!("start a {}", worker.kind()), self.planning.plans());
        let own = |planned: &Option<Planned>| {
            planned
                .clone()
                .ok_or_else(|| failure(&step, "this run has no use for one"))
        };
        let function = |function| self.function_job(function);
        let own_job = |kind: &str| {
            let mut jobs = self.own_jobs.borrow_mut();
            let job = jobs.extract_if(.., |job| job.kind() == kind).next();
            job.ok_or_else(|| failure(&step, "it may run only once"))
        };
        let (planned, job, limits) = match worker {
            Worker::Main => return self.take_main().await,
            Worker::Command(invocation) => return self.start_command(invocation).await,
            Worker::Agent if self.context.serves_mcp => {
                let [input, output] = streams::for_client().step("serve MCP")?;
                (
                    self.role(MAIN)?.planned.clone(),
                    function(Function::Mcp { input, output }),
                    self.context.limits(MAIN),
                )
            }
            Worker::Agent => (
                self.role(MAIN)?.planned.clone(),
                function(Function::Agent),
                self.context.limits(MAIN),
            ),
            Worker::SubAgent(name) => (
                Planned {
                    profile: Profile::Files,
                    ..own(&plans.empty)?
                },
                function(Function::SubAgent(name)),
                self.context.limits(MAIN),
            ),
            Worker::Client => {
                let [input, output] = streams::for_client().step("serve the SDK")?;
                let planned = Planned {
                    profile: Profile::Files,
                    ..own(&plans.empty)?
                };
                let job = function(Function::Client { input, output });
                (planned, job, Limits::default())
            }
            Worker::Tool { role: name } => {
                let (role, limits) = (self.role(&name)?, self.context.limits(&name));
                let kind = &self.context.policy.roles[&name].kind;
                if let Some(script) = &kind.script {
                    return self.start_script(&name, &role, script).await;
                }
                let tool = match (&kind.server, &kind.remote) {
                    (Some(words), _) => Function::Server(role.command(words, &step)?),
                    (None, Some(remote)) => Function::Remote(remote.value.clone()),
                    (None, None) => Function::Tool(name),
                };
                (role.planned.clone(), function(tool), limits)
            }
            Worker::Parser { format } => {
                let (running, endpoints) = self
                    .parsers
                    .start(&self.forker, own(&plans.empty)?, &format)
                    .await?;
                return Ok((running, endpoints, Relays::default()));
            }
            Worker::Model => (own(&plans.empty)?, Job::Model, Limits::default()),
            Worker::Reader => (own(&plans.empty)?, Job::Reader, Limits::default()),
            Worker::Inspector => (own(&plans.empty)?, Job::Inspector, Limits::default()),
            Worker::Viewer => (own(&plans.empty)?, Job::Viewer, Limits::default()),
            Worker::Gateway => (own(&plans.empty)?, Job::Gateway, Limits::default()),
            Worker::Courier => (own(&plans.empty)?, Job::Courier, Limits::default()),
            Worker::SshFilter => (own(&plans.empty)?, Job::SshFilter, Limits::default()),
            Worker::Puller => (own(&plans.puller)?, own_job("puller")?, images::LIMITS),
            Worker::Unpacker => (own(&plans.unpacker)?, own_job("unpacker")?, images::LIMITS),
            Worker::Dialer => (
                own(&plans.dialer)?,
                Job::Dialer(self.routes.borrow().clone()),
                Limits::default(),
            ),
        };
        let (running, endpoints) = self.forker.fork(planned, job, limits).await?;
        Ok((running, endpoints, Relays::default()))
    }

    fn function_job(&self, function: Function) -> Job {
        let log = self.context.host_env.variable("RUST_LOG");
        let is_programs = matches!(
            function,
            Function::Agent | Function::SubAgent(_) | Function::Tool(_) | Function::Mcp { .. }
        );
        Job::Function {
            function,
            log: log.unwrap_or_default().to_string_lossy().into(),
            is_in_main: is_programs && self.context.has_functions_in_main,
        }
    }

    async fn start_script(
        &self,
        name: &str,
        role: &RolePlan,
        script: &Script,
    ) -> Result<Started, SetupError> {
        let anchor = |path: &OsPath| OsPath::from(self.context.host_env.anchor(path));
        let interpreter =
            role.command(std::slice::from_ref(&script.interpreter), "start a tool")?;
        let tool = ScriptTool {
            name: name.into(),
            script: Script {
                interpreter: interpreter[0].to_string_lossy().into(),
                file: anchor(&script.file),
                search_path: script.search_path.iter().map(anchor).collect(),
                code: script.code.iter().map(anchor).collect(),
                ..script.clone()
            },
        };
        let (planned, limits) = (role.planned.clone(), self.context.limits(name));
        let job = |tool, ends| self.function_job(Function::Script(tool, ends));
        let (running, endpoints) = if self.can_fork(name, &planned, script) {
            let job = |tool, ends| job(tool, Some(ends));
            self.fork_servers
                .fork(&self.forker, planned, tool, limits, job)
                .await?
        } else {
            self.forker.fork(planned, job(tool, None), limits).await?
        };
        Ok((running, endpoints, Relays::default()))
    }

    /// Whether a fork server's child would be confined exactly as an interpreter of the worker's own is.
    fn can_fork(&self, name: &str, planned: &Planned, script: &Script) -> bool {
        let limits = self.context.limits(name);
        // Sampling finds only a worker's descendants.
        let is_sampled = (limits.memory.is_some() || limits.processes.is_some())
            && self.forker.limiter.is_silent(limits);
        script.language == Language::Python
            && planned.profile == Profile::Programs
            && self.context.layers == Layers::ALL
            && !is_sampled
            && !self.context.policy.roles[name].lasts_for_run()
    }

    async fn take_main(&self) -> Result<Started, SetupError> {
        const STEP: &str = "start the command";
        self.main
            .take()
            .ok_or_else(|| failure(STEP, "it may run only once"))?
            .await
            .map_err(|error| failure(STEP, error))?
    }

    /// Readies a worker for the user's command, which still waits for the broker's word to run it.
    async fn start_main(
        &self,
        command: Vec<OsString>,
        is_traced: bool,
    ) -> Result<Started, SetupError> {
        let limits = self.context.limits(MAIN);
        let (streams, pending) =
            streams::for_main(self.context.terminal.is_some(), limits.output, &self.stderr)
                .step("connect the command's streams")?;
        let job = Job::Program {
            pipes: streams::pipes_named_in(&command),
            command,
            streams,
            is_traced,
        };
        let (running, mut endpoints) = self.forker.fork(self.main_plan()?, job, limits).await?;
        let terminal = self
            .context
            .terminal
            .as_ref()
            .zip(endpoints.terminal.take());
        let terminal = terminal
            .map(|(terminal, master)| terminal.attach(master.0))
            .transpose()
            .step("attach the terminal")?;
        let relays = pending
            .start(terminal, &running.pidfd)
            .step("relay the command's output")?;
        Ok((running, endpoints, relays))
    }

    async fn start_command(&self, invocation: Invocation) -> Result<Started, SetupError> {
        let Invocation {
            role: name,
            arguments,
            directory,
            streams,
        } = invocation;
        let (step, role) = (format!("run {name}"), self.role(&name)?);
        let granted = &self.context.policy.roles[&name];
        let Some(words) = granted
            .accepts(&arguments)
            .and(granted.kind.command.as_ref())
        else {
            return Err(failure(step, "the policy does not allow these arguments"));
        };
        let command = [role.command(words, &step)?, arguments].concat();

        let limits = self.context.limits(&name);
        let (streams, pending) = streams::for_command(streams, limits.output).step(&step)?;
        let mut planned = role.planned.clone();
        planned.worker_env.directory = directory;
        let (running, endpoints) = self
            .forker
            .fork(
                planned,
                Job::Program {
                    command,
                    streams,
                    pipes: Vec::new(),
                    is_traced: false,
                },
                limits,
            )
            .await?;
        let relays = pending.start(None, &running.pidfd).step(step)?;
        Ok((running, endpoints, relays))
    }

    fn role(&self, name: &str) -> Result<Rc<RolePlan>, SetupError> {
        self.planning
            .plans()
            .roles
            .get(name)
            .cloned()
            .ok_or_else(|| {
                failure(
                    format_args!("use the role {name:?}"),
                    "it has no command or tool in this run",
                )
            })
    }
}
