//! The supervisor while the run goes on: what it waits for, and how it ends the run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel};
use cofferdam_policy::GrantRequest;
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest, Outcome};
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control, Ending, Status};
use cofferdam_protocol::confinement::View;
use cofferdam_protocol::guard::{GuardCommand, GuardReport, GuardedView};
use cofferdam_protocol::notice::Note;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::zygote::ZygoteCommand;
use cofferdam_stage::Stage;
use cofferdam_stdio::caller::Caller;
use cofferdam_stdio::terminal::Terminal;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;

use crate::context::Context;
use crate::conversation::{FollowUps, Openings};
use crate::hints::Hints;
use crate::learn::Missed;
use crate::planning::Planning;
use crate::record::Recorder;
use crate::reviews::Reviews;
use crate::secrets::Secrets;
use crate::served::Served;
use crate::workers::Workers;

const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How often notices that wait for the screen are tried again.
const SHOW_INTERVAL: Duration = Duration::from_millis(250);

/// How often git's configs and the roles' copies of them are compared.
const SYNC_INTERVAL: Duration = Duration::from_millis(250);

/// If the run is killed, what changed after the last of these may be the user's later work.
const ALIVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Supervisor {
    pub context: Rc<Context>,
    pub planning: Rc<Planning>,
    pub workers: Rc<Workers>,
    pub reviews: Reviews,
    pub secrets: Secrets,
    pub stage: Option<Stage>,
    pub recorder: Rc<Recorder>,
    pub openings: Openings,
    pub follow_ups: Option<FollowUps>,
    pub cancel: Option<Arc<Notify>>,
    /// Under `--learn`.
    pub missed: Option<Missed>,
    /// Those that the broker last asked for.
    pub extra_grants: RefCell<Vec<GrantRequest>>,
    /// Held while the plans are being changed.
    pub replanning: Mutex<()>,
    pub guard: Option<AsyncChannel<GuardCommand, GuardReport>>,
    /// Why the guard stopped the run.
    pub stopped: RefCell<Option<String>>,
    /// The protected files that the guard saw the host make.
    pub made_by_host: RefCell<BTreeSet<PathBuf>>,
}

/// The command after `run`, and the channel on which its signals go to the broker.
pub struct UserCommand {
    pub words: Vec<OsString>,
    pub broker: Channel<CallerRequest, CallerReply>,
}

/// What the supervisor keeps of the run's task.
pub enum Main {
    Command(UserCommand),
    /// With the channel on which the supervisor is the daemon's caller.
    Sandbox(Box<Served>, Channel<CallerRequest, CallerReply>),
    /// The same, for an SDK's sandbox.
    Commands(Channel<CallerRequest, CallerReply>),
    Other,
}

