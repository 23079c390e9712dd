//! The processes of one sandbox: its supervisor, and the daemon that this starts.

use std::path::{Path, PathBuf};
use std::process::Child;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_files::private_directory;
use cofferdam_ipc::{AsyncChannel, Fd, Message, Never, channel};
use cofferdam_protocol::cluster::RANDOM_ID_LETTERS;
use cofferdam_protocol::daemon::{DaemonCommand, Outcome, ProgramLimits, StartCommand};
use cofferdam_protocol::sandbox::{SandboxCommand, SandboxReport, SandboxSpec};
use cofferdam_protocol::service::{Fault, ServiceError};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::worker::Answer;
use cofferdam_state::runs::now;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::Interest;
use tokio::sync::SetOnce;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::Server;
use crate::base::Base;
use crate::store::{PAUSED, SANDBOXES, random_id};

/// For a virtual machine to boot, or a template's start command to be ready.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The daemon is as untrusted as the sandbox's programs, so nothing waits for it any longer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// A sandbox can cause warnings at will. The rest are in its audit log.
const MAX_LOGGED: usize = 50;

/// A child that is a supervisor. It ends once this is dropped.
pub struct Supervisor {
    pub channel: Rc<AsyncChannel<SandboxCommand, SandboxReport>>,
    /// Why, once it and all that it started have gone.
    pub ended: Rc<SetOnce<String>>,
    process: Pid,
}

impl Supervisor {
    /// For one that is pulling, and does not listen meanwhile.
    pub fn kill(&self) {
        // Until it has ended, it has not been collected, so the id is still its own.
        if !self.ended.initialized() {
            _ = nix::sys::signal::kill(self.process, Signal::SIGKILL);
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.channel.close();
    }
}

pub struct Running {
    pub id: String,
    pub audit: PathBuf,
    pub supervisor: Supervisor,
    daemon: AsyncChannel<DaemonCommand, Never>,
}

/// What to start.
pub struct Launch<'a> {
    pub base: &'a Base,
    /// The id and the audit log of a sandbox that has run before.
    pub earlier: Option<(&'a str, &'a Path)>,
    pub memory: Option<u64>,
}

