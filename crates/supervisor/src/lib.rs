//! The supervisor: the one process that keeps the user's authority.
//!
//! It plans each role's confinement, starts the broker and the zygote, and then does what the
//! broker asks, if its own copy of the policy agrees. It parses nothing that a worker wrote.
//!
//! Not public API: depend on `cofferdam`.

mod components;
mod guard;
mod hints;
mod launch;
pub mod load;
mod log;
mod outside;
mod plans;
mod reviews;
mod secrets;
mod spares;
mod staging;
mod start;
mod wishes;
pub mod zygote;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, Channel};
use cofferdam_jail::limits::Limiter;
use cofferdam_jail::plan::{Needs, Surroundings};
use cofferdam_jail::{Setup, Step};
use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::broker::{BrokerOrder, BrokerRequest, Form, Outcome, Pinned, Vetted};
use cofferdam_protocol::command::Ending;
use cofferdam_protocol::document::{BuiltIn, Hints};
use cofferdam_protocol::drill::Takeover;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::guard::{GuardOrder, GuardReport};
use cofferdam_protocol::jail::Layers;
use cofferdam_protocol::zygote::{Built, Routes, ZygoteOrder};
use cofferdam_stage::Stage;
use tokio::task::{JoinHandle, JoinSet, spawn_local};

use crate::plans::Plans;
pub use crate::reviews::Reviewer;
use crate::secrets::Secrets;
pub use crate::secrets::is_present as is_secret_present;
use crate::start::Caller;
pub use crate::start::supervise;
use cofferdam_stdio::streams::Tail;
use cofferdam_stdio::terminal::Terminal;

const STOP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

/// One run, as the user asked for it.
#[expect(missing_docs)]
pub struct Run {
    pub task: Task,
    pub policy: Policy,
    /// The files that the policy was read from.
    pub policy_files: Vec<PathBuf>,
    /// What came of reading it.
    pub warnings: Vec<String>,
    /// Where to write the audit log, if not in the state directory.
    pub audit: Option<PathBuf>,
    pub layers: Layers,
    /// The tools that this program has functions for.
    pub tools: BTreeMap<String, Needs>,
    pub parsers: &'static [BuiltIn],
    /// Writes are to land in a stage.
    pub is_staged: bool,
    pub reviewer: Option<Reviewer>,
    pub drill: Option<Drill>,
}

/// Given the kind of a process that is about to start, says whether the drill takes it over.
pub type Drill = Box<dyn Fn(&str) -> Option<Takeover>>;

/// What the run is for.
#[expect(missing_docs)]
pub enum Task {
    Command(Vec<OsString>),
    Agent(String),
    /// Serve an MCP client on the standard streams, for a user who has asked for this.
    Mcp(String),
    Parse {
        content: Blob,
        hints: Hints,
        form: Form,
    },
}

/// Something for the user to see. Any of its text may come from a worker.
#[derive(Clone, Debug)]
pub enum Notice {
    /// What was just audited.
    Event(Event),
    /// The agent's own words, which may stop in the middle of a line.
    Progress(String),
    /// Something that the user may need to act on.
    Warning(String),
    /// Something that the user may like to know.
    Note(String),
    /// A role, and a line that its worker logged.
    Log(String, String),
}

struct Supervisor {
    policy: Policy,
    surroundings: Surroundings,
    layers: Layers,
    /// The worker for the user's command, which only the supervisor can name.
    main: Cell<Option<JoinHandle<Setup<launch::Started>>>>,
    parsers: components::Components,
    plans: RefCell<Rc<Plans>>,
    planning: wishes::Planning,
    reviews: reviews::Reviews,
    stage: Option<Stage>,
    spares: spares::Spares,
    /// An MCP client has the standard streams, and perhaps the terminal too.
    serves_mcp: bool,
    has_emulated: Cell<bool>,
    limiter: Limiter,
    routes: Routes,
    drill: Option<Drill>,
    secrets: Secrets,
    zygote: AsyncChannel<ZygoteOrder, Built>,
    terminal: Option<Terminal>,
    /// The last of what the user's command complained of.
    tail: Tail,
    show: Rc<dyn Fn(Notice)>,
    log: Rc<log::Log>,
    /// Without namespaces there are no covers, and so no guard.
    guard: Option<AsyncChannel<GuardOrder, GuardReport>>,
    /// Why the guard stopped the run.
    stopped: RefCell<Option<String>>,
}

impl Supervisor {
    fn plans(&self) -> Rc<Plans> {
        self.plans.borrow().clone()
    }

