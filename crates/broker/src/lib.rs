//! The broker: every request from a worker is decided here, and written down before it is acted on.
//!
//! It has no files, no network and no way to start a process. It asks the supervisor for workers,
//! and hands descriptors from one to another. Only a body that is held for review passes through it.
//!
//! Each kind of worker has one function, whose `match` is all that the kind may ask. Requests and
//! tunnels are decided in `requests`, tool calls in `calls`, and command roles in `commands`.
//!
//! Not public API: depend on `cofferdam`.

mod agent;
mod decision;
mod error;
mod sealed_store;
mod services;

mod calls;
mod commands;
mod couriers;
mod documents;
mod flow;
mod gateway;
mod inspector;
mod offers;
mod pace;
mod programs;
mod requests;
mod review;
mod sealed;
mod tools;
mod wishes;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use cofferdam_audit::Audit;
use cofferdam_confine::{enter, part, seccomp};
use cofferdam_flow::{Caution, Clearance, Ledger, Place, Taint};
use cofferdam_ipc::{Blob, Channel, Fd, Message, channel};
use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::broker::{BrokerOrder, BrokerRequest, Chart, Charter, Mission, Outcome};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::worker::Answer;
use tokio::task::LocalSet;

use crate::error::{BrokerError, cause};
use crate::pace::Pace;

const DENIALS_PER_SECOND: u32 = 100;

struct Broker {
    /// Replaced only when the user grants a wish, or that grant ends.
    chart: Cell<&'static Chart>,
    ledger: RefCell<Ledger>,
    reviews: review::Reviews,
    inspector: inspector::Inspector,
    kept: tools::Kept,
    offers: offers::Offers,
    wishes: wishes::Wishes,
    roots: Blob,
    published: Vec<(String, u16, Fd)>,
    /// Sends on this wait, so a supervisor that cannot keep up slows the workers down.
    supervisor: Channel<BrokerRequest, BrokerOrder>,
    audit: RefCell<Audit>,
    launched: Cell<u64>,
    /// For each role, so that one that is denied again and again cannot fill the log quickly.
    denials: BTreeMap<String, Pace>,
    network: couriers::Network,
}

/// The broker's whole life. `run_substitute` takes its place if the supervisor says so.
pub fn main(
    run_substitute: impl FnOnce(Channel<BrokerRequest, BrokerOrder>, Charter) -> io::Result<()>,
) -> io::Result<()> {
    let supervisor: Channel<BrokerRequest, BrokerOrder> = part::begin("broker")?;
    part::raise_open_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let BrokerOrder::Confine(layers) = supervisor.receive()? else { return Ok(()) };
    let confined = enter::alone(layers, None).and_then(|()| seccomp::restrict_to_appending(layers));
    let BrokerOrder::Begin(charter) = supervisor.receive()? else { return Ok(()) };
    match confined {
        Ok(()) if charter.substitute.is_some() => run_substitute(supervisor, *charter),
        Ok(()) => LocalSet::new().block_on(&runtime, serve(supervisor, *charter)),
        Err(error) => Ok(supervisor.send(&BrokerRequest::Finish(Outcome::Failed(error.to_string())))?),
    }
}

/// One run, on the current `LocalSet`. It confines nothing, so a fuzzer can call it.
pub async fn serve(supervisor: Channel<BrokerRequest, BrokerOrder>, charter: Charter) -> io::Result<()> {
    let Charter { chart, marks, audit, mission, description, degraded, roots, published, .. } = charter;
    let lifeline = supervisor.try_clone()?.into_async()?;
    let audit = RefCell::new(Audit::new(audit.0.into()));
    let denials =
        chart.policy.roles.keys().map(|role| (role.clone(), Pace::per_second(DENIALS_PER_SECOND))).collect();
    let (launched, network, reviews, inspector, kept, offers, wishes) = Default::default();
    let (chart, ledger) = (Cell::new(&*Box::leak(Box::new(chart))), RefCell::new(Ledger::new(marks)));
    let broker = Broker {
        chart,
        ledger,
        reviews,
        inspector,
        kept,
        offers,
        wishes,
        roots,
        published,
        supervisor,
        audit,
        launched,
        denials,
        network,
    };
    let broker: &'static Broker = Box::leak(Box::new(broker));

    broker.record(Event::Began { description, degraded });
    let mut warnings = 0;
    let obeying = async {
        while let Ok(BrokerOrder::Warn(warning)) = lifeline.receive().await {
            broker.append(&Event::Warned(warning));
            warnings += 1;
        }
    };
    let outcome = tokio::select! {
     outcome = broker.carry_out(mission) => outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string())),
     () = obeying => Outcome::Failed("the supervisor ended first".into()),
    };
    let end = broker.audit.borrow().end();
    if broker.supervisor.send(&BrokerRequest::HandOverLog { end, warnings }).is_err() {
        broker.append(&Event::Finished { outcome: outcome.summary() });
    }
    broker.tell(BrokerRequest::Finish(outcome));
    Ok(())
}

impl Broker {
    async fn carry_out(&'static self, mission: Mission) -> Result<Outcome, BrokerError> {
        match mission {
            Mission::Run { caller } => {
                let caller = caller.into_async().map_err(cause)?;
                let actor = self.enter(MAIN, Taint::default(), Caution::Lenient, Clearance::None);
                self.run_main(*actor, &caller).await.map(Outcome::Ended)
            }
            Mission::Agent { task } => self.run_agent(task).await.map(Outcome::Answer),
            Mission::Parse { content, hints, form } => {
                self.view(content, hints, form).await.map(Outcome::Answer)
            }
        }
    }

    fn policy(&self) -> &'static Policy {
        &self.chart.get().policy
    }

    fn places(&self, role: &str) -> &'static [Place] {
        self.chart.get().places.get(role).map_or(&[], Vec::as_slice)
    }

    /// Asks the supervisor something, and waits for its one answer.
    async fn ask<T: Message>(
        &self,
        request: impl FnOnce(Answer<T>) -> BrokerRequest,
    ) -> Result<T, BrokerError> {
        let (answer, line) = channel().map_err(cause)?;
        self.tell(request(line));
        answer.into_async().map_err(cause)?.receive().await.map_err(cause)
    }

    fn tell(&self, request: BrokerRequest) {
        // If the supervisor has gone, the lifeline ends the run.
        _ = self.supervisor.send(&request);
    }

    /// Returns only if the event is in the log: what cannot be audited must not happen.
    fn append(&self, event: &Event) {
        if let Err(error) = self.audit.borrow_mut().append(event) {
            let failure = format!("cannot write the audit log: {}", cause(error));
            self.tell(BrokerRequest::Finish(Outcome::Failed(failure)));
            std::process::exit(1);
        }
    }

    fn warn(&self, warning: Warning) {
        self.record(Event::Warned(warning));
    }

    /// Audits the event, and shows it.
    fn record(&self, event: Event) {
        self.append(&event);
        // Nobody is shown these, and each would wake the supervisor.
        if !matches!(event, Event::Launched(_) | Event::Returned { result: Ok(_), .. }) {
            self.tell(BrokerRequest::Show(event));
        }
    }
}

/// Sends what `work` comes to on `line`. Closing the line cancels the work.
async fn answer<T: Message>(line: Answer<T>, work: impl Future<Output = T>) {
    let Ok(line) = line.into_async() else { return };
    tokio::select! {
        biased;
        answer = work => drop(line.offer(&answer)),
        _ = line.receive() => {}
    }
}
