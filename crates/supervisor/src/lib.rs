//! The supervisor: the one process that keeps the user's authority.
//!
//! It plans each role's confinement, starts the broker and the zygote, and then does what the
//! broker asks, if its own copy of the policy agrees. It parses nothing that a worker wrote.
//!
//! Not public API: depend on `cofferdam`.

mod caller;
mod components;
mod hints;
mod launch;
pub mod layers;
mod limits;
pub mod load;
mod outside;
mod plans;
mod secrets;
mod streams;
pub mod stub;
mod terminal;
pub mod zygote;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, Channel, Message, channel};
use cofferdam_jail::part::{self, Part};
use cofferdam_jail::plan::{Needs, OwnFiles, Planner, Surroundings};
use cofferdam_jail::{Setup, Step};
use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::broker::{BrokerOrder, BrokerRequest, Charter, Form, Mission, Outcome};
use cofferdam_protocol::command::{CallerReply, CallerRequest, Ending};
use cofferdam_protocol::document::{BuiltIn, Hints};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::jail::Layers;
use cofferdam_protocol::text::{command_line, shortened};
use cofferdam_protocol::zygote::{Built, ZygoteOrder};
use tokio::task::{JoinHandle, JoinSet, LocalSet, spawn_local};

use crate::limits::Limiter;
pub use crate::limits::defaults as default_limits;
use crate::plans::Plans;
use crate::secrets::Secrets;
use crate::streams::Tail;
use crate::terminal::Terminal;

/// One run, as the user asked for it.
#[expect(missing_docs)]
pub struct Run {
    pub task: Task,
    pub policy: Policy,
    /// The files that the policy was read from.
    pub policy_files: Vec<PathBuf>,
    /// Where to write the audit log, if not in the state directory.
    pub audit: Option<PathBuf>,
    pub layers: Layers,
    /// The tools that this program has functions for.
    pub tools: BTreeMap<String, Needs>,
    pub parsers: &'static [BuiltIn],
}

/// What the run is for.
#[expect(missing_docs)]
pub enum Task {
    Command(Vec<OsString>),
    Agent(String),
    Parse { content: Blob, hints: Hints, form: Form },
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
}

struct Supervisor {
    policy: Policy,
    surroundings: Surroundings,
    layers: Layers,
    /// The worker for the user's command, which only the supervisor can name.
    main: Cell<Option<JoinHandle<Setup<launch::Started>>>>,
    parsers: components::Components,
    plans: Plans,
    limiter: Limiter,
    secrets: Secrets,
    zygote: AsyncChannel<ZygoteOrder, Built>,
    terminal: Option<Terminal>,
    /// The last of what the user's command complained of.
    tail: Tail,
    show: Rc<dyn Fn(Notice)>,
}

/// Parts of this program, which end once their channels close. Dropping this waits for them.
#[derive(Default)]
struct Parts(Vec<std::process::Child>);

impl Parts {
    fn start<Out: Message, In: Message>(&mut self, part: Part, first: &Out) -> Setup<Channel<Out, In>> {
        let step = format!("start the {part:?}").to_lowercase();
        let (child, channel) = part.start().step(&step)?;
        self.0.push(child);
        channel.send(first).map(|()| channel).step(step)
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.wait());
    }
}