    async fn oversee(
        self: &Rc<Self>,
        broker: Channel<BrokerOrder, BrokerRequest>,
        command: Option<(Caller, Vec<OsString>)>,
    ) -> Setup<Outcome> {
        let (caller, command) = command.unzip();
        // Before any thread starts, so that each inherits the signals that are blocked.
        let caller = caller.map(cofferdam_stdio::caller::Caller::new).transpose().step("catch signals")?;
        let broker = broker.into_async().step("reach the broker")?;
        let this = self.clone();
        self.main.set(command.map(|command| spawn_local(async move { this.start_main(command).await })));
        self.zygote.receive().await.step("hear from the zygote")??;

        let mut errands = JoinSet::new();
        let attending = async {
            if let Some(caller) = &caller {
                caller.attend(self.terminal.as_ref()).await;
            }
            std::future::pending().await
        };
        let zygote_failed = async {
            loop {
                match self.zygote.receive().await {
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
        let outcome = {
            let mut serving = std::pin::pin!(self.serve(&broker, &mut errands));
            tokio::select! {
             outcome = &mut serving => outcome,
             why = zygote_failed => {
              // Only for the sake of the audit log, which stays unfinished if the broker does not answer.
              _ = broker.offer(&BrokerOrder::Stop);
              _ = tokio::time::timeout(STOP_TIMEOUT, serving).await;
              Outcome::Failed(why)
             }
             never = attending => never,
             never = hearing_guard => never,
            }
        };
        self.log.leave_broker();
        // With the broker gone, each errand kills its worker and passes on the last of its output.
        drop(broker);
        self.spares.clear();
        self.zygote.close();
        while errands.join_next().await.is_some() {}
        self.terminal.iter().for_each(Terminal::release);
        if self.terminal.as_ref().is_some_and(Terminal::has_dropped_clipboard_write) {
            let note =
                "the command tried to set your clipboard\n  to allow it: set clipboard = true in roles.main";
            (self.show)(Notice::Note(note.into()));
        }
        if let Outcome::Ended(ending @ Ending { limit: None, .. }) = outcome {
            self.hints(MAIN, ending.code() != 0).into_iter().for_each(|hint| (self.show)(Notice::Note(hint)));
        }
        Ok(outcome)
    }

    fn hear_guard(&self, report: GuardReport) {
        match report {
            GuardReport::Note(text) => self.notify(Notice::Note(text)),
            GuardReport::Warning(text) => self.notify(Notice::Warning(text)),
            GuardReport::Stopped(why) => drop(self.stopped.replace(Some(why))),
        }
    }

    /// All that the broker may ask.
    async fn serve(
        self: &Rc<Self>,
        broker: &AsyncChannel<BrokerOrder, BrokerRequest>,
        errands: &mut JoinSet<()>,
    ) -> Outcome {
        loop {
            while errands.try_join_next().is_some() {}
            let this = self.clone();
            match broker.receive().await {
                Ok(BrokerRequest::Launch { line, .. }) if errands.len() >= launch::MOST_WORKERS => {
                    launch::refuse(&line)
                }
                Ok(BrokerRequest::Launch { worker, channel, line }) => {
                    errands.spawn_local(async move { this.launch(worker, channel, line).await });
                }
                Ok(BrokerRequest::Secret { name, stale, line }) => {
                    spawn_local(async move {
                        let warn = |text| this.notify(Notice::Warning(text));
                        line.offer(&this.secrets.value(&name, stale, warn).await)
                    });
                }
                Ok(BrokerRequest::Review { submission, line }) => {
                    errands.spawn_local(async move { this.review(submission, line).await });
                }
                Ok(BrokerRequest::Mark(mark)) => {
                    if let Err(error) = self.mark(&mark) {
                        return Outcome::Failed(error.to_string());
                    }
                }
                Ok(BrokerRequest::Vet { wish, line }) => _ = line.offer(&Vetted(self.vet(wish))),
                Ok(BrokerRequest::Widen { wishes, line }) => {
                    _ = line.offer(&self.widen(wishes).await.map_err(|error| error.to_string()))
                }
                Ok(BrokerRequest::Pin { tool, digest, replace, line }) => {
                    _ = line.offer(&Pinned(self.pin(&tool, &digest, replace)))
                }
                Ok(BrokerRequest::Log { role, text }) => self.notify(Notice::Log(role, text)),
                Ok(BrokerRequest::Show(event)) => self.notify(Notice::Event(event)),
                Ok(BrokerRequest::Say(text)) => self.notify(Notice::Progress(text)),
                Ok(BrokerRequest::HandOverLog { end, warnings }) => self.log.take_over(end, warnings),
                Ok(BrokerRequest::Finish(outcome)) => return outcome,
                Err(error) => {
                    return Outcome::Failed(format!(
                        "the broker has failed, so everything was stopped: {error}"
                    ));
                }
            }
        }
    }
}