/// Waits for `child` to end, and collects it.
pub async fn collect(mut child: Child) {
    let pidfd = cofferdam_sys::process::pidfd(Pid::from_raw(child.id() as i32));
    if let Ok(watched) =
        pidfd.and_then(|pidfd| cofferdam_sys::descriptor::watch(pidfd, Interest::READABLE))
    {
        // After an error, the next line waits instead.
        _ = watched.readable().await;
    }
    while let Ok(None) = child.try_wait() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Server {
    /// `hear` gets each of its reports but the last.
    pub fn start_supervisor(
        &'static self,
        mut hear: impl FnMut(SandboxReport) + 'static,
    ) -> Result<Supervisor, SetupError> {
        const STEP: &str = "start a sandbox's supervisor";
        let variables = Vec::from_iter(
            self.host_env
                .variables
                .iter()
                .filter_map(|(name, value)| Some((name.to_str()?, &**value))),
        );
        let (child, channel) = ProcessKind::Sandbox.start_with(&variables).step(STEP)?;
        let supervisor = Supervisor {
            channel: Rc::new(channel.into_async().step(STEP)?),
            ended: Rc::default(),
            process: Pid::from_raw(child.id() as i32),
        };
        let (channel, ended) = (supervisor.channel.clone(), supervisor.ended.clone());
        self.supervisors.update(|count| count + 1);
        spawn_local(async move {
            let why = loop {
                match channel.receive().await {
                    Ok(SandboxReport::Ended(why)) => break why,
                    Ok(report) => hear(report),
                    Err(_) => break "its supervisor has ended".into(),
                }
            };
            channel.close();
            collect(child).await;
            self.supervisors.update(|count| count - 1);
            // Nothing else sets it.
            _ = ended.set(why);
        });
        Ok(supervisor)
    }

    pub fn directory_of(&self, id: &str) -> PathBuf {
        self.store.top.join(SANDBOXES).join(id)
    }

    /// Returns once it is ready for a command.
    pub async fn launch(
        &'static self,
        Launch {
            base,
            earlier,
            memory,
        }: Launch<'_>,
    ) -> Result<Running, SetupError> {
        const STEP: &str = "start the sandbox";
        let role = &base.record.role;
        let gone = || {
            failure(
                STEP,
                format_args!("the server's policy no longer has the role {role:?}"),
            )
        };
        let mut policy = self.roles.get(role).ok_or_else(gone)?.clone();
        let limits = &mut policy.main().limits;
        // The server itself keeps the time, since a client can change that.
        (limits.memory, limits.time) = (memory.min(limits.memory).or(limits.memory), None);
        let limits = ProgramLimits {
            file: self.limits.disk,
            output: limits.output.unwrap_or(u64::MAX),
        };

        let id = earlier.map_or_else(
            || self.store.node.clone() + &random_id::<RANDOM_ID_LETTERS>(),
            |(id, _)| id.into(),
        );
        let audit = match earlier {
            Some((_, audit)) => audit.into(),
            None => private_directory(&self.host_env.state.join("audit"))
                .step(STEP)?
                .join(format!("{}000-{id}.jsonl", now())),
        };
        let (daemon, for_daemon) = channel().step(STEP)?;
        let spec = SandboxSpec {
            id: id.clone(),
            policy,
            policy_files: self.policy_files.iter().map(Into::into).collect(),
            root: base.root(&self.directory_of(&id)),
            record: self.store.record_path(PAUSED, &id).into(),
            audit: (&audit).into(),
            daemon: for_daemon,
            open_files: self.open_files,
            lock: Fd(self.store.lock.try_clone().step(STEP)?.into()),
        };
        let (name, mut logged) = (id.clone(), 0);
        let supervisor = self.start_supervisor(move |report| {
            if let SandboxReport::Said(text) = report
                && logged < MAX_LOGGED
            {
                logged += 1;
                self.log
                    .warn("notice", json!({ "sandbox": name, "text": text }));
            }
        })?;
        supervisor
            .channel
            .send(SandboxCommand::Start(Box::new(spec)))
            .await
            .step(STEP)?;
        let running = Running {
            id,
            audit,
            supervisor,
            daemon: daemon.into_async().step(STEP)?,
        };

        let starting = ask(
            &running.daemon,
            |reply_to| DaemonCommand::Start { limits, reply_to },
            START_TIMEOUT,
        );
        let why = tokio::select! {
            started = starting => match started {
                Ok(Outcome(Ok(()))) => return Ok(running),
                Ok(Outcome(Err(why))) => why,
                Err(Unanswered::Late) => format!("it was not ready within {} seconds", START_TIMEOUT.as_secs()),
                Err(Unanswered::Gone) => timeout(ANSWER_TIMEOUT, running.supervisor.ended.wait()).await.map_or("its daemon has gone".into(), String::clone),
            },
            why = running.supervisor.ended.wait() => why.clone(),
            () = self.until_draining() => "the server is stopping".into(),
        };
        running.stop().await;
        Err(failure(STEP, why))
    }

    /// Returns once the command is ready.
    pub async fn run_start_command(
        &self,
        running: &Running,
        start: StartCommand,
    ) -> Result<(), ServiceError> {
        let starting = ask(
            &running.daemon,
            |reply_to| DaemonCommand::RunStart(start, reply_to),
            START_TIMEOUT,
        );
        tokio::select! {
            started = starting => match started {
                Err(Unanswered::Late) => Err(Fault::Invalid.because(format!("the start command was not ready within {} seconds", START_TIMEOUT.as_secs()))),
                started => started?.0.map_err(|why| Fault::Invalid.because(why)),
            },
            () = self.until_draining() => Err(Fault::Draining.because("the server is stopping")),
        }
    }

    pub async fn until_draining(&self) {
        while !self.is_draining.get() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

enum Unanswered {
    Late,
    Gone,
}

impl From<Unanswered> for ServiceError {
    fn from(unanswered: Unanswered) -> Self {
        match unanswered {
            Unanswered::Late => Fault::Failed.because("the sandbox does not answer"),
            Unanswered::Gone => {
                Fault::NotRunning.because("the sandbox was not found, since it has just ended")
            }
        }
    }
}

async fn ask<Out: Message, In: Message, T: Message>(
    peer: &AsyncChannel<Out, In>,
    command: impl FnOnce(Answer<T>) -> Out,
    time_limit: Duration,
) -> Result<T, Unanswered> {
    timeout(time_limit, cofferdam_ipc::ask(peer, command))
        .await
        .map_err(|_| Unanswered::Late)?
        .map_err(|_| Unanswered::Gone)
}

impl Running {
    pub async fn tell_daemon(&self, command: DaemonCommand) -> Result<(), ServiceError> {
        let sent = timeout(ANSWER_TIMEOUT, self.daemon.send(command)).await;
        Ok(sent
            .map_err(|_| Unanswered::Late)?
            .map_err(|_| Unanswered::Gone)?)
    }

    /// Without waiting, and with no word of whether it was heard.
    pub fn offer_daemon(&self, command: &DaemonCommand) {
        _ = self.daemon.offer(command);
    }

    pub async fn ask_supervisor<T: Message>(
        &self,
        command: impl FnOnce(Answer<T>) -> SandboxCommand,
    ) -> Result<T, ServiceError> {
        Ok(ask(&self.supervisor.channel, command, ANSWER_TIMEOUT).await?)
    }

    /// Stops its programs, or lets them go on. With `cuts`, its connections end too.
    pub async fn freeze(&self, is_frozen: bool, cuts: bool) -> Result<(), ServiceError> {
        let command = |reply_to| DaemonCommand::Freeze {
            is_frozen,
            cuts,
            reply_to,
        };
        let Outcome(done) = ask(&self.daemon, command, ANSWER_TIMEOUT).await?;
        done.map_err(|why| Fault::Failed.because(why))
    }

    /// Returns once none of its processes is left.
    pub async fn stop(&self) {
        self.supervisor.channel.close();
        self.supervisor.ended.wait().await;
    }
}
