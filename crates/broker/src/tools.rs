//! What a tool may ask, and the workers that are kept from call to call.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use cofferdam_flow::{Caution, Clearance, Reading, Taint};
use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_policy::{Limit, Role, Tool};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Done, Item, ToolOrder, ToolOutput, ToolRequest, Verdict};
use tokio::sync::Mutex;

use crate::Broker;
use crate::error::BrokerError;
use crate::flow::{Actor, Entered};
use crate::sealed_store::Value;
use crate::services::Services;
use crate::worker::Held;

/// How a call stands when its worker starts on it.
pub struct Job<'a> {
    pub given: Taint,
    pub clearance: Clearance,
    /// The agent that reads what the tool emits, and its line for that.
    pub listener: Option<(Actor, &'a AsyncChannel<Item, Never>)>,
}

struct Running {
    worker: Held<ToolOrder, ToolRequest>,
    services: Services,
}

impl Running {
    fn can_serve(&self) -> bool {
        self.worker.is_idle() && !self.services.have_lost_network()
    }
}

/// A worker's label lasts as long as it does, since it may remember all that it was given.
struct Lasting {
    running: Running,
    actor: Entered,
    role: &'static Role,
}

/// For each role whose lifetime is the run. Its calls take turns.
#[derive(Default)]
pub struct Kept {
    workers: RefCell<HashMap<&'static str, Slot>>,
    /// The roles whose worker has had private data.
    private: RefCell<HashSet<&'static str>>,
}

type Slot = Rc<Mutex<Option<Lasting>>>;

impl Broker {
    /// The labelled result, and whether its worker could read what an untrusted one wrote.
    pub(crate) async fn run_tool(
        &'static self,
        tool: &Tool<'static>,
        order: ToolOrder,
        job: Job<'_>,
    ) -> (Value, bool) {
        let (name, role) = (tool.role, &self.policy().roles[tool.role]);
        let slot = if role.lasts_for_run() {
            self.kept.workers.borrow_mut().entry(name).or_default().clone()
        } else {
            Rc::default()
        };
        let mut slot = slot.lock().await;
        // It is taken out, so that one which fails or is cancelled is ended. So is one whose grants have changed.
        let (running, entered) =
            match slot.take().filter(|kept| kept.role == role && kept.running.can_serve()) {
                Some(Lasting { running, actor, .. }) => (Some(running), actor),
                None => {
                    let caution = if role.flow.returns.untrusted == Some(false) {
                        Caution::Lenient
                    } else {
                        Caution::OfOutput
                    };
                    (None, self.enter(name, job.given.clone(), caution, Clearance::None))
                }
            };
        let actor = Actor { clearance: job.clearance, ..*entered };
        // What its result would carry, what it writes may carry too.
        let doubt = cofferdam_flow::result_taint(&tool.declared, name).untrusted;
        self.read(actor, &Reading { taint: job.given.clone(), doubt });
        let note_privacy = || {
            if role.lasts_for_run() && self.taint(actor).private.is_some() {
                self.kept.private.borrow_mut().insert(name);
            }
        };
        note_privacy();

        let served = self.serve_tool(running, tool, actor, order, &job).await;
        note_privacy();
        let (taint, reads_untrusted_place) =
            (self.output(tool, actor), self.ledger.borrow().reads_untrusted_place(actor.subject));
        let result = served.map_err(Refusal::from).and_then(|(running, result)| {
            *slot = Some(Lasting { running, actor: entered, role });
            result.and_then(|output| self.within_limit(name, output))
        });
        (Value { taint, result }, reads_untrusted_place)
    }

    /// Whether a worker of `role` would have private data before it was given any.
    pub(crate) fn holds_private(&self, role: &str) -> bool {
        let may_gain_files =
            self.wishes.are_granted() && !self.policy().roles[role].grants.may_ask.is_empty();
        self.ledger.borrow().label_of(self.places(role)).private
            || may_gain_files
            || self.kept.private.borrow().contains(role)
    }

    fn output(&self, tool: &Tool, actor: Actor) -> Taint {
        let mut taint = self.ledger.borrow().output(actor.subject);
        taint.absorb(&cofferdam_flow::result_taint(&tool.declared, &tool.name()));
        taint
    }

    fn within_limit(&self, role: &str, output: ToolOutput) -> Result<ToolOutput, Refusal> {
        let most = self.policy().roles[role].limits.output;
        let Some(limit) = most.filter(|most| output.json.size() as u64 > *most).map(Limit::Output) else {
            return Ok(output);
        };
        self.record(Event::Reached { role: role.into(), limit });
        Err(format!("the tool reached {limit}").into())
    }

    async fn serve_tool(
        &'static self,
        running: Option<Running>,
        tool: &Tool<'static>,
        actor: Actor,
        order: ToolOrder,
        job: &Job<'_>,
    ) -> Result<(Running, Result<ToolOutput, Refusal>), BrokerError> {
        let (name, role) = (tool.role, &tool.declared);
        let mut running = match running {
            Some(running) => running,
            None => {
                let (worker, facilities) = self.launch(Worker::Tool { role: name.into() }, name).await?;
                Running { worker, services: self.services(name, facilities, None).await? }
            }
        };
        running.worker.limit_time(role.limits.time);
        let Running { worker, services } = &running;
        let handle = async |request| {
            match request {
                ToolRequest::Http(exchange) => self.carry(actor, exchange).await,
                ToolRequest::Parse(parse) => self.parse(name, parse).await,
                ToolRequest::Explain { path, access, line } => {
                    let verdict =
                        self.chart.get().files.get(name).map(|rules| rules.decide(&path, access, false));
                    let denial = verdict.and_then(|verdict| verdict.denial(name, &path, access));
                    _ = line.offer(&Verdict(denial.map(|denial| self.deny(role.own(denial)))));
                }
                ToolRequest::Emit(item, line) => {
                    if let Some((agent, items)) = job.listener {
                        self.absorb(agent, self.output(tool, actor));
                        _ = items.send(item).await;
                    }
                    worker.keep_pace().await;
                    _ = line.offer(&Done(Ok(())));
                }
                ToolRequest::Log(text) => self.tell(BrokerRequest::Log { role: name.into(), text }),
                ToolRequest::Finish(result) => return Some(result),
            }
            None
        };
        let call = async {
            worker.order(order).await?;
            worker.serve(handle).await
        };
        let result = services.during(actor, call).await.map_err(BrokerError::gone("tool"))?;
        Ok((running, result))
    }
}