/// Carries out `run`. When this returns, every process that it started has ended.
pub fn supervise(run: Run, surroundings: Surroundings, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, String> {
    let assumed = run.layers;
    layers::losses(assumed).into_iter().for_each(|loss| show(Notice::Warning(format!("degraded: {loss}"))));
    let outcome = start(run, surroundings, show).unwrap_or_else(|error| Outcome::Failed(error.to_string()));
    match outcome {
        Outcome::Failed(why) => Err(layers::diagnose(assumed).unwrap_or(why)),
        outcome => Ok(outcome),
    }
}

fn start(run: Run, surroundings: Surroundings, show: Rc<dyn Fn(Notice)>) -> Setup<Outcome> {
    let Run { task, policy, policy_files, audit, layers, tools, parsers } = run;
    cofferdam_sys::process::restore_default(nix::sys::signal::Signal::SIGCHLD);
    let limiter = Limiter::new(&policy, part::raise_open_files().step("raise the limit on open files")?);
    let litter = outside::litter(&surroundings, layers, limiter.name())?;
    let prefixes = limiter.prefixes().into_iter().chain((!layers.namespaces).then(|| litter.clone()));
    // The zygote starts while the roles are planned, and the broker while their views are built.
    let mut parts = Parts::default();
    let zygote = parts
        .start(Part::Zygote, &ZygoteOrder::Open { layers, litter: prefixes.map(Into::into).collect() })?;

    let (audit_path, audit) = outside::open_audit(&surroundings, audit)?;
    let own = OwnFiles { policies: policy_files, audit: Some(audit_path) };
    let roles = plans::needs(&policy, &task, &tools)?;
    let names: Vec<&str> = roles.iter().map(|(name, _)| *name).collect();
    let mut planner = Planner::new(&surroundings, &policy, &names, &own, layers, litter)?;
    let (plans, views) = Plans::make(&mut planner, &policy, &roles, &surroundings.directory)?;
    zygote.send(&ZygoteOrder::Build(views)).step("reach the zygote")?;
    let broker = parts.start(Part::Broker, &BrokerOrder::Confine(layers))?;
    planner.warnings().into_iter().for_each(|warning| show(Notice::Warning(warning)));
    let secrets = Secrets::read(&policy, &names, &surroundings, &planner)?;
    let parsers = components::Components::new(parsers, &policy, &surroundings)?;
    let (watch, _locks) = (planner.watch, planner.locks);

    let (description, command) = describe(&task);
    let (mission, caller) = mission(task)?;
    let outside::Network { roots, proxy, published } = outside::network(&policy, &surroundings)?;
    let (files, degraded) = (plans.file_rules(), layers::losses(layers));
    let charter = Charter {
        policy: policy.clone(),
        files,
        audit,
        mission,
        description,
        degraded,
        roots,
        proxy,
        published,
    };
    broker.send(&BrokerOrder::Begin(Box::new(charter))).step("reach the broker")?;
    let terminal = command.as_ref().and_then(|_| Terminal::find());

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start an event loop")?;
    let outcome = LocalSet::new().block_on(&runtime, async {
        let zygote = zygote.into_async().step("reach the zygote")?;
        let (main, tail, show) = (Cell::default(), Tail::default(), show.clone());
        let supervisor = Supervisor {
            policy,
            surroundings,
            layers,
            main,
            parsers,
            plans,
            limiter,
            secrets,
            zygote,
            terminal,
            tail,
            show,
        };
        Rc::new(supervisor).oversee(broker, caller.zip(command)).await
    });
    runtime.shutdown_background();
    watch.warnings().into_iter().for_each(|warning| show(Notice::Warning(warning)));
    outcome
}

/// What the audit log calls the run, and the command if it is one.
fn describe(task: &Task) -> (String, Option<Vec<OsString>>) {
    match task {
        Task::Command(command) => (command_line("run", command), Some(command.clone())),
        Task::Agent(task) => (format!("agent {:?}", shortened(task, 4096)), None),
        Task::Parse { hints, .. } => (format!("parse {:?}", hints.name.as_deref().unwrap_or("-")), None),
    }
}

type Caller = Channel<CallerRequest, CallerReply>;

fn mission(task: Task) -> Setup<(Mission, Option<Caller>)> {
    Ok(match task {
        Task::Command(_) => {
            let (near, caller) = channel().step("reach the broker")?;
            (Mission::Run { caller }, Some(near))
        }
        Task::Agent(task) => (Mission::Agent { task }, None),
        Task::Parse { content, hints, form } => (Mission::Parse { content, hints, form }, None),
    })
}

impl Supervisor {
    async fn oversee(
        self: Rc<Self>,
        broker: Channel<BrokerOrder, BrokerRequest>,
        command: Option<(Caller, Vec<OsString>)>,
    ) -> Setup<Outcome> {
        let (caller, command) = command.unzip();
        // Before any thread starts, so that each inherits the signals that are blocked.
        let caller = caller.map(caller::Caller::new).transpose().step("catch signals")?;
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
        let outcome = tokio::select! {
            outcome = self.serve(&broker, &mut errands) => outcome,
            _ = self.zygote.receive() => Outcome::Failed("the zygote has died, and every worker with it".into()),
            never = attending => never,
        };
        // With the broker gone, each errand kills its worker and passes on the last of its output.
        drop(broker);
        self.zygote.close();
        while errands.join_next().await.is_some() {}
        self.terminal.iter().for_each(Terminal::release);
        if let Outcome::Ended(ending @ Ending { limit: None, .. }) = outcome {
            self.hints(MAIN, ending.code() != 0).into_iter().for_each(|hint| (self.show)(Notice::Note(hint)));
        }
        Ok(outcome)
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
                    spawn_local(async move { line.offer(&this.secrets.value(&name, stale).await) });
                }
                Ok(BrokerRequest::Show(event)) => (self.show)(Notice::Event(event)),
                Ok(BrokerRequest::Say(text)) => (self.show)(Notice::Progress(text)),
                Ok(BrokerRequest::Warn(text)) => (self.show)(Notice::Warning(text)),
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