impl Supervisor {
    pub async fn oversee(
        self: &Rc<Self>,
        broker: Channel<BrokerCommand, BrokerRequest>,
        main: Main,
        control: Option<std::os::unix::net::UnixListener>,
    ) -> Result<Outcome, SetupError> {
        // The broker ends an SDK's sandbox when this closes.
        let mut _commands_caller = None;
        let (caller, words, served) = match main {
            Main::Command(command) => (Some(command.broker), Some(command.words), None),
            Main::Sandbox(served, caller) => {
                (None, None, Some(self.begin_sandbox(*served, caller)?))
            }
            Main::Commands(caller) => {
                self.workers.prepare_commands()?;
                let go = CallerRequest::Control(Control::Go { foreground: false });
                caller.send(&go).step("reach the broker")?;
                _commands_caller = Some(caller);
                (None, None, None)
            }
            Main::Other => (None, None, None),
        };
        // Before any thread starts, so that each inherits the signals that are blocked.
        let caller = caller.map(Caller::new).transpose().step("catch signals")?;
        let broker = broker.into_async().step("reach the broker")?;
        words.iter().for_each(|words| {
            self.workers
                .prepare_main(words.clone(), self.missed.is_some())
        });
        let (zygote, terminal) = (
            &self.workers.forker.zygote,
            self.context.terminal.as_deref(),
        );
        zygote.receive().await.step("hear from the zygote")??;

        let mut tasks = JoinSet::new();
        let attending = async {
            if let Some(caller) = &caller {
                caller.attend(terminal).await;
            }
            std::future::pending().await
        };
        let zygote_failed = async {
            loop {
                match zygote.receive().await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error.to_string(),
                    Err(_) => return "the zygote has died, and every worker with it".into(),
                }
            }
        };
        let hearing_guard = async {
            while let Some(guard) = &self.guard
                && let Ok(report) = guard.receive().await
            {
                self.hear_guard(report);
            }
            std::future::pending().await
        };
        let showing = async {
            while terminal.is_some() {
                tokio::time::sleep(SHOW_INTERVAL).await;
                self.context.reporter.show_waiting();
            }
            std::future::pending().await
        };
        let workspace = &self.planning.workspace;
        let syncing = async {
            while workspace.has_copies() {
                tokio::time::sleep(SYNC_INTERVAL).await;
                workspace.sync(self.stage.as_ref());
            }
            std::future::pending().await
        };
        let control = control
            .map(UnixListener::from_std)
            .transpose()
            .step("listen for `cofferdam allow`")?;
        let taking_clients = async {
            if let Some(listener) = &control {
                self.take_clients(listener, &broker).await;
            }
            std::future::pending().await
        };
        let still_running = async {
            while self.recorder.has_checkpoint() {
                tokio::time::sleep(ALIVE_INTERVAL).await;
                self.recorder.note_still_running();
            }
            std::future::pending().await
        };
        let dismissed = async {
            match &served {
                Some(served) => self.obey_server(served, &broker).await,
                None => std::future::pending().await,
            }
        };
        let cancelled = async {
            match &self.cancel {
                Some(cancel) => cancel.notified().await,
                None => std::future::pending().await,
            }
        };
        let outcome = {
            let mut serving = std::pin::pin!(self.serve(&broker, &mut tasks));
            tokio::select! {
                outcome = &mut serving => outcome,
                why = zygote_failed => {
                    // Only for the audit log, which stays unfinished if the broker does not answer.
                    _ = broker.offer(&BrokerCommand::Stop);
                    _ = tokio::time::timeout(STOP_TIMEOUT, serving).await;
                    Outcome::Failed(why)
                }
                () = dismissed => {
                    _ = broker.offer(&BrokerCommand::Stop);
                    _ = tokio::time::timeout(STOP_TIMEOUT, serving).await;
                    Outcome::Ended(Ending { status: Status::Signal(nix::libc::SIGKILL as u8), limit: None })
                }
                () = cancelled => {
                    _ = broker.offer(&BrokerCommand::Stop);
                    _ = tokio::time::timeout(STOP_TIMEOUT, serving).await;
                    Outcome::Failed("the application has cancelled it".into())
                }
                never = attending => never,
                never = hearing_guard => never,
                never = showing => never,
                never = syncing => never,
                never = taking_clients => never,
                never = still_running => never,
                never = self.follow_resolver_files(&broker) => match never {},
            }
        };
        self.context.reporter.log.leave_broker();
        // With the broker gone, each task kills its worker and passes on the last of its output.
        drop((broker, control));
        self.workers.clear_spares();
        // Passing on the output can take long, and a kill meanwhile should lose no setting.
        workspace.sync(self.stage.as_ref());
        workspace.read_copies();
        zygote.close();
        while tasks.join_next().await.is_some() {}
        if let Some(terminal) = terminal {
            if !matches!(
                outcome,
                Outcome::Ended(Ending {
                    status: Status::Code(0),
                    ..
                })
            ) {
                terminal.reset_modes();
            }
            terminal.release();
        }
        self.context.reporter.show_waiting();
        if terminal.is_some_and(Terminal::has_dropped_clipboard_write) {
            self.context.reporter.note(Note::ClipboardDropped);
        }
        if let (Outcome::Ended(ending @ Ending { limit: None, .. }), Some(words)) =
            (&outcome, words)
        {
            let stderr = self.workers.stderr.to_vec();
            let hints = self.hints().find(&words, stderr, ending.code());
            hints
                .into_iter()
                .for_each(|hint| self.context.reporter.note(hint));
        }
        Ok(outcome)
    }

    pub fn hints(&self) -> Hints<'_> {
        Hints {
            context: &self.context,
            planning: &self.planning,
            limiter: &self.workers.forker.limiter,
        }
    }

    pub fn hear_guard(&self, report: GuardReport) {
        match report {
            GuardReport::Ready => {}
            GuardReport::Note(note) => self.context.reporter.note(note),
            GuardReport::Warning(warning) => self.context.reporter.warn(warning),
            GuardReport::MadeByHost(path) => {
                _ = self.made_by_host.borrow_mut().insert(path.to_path_buf())
            }
            GuardReport::Stopped(why) => drop(self.stopped.replace(Some(why))),
        }
    }

    /// Has the zygote build further views. Its answer arrives in `oversee`, and a failure there stops the run.
    pub async fn build(
        &self,
        views: Vec<View>,
        to_guard: Vec<GuardedView>,
    ) -> Result<(), SetupError> {
        let build = ZygoteCommand::Build {
            staged: Vec::new(),
            views,
        };
        self.workers
            .forker
            .zygote
            .send(build)
            .await
            .step("reach the zygote")?;
        if let Some(guard) = self.guard.as_ref().filter(|_| !to_guard.is_empty()) {
            let command = GuardCommand {
                views: to_guard,
                is_staged: self.stage.is_some(),
                state: (&self.context.host_env.state).into(),
            };
            guard.send(command).await.step("reach the guard")?;
        }
        Ok(())
    }
}
