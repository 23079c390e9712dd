//! What a tool may ask, and the workers that are kept from call to call.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use cofferdam_flow::{PreApproved, SourceLabel, Taint, UnknownSourceRule};
use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_policy::{Limit, Role, Tool};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Done, Item, ToolCommand, ToolOutput, ToolRequest, Verdict};
use tokio::sync::Mutex;

use crate::Broker;
use crate::error::BrokerError;
use crate::flow::{Actor, Entered};
use crate::sealed_store::Value;
use crate::services::Services;
use crate::worker::WorkerHandle;

/// How a call stands when its worker starts on it.
pub struct CallContext<'a> {
    pub given: Taint,
    pub pre_approved: PreApproved,
    /// The agent that reads what the tool emits, and its reply channel for that.
    pub listener: Option<(Actor, &'a AsyncChannel<Item, Never>)>,
}

struct RunningTool {
    worker: WorkerHandle<ToolCommand, ToolRequest>,
    services: Services,
}

impl RunningTool {
    fn can_serve(&self) -> bool {
        self.worker.is_idle() && !self.services.have_lost_network()
    }
}

/// A worker's label lasts as long as it does, since it may remember all that it was given.
struct PersistentWorker {
    running: RunningTool,
    actor: Entered,
    role: &'static Role,
}

/// For each role whose lifetime is the run. Its calls take turns.
#[derive(Default)]
pub struct PersistentWorkers {
    workers: RefCell<HashMap<&'static str, Slot>>,
    /// The roles whose worker has had private data.
    private: RefCell<HashSet<&'static str>>,
}

type Slot = Rc<Mutex<Option<PersistentWorker>>>;

impl Broker {
    /// The labelled result, and whether its worker could read what an untrusted one wrote.
    pub(crate) async fn run_tool(
        &'static self,
        tool: &Tool<'static>,
        command: ToolCommand,
        context: CallContext<'_>,
    ) -> (Value, bool) {
        let (name, role) = (tool.role, &self.policy().roles[tool.role]);
        let slot = if role.lasts_for_run() {
            self.persistent
                .workers
                .borrow_mut()
                .entry(name)
                .or_default()
                .clone()
        } else {
            Rc::default()
        };
        let mut slot = slot.lock().await;
        // It is taken out, so that one which fails or is cancelled is ended. So is one whose grants have changed.
        let (running, entered) = match slot
            .take()
            .filter(|persistent| persistent.role == role && persistent.running.can_serve())
        {
            Some(PersistentWorker { running, actor, .. }) => (Some(running), actor),
            None => {
                let unknown_sources = if role.flow.returns.untrusted == Some(false) {
                    UnknownSourceRule::Lenient
                } else {
                    UnknownSourceRule::OfOutput
                };
                (
                    None,
                    self.enter(
                        name,
                        context.given.clone(),
                        unknown_sources,
                        PreApproved::None,
                    ),
                )
            }
        };
        let actor = Actor {
            pre_approved: context.pre_approved,
            ..*entered
        };
        // What its result would carry, what it writes may carry too.
        let presumed_untrusted = cofferdam_flow::result_taint(&tool.declared, name).untrusted;
        self.read(
            actor,
            &SourceLabel {
                taint: context.given.clone(),
                presumed_untrusted,
            },
        );
        let note_privacy = || {
            if role.lasts_for_run() && self.taint(actor).private.is_some() {
                self.persistent.private.borrow_mut().insert(name);
            }
        };
        note_privacy();

        let served = self
            .serve_tool(running, tool, actor, command, &context)
            .await;
        note_privacy();
        let (taint, reads_untrusted_tree) = (
            self.output(tool, actor),
            self.tracker.borrow().reads_untrusted_tree(actor.label_id),
        );
        let result = served.map_err(Refusal::from).and_then(|(running, result)| {
            *slot = Some(PersistentWorker {
                running,
                actor: entered,
                role,
            });
            result.and_then(|output| self.within_limit(name, output))
        });
        (Value { taint, result }, reads_untrusted_tree)
    }

    /// Whether a worker of `role` would have private data before it was given any.
    pub(crate) fn holds_private(&self, role: &str) -> bool {
        let may_gain_files =
            self.extra_grants.are_granted() && !self.policy().roles[role].grants.may_ask.is_empty();
        self.tracker
            .borrow()
            .label_of(self.labelled_trees(role))
            .private
            || may_gain_files
            || self.persistent.private.borrow().contains(role)
    }

    fn output(&self, tool: &Tool, actor: Actor) -> Taint {
        let mut taint = self.tracker.borrow().output(actor.label_id);
        taint.absorb(&cofferdam_flow::result_taint(&tool.declared, &tool.name()));
        taint
    }

    fn within_limit(&self, role: &str, output: ToolOutput) -> Result<ToolOutput, Refusal> {
        let most = self.policy().roles[role].limits.output;
        let Some(limit) = most
            .filter(|most| output.json.size() as u64 > *most)
            .map(Limit::Output)
        else {
            return Ok(output);
        };
        self.record(Event::Reached {
            role: role.into(),
            limit,
        });
        Err(format!("the tool reached {limit}").into())
    }

    async fn serve_tool(
        &'static self,
        running: Option<RunningTool>,
        tool: &Tool<'static>,
        actor: Actor,
        command: ToolCommand,
        context: &CallContext<'_>,
    ) -> Result<(RunningTool, Result<ToolOutput, Refusal>), BrokerError> {
        let (name, role) = (tool.role, &tool.declared);
        let mut running = match running {
            Some(running) => running,
            None => {
                let (worker, endpoints) = self
                    .launch(Worker::Tool { role: name.into() }, name)
                    .await?;
                RunningTool {
                    worker,
                    services: self.services(name, endpoints, Default::default()).await?,
                }
            }
        };
        running.worker.limit_time(role.limits.time);
        let RunningTool { worker, services } = &running;
        let handle = async |request| {
            match request {
                ToolRequest::Http(exchange) => self.carry(actor, exchange).await,
                ToolRequest::Parse(parse) => self.parse(name, parse).await,
                ToolRequest::Explain {
                    path,
                    access,
                    reply_to,
                } => {
                    let verdict = self
                        .resolved_policy
                        .get()
                        .files
                        .get(name)
                        .map(|rules| rules.decide(&path, access, false));
                    let denial = verdict.and_then(|verdict| verdict.denial(name, &path, access));
                    _ = reply_to.offer(&Verdict(denial.map(|denial| self.deny(role.own(denial)))));
                }
                ToolRequest::Emit(item, reply_to) => {
                    if let Some((agent, items)) = context.listener {
                        self.absorb(agent, self.output(tool, actor));
                        _ = items.send(item).await;
                    }
                    worker.wait_for_rate_limit().await;
                    _ = reply_to.offer(&Done(Ok(())));
                }
                ToolRequest::Log(text) => self.tell(BrokerRequest::Log {
                    role: name.into(),
                    text,
                }),
                ToolRequest::Finish(result) => return Some(result),
            }
            None
        };
        let call = async {
            worker.send(command).await?;
            worker.serve(handle).await
        };
        let result = services
            .during(actor, call)
            .await
            .map_err(BrokerError::gone("tool"))?;
        Ok((running, result))
    }
}
