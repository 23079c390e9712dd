//! The broker: every request from a worker is decided here, and written down before it is acted on.
//!
//! It has no files, no network and no way to start a process. It asks the supervisor for workers,
//! and hands descriptors from one to another. Only a body that is held for review passes through it.
//!
//! Each kind of worker has one function, whose `match` is all that the kind may ask. Requests and
//! tunnels are decided in `requests`, tool calls in `calls`, and command roles in `commands`.
//!
//! Not public API: depend on `cofferdam`.

mod activity;
mod agent;
mod call_report;
mod decision;
mod denials;
mod error;
mod sealed_store;
mod services;

mod calls;
mod clients;
mod commands;
mod conversation;
mod couriers;
mod dialer;
mod documents;
mod extra_grants;
mod flow;
mod gateway;
mod images;
mod inspector;
mod intent;
mod lookups;
mod model_client;
mod offers;
mod programs;
mod rate_limiter;
mod requests;
mod review;
mod scripts;
mod sealed;
mod servers;
mod ssh;
mod tools;
mod unnamed_hosts;
mod untold;
mod widening;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;

use cofferdam_audit::Audit;
use cofferdam_confine::{enter, process_kind, seccomp};
use cofferdam_flow::{LabelledTree, TaintTracker};
use cofferdam_ipc::{Blob, Channel, Fd, Message, channel};
use cofferdam_policy::Policy;
use cofferdam_protocol::broker::{
    BrokerCommand, BrokerConfig, BrokerRequest, Outcome, ResolvedPolicy, RunKind,
};
use cofferdam_protocol::capacity::Capacity;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::worker::Answer;
use tokio::task::{LocalSet, spawn_local};

use crate::conversation::Conversation;
use crate::error::{BrokerError, cause};

struct Broker {
    /// Replaced only when the user gives a further grant, or that ends.
    resolved_policy: Cell<&'static ResolvedPolicy>,
    tracker: RefCell<TaintTracker>,
    conversations: conversation::Conversations,
    clients: clients::Clients,
    activities: activity::Activities,
    scripts: scripts::Scripts,
    untold: untold::Untold,
    reviews: review::Reviews,
    inspector: inspector::Inspector,
    persistent: tools::PersistentWorkers,
    servers: servers::Servers,
    offers: offers::Offers,
    extra_grants: extra_grants::ExtraGrants,
    widenings: widening::Widenings,
    refusals: unnamed_hosts::Refusals,
    roots: RefCell<Blob>,
    published: Vec<(String, u16, Fd)>,
    /// Sends on this wait, so a supervisor that cannot keep up slows the workers down.
    supervisor: Channel<BrokerRequest, BrokerCommand>,
    audit: RefCell<Audit>,
    /// The run is for a command or a sandbox, and not for an agent of ours.
    runs_command: bool,
    launched: Cell<u64>,
    denials: denials::Denials,
    /// The limits that the user has been told of, with the role that reached each.
    reached: RefCell<HashSet<(String, Capacity)>>,
    /// The roles whose trusted fields the user has been told are ignored.
    with_ignored_fields: RefCell<HashSet<String>>,
    network: couriers::Network,
    dialer: dialer::Dialer,
}

/// The broker's whole life. `run_substitute` takes its place if the supervisor says so.
pub fn main(
    run_substitute: impl FnOnce(Channel<BrokerRequest, BrokerCommand>, BrokerConfig) -> io::Result<()>,
) -> io::Result<()> {
    let supervisor: Channel<BrokerRequest, BrokerCommand> = process_kind::begin("broker")?;
    process_kind::raise_open_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let BrokerCommand::Confine(layers) = supervisor.receive()? else {
        return Ok(());
    };
    let confined = enter::alone(layers, None).and_then(|()| seccomp::restrict_to_appending(layers));
    let BrokerCommand::Begin(config) = supervisor.receive()? else {
        return Ok(());
    };
    match confined {
        Ok(()) if config.substitute.is_some() => run_substitute(supervisor, *config),
        Ok(()) => LocalSet::new().block_on(&runtime, serve(supervisor, *config)),
        Err(error) => {
            Ok(supervisor.send(&BrokerRequest::Finish(Outcome::Failed(error.to_string())))?)
        }
    }
}

/// One run, on the current `LocalSet`. It confines nothing, so a fuzzer can call it.
pub async fn serve(
    supervisor: Channel<BrokerRequest, BrokerCommand>,
    config: BrokerConfig,
) -> io::Result<()> {
    let BrokerConfig {
        resolved_policy,
        marks,
        audit,
        run_kind,
        id,
        description,
        degraded,
        roots,
        published,
        ..
    } = config;
    let lifeline = supervisor.try_clone()?.into_async()?;
    let audit = RefCell::new(Audit::new(audit.0.into()));
    let denials = denials::Denials::new(&resolved_policy.policy);
    let broker = Broker {
        resolved_policy: Cell::new(Box::leak(Box::new(resolved_policy))),
        tracker: RefCell::new(TaintTracker::new(marks)),
        conversations: Default::default(),
        clients: Default::default(),
        activities: Default::default(),
        scripts: Default::default(),
        untold: Default::default(),
        reviews: Default::default(),
        inspector: Default::default(),
        persistent: Default::default(),
        offers: Default::default(),
        extra_grants: Default::default(),
        widenings: Default::default(),
        refusals: Default::default(),
        roots: RefCell::new(roots),
        published,
        supervisor,
        audit,
        runs_command: matches!(run_kind, RunKind::Run { .. } | RunKind::Commands { .. }),
        launched: Cell::new(0),
        denials,
        reached: Default::default(),
        with_ignored_fields: Default::default(),
        servers: Default::default(),
        network: Default::default(),
        dialer: Default::default(),
    };
    let broker: &'static Broker = Box::leak(Box::new(broker));

    broker.record(Event::Began {
        run: id,
        description,
        degraded,
    });
    let mut warnings = 0;
    let obeying = async {
        loop {
            match lifeline.receive().await {
                Ok(BrokerCommand::Warn(warning)) => {
                    broker.append(&Event::Warned(warning));
                    warnings += 1;
                }
                Ok(BrokerCommand::Widen(widening)) => drop(spawn_local(broker.widen(*widening))),
                Ok(BrokerCommand::RetireDialer) => drop(spawn_local(broker.retire_dialer())),
                _ => break,
            }
        }
    };
    let outcome = tokio::select! {
        outcome = broker.carry_out(run_kind) => {
            outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
        }
        () = obeying => Outcome::Failed("the supervisor ended first".into()),
    };
    broker.write_denial_counts();
    let end = broker.audit.borrow().end();
    if broker
        .supervisor
        .send(&BrokerRequest::HandOverLog { end, warnings })
        .is_err()
    {
        broker.append(&Event::Finished {
            outcome: outcome.summary(),
        });
    }
    broker.tell(BrokerRequest::Finish(outcome));
    Ok(())
}

impl Broker {
    async fn carry_out(&'static self, run_kind: RunKind) -> Result<Outcome, BrokerError> {
        match run_kind {
            RunKind::Run { caller } => {
                let caller = caller.into_async().map_err(cause)?;
                let ending = self.run_main(*self.enter_command(true), &caller).await;
                self.stop_servers().await;
                ending.map(Outcome::Ended)
            }
            RunKind::Commands { caller } => {
                let caller = caller.into_async().map_err(cause)?;
                self.untold.start_keeping();
                let ending = self.run_main(*self.enter_command(false), &caller).await;
                ending.map(Outcome::Ended)
            }
            RunKind::Application => {
                let served = self.serve_application().await;
                self.stop_servers().await;
                served.map(Outcome::Answer)
            }
            RunKind::Agent(conversation) => {
                let answer = self.run_agent(*conversation).await;
                self.stop_servers().await;
                answer.map(Outcome::Answer)
            }
            RunKind::Parse {
                content,
                hints,
                form,
            } => self.view(content, hints, form).await.map(Outcome::Answer),
            RunKind::Image { pulls } => self.get_image(pulls).await.map(Outcome::Answer),
        }
    }

    fn policy(&self) -> &'static Policy {
        &self.resolved_policy.get().policy
    }

    fn labelled_trees(&self, role: &str) -> &'static [LabelledTree] {
        self.resolved_policy
            .get()
            .labelled_trees
            .get(role)
            .map_or(&[], Vec::as_slice)
    }

    /// Asks the supervisor something, and waits for its one answer.
    async fn ask<T: Message>(
        &self,
        request: impl FnOnce(Answer<T>) -> BrokerRequest,
    ) -> Result<T, BrokerError> {
        let (answer, reply_to) = channel().map_err(cause)?;
        self.tell(request(reply_to));
        answer
            .into_async()
            .map_err(cause)?
            .receive()
            .await
            .map_err(cause)
    }

    fn tell(&self, request: BrokerRequest) {
        // If the supervisor has gone, the lifeline ends the run.
        _ = self.supervisor.send(&request);
    }

    /// Returns only if the event is in the log: what cannot be audited must not happen.
    fn append(&self, event: &Event) {
        let conversation = Conversation::current();
        let client = conversation.as_ref().and_then(|each| each.client.as_ref());
        let session = client.map(|client| &*client.name);
        if let Err(error) = self.audit.borrow_mut().append_in(session, event) {
            let failure = format!("cannot write the audit log: {}", cause(error));
            self.tell(BrokerRequest::Finish(Outcome::Failed(failure)));
            std::process::exit(1);
        }
    }

    fn warn(&self, warning: Warning) {
        self.record(Event::Warned(warning));
    }

    fn warn_of_capacity(&self, role: &str, limit: Capacity) {
        if self.reached.borrow_mut().insert((role.into(), limit)) {
            let role = role.into();
            self.warn(Warning::AtCapacity { role, limit });
        }
    }

    /// Audits the event, and shows it if it is of interest.
    fn record(&self, event: Event) {
        self.append(&event);
        if matches!(
            event,
            Event::Launched(_) | Event::Returned { result: Ok(_), .. }
        ) {
            return;
        }
        Conversation::current().inspect(|conversation| conversation.pass_on(&event));
        // A command's allowed requests are not shown, and each would wake the supervisor.
        if !(self.runs_command && matches!(event, Event::Allowed { .. })) {
            self.tell(BrokerRequest::Show(event));
        }
    }
}

/// Sends what `work` comes to on `reply_to`. Closing the reply channel cancels the work.
async fn answer<T: Message>(reply_to: Answer<T>, work: impl Future<Output = T>) {
    let Ok(reply_to) = reply_to.into_async() else {
        return;
    };
    tokio::select! {
        biased;
        answer = work => drop(reply_to.offer(&answer)),
        _ = reply_to.receive() => {}
    }
}
