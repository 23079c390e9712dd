//! What a tool may ask, and the functions' workers that are kept from call to call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use cofferdam_flow::{Label, PreApproved, SourceLabel, Taint, UnknownSourceRule};
use cofferdam_ipc::{AsyncChannel, Blob, Never};
use cofferdam_policy::built_in_tools::EDITING_TOOLS;
use cofferdam_policy::{Limit, Role, Tool};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Done, Item, ToolCommand, ToolOutput, ToolRequest, Verdict};
use tokio::sync::Mutex;

use crate::Broker;
use crate::call_report::CallReport;
use crate::error::BrokerError;
use crate::flow::{Actor, Entered};
use crate::sealed_store::Value;
use crate::services::Services;
use crate::worker::WorkerHandle;

/// How a call stands when its worker starts on it.
pub struct CallContext<'a> {
    pub given: Taint,
    pub pre_approved: PreApproved,
    /// The agent, which takes on the tool's label with whatever it hears before the result.
    pub caller: Option<Actor>,
    /// Where it reads what the tool emits.
    pub items: Option<&'a AsyncChannel<Item, Never>>,
    pub report: Rc<CallReport>,
}

pub struct RunningTool {
    pub worker: WorkerHandle<ToolCommand, ToolRequest>,
    pub services: Services,
}

impl RunningTool {
    pub fn can_serve(&self) -> bool {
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
    /// The label of all that each role's worker has had.
    labels: RefCell<HashMap<&'static str, Label>>,
    /// The built-in tools that change files take turns, or one edit could undo another.
    editing: Mutex<()>,
}

type Slot = Rc<Mutex<Option<PersistentWorker>>>;

impl Broker {
    /// The labelled result, and whether its worker could read what an untrusted one wrote.
    pub(crate) async fn call_function(
        &'static self,
        tool: &Tool<'static>,
        arguments: Blob,
        context: CallContext<'_>,
    ) -> (Value, bool) {
        let (name, role) = (tool.role, &self.policy().roles[tool.role]);
        let _turn = match role.kind.is_built_in && EDITING_TOOLS.contains(&name) {
            true => Some(self.persistent.editing.lock().await),
            false => None,
        };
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
            None => (None, self.enter_tool(name, &context.given)),
        };
        let actor = Actor {
            pre_approved: context.pre_approved,
            ..*entered
        };
        self.give(tool, actor, &context.given);
        let served = self
            .serve_function(running, tool, actor, arguments, &context)
            .await;
        let (running, result) = match served {
            Ok((running, result)) => (Some(running), result),
            Err(error) => (None, Err(error.into())),
        };
        let labelled = self.label_result(tool, actor, result);
        *slot = running.map(|running| PersistentWorker {
            running,
            actor: entered,
            role,
        });
        labelled
    }

    /// Labels a worker for the role `name` that is about to start.
    pub(crate) fn enter_tool(&'static self, name: &'static str, given: &Taint) -> Entered {
        let unknown_sources = match self.policy().roles[name].flow.returns.untrusted {
            Some(false) => UnknownSourceRule::Lenient,
            _ => UnknownSourceRule::OfOutput,
        };
        self.enter(name, given.clone(), unknown_sources, PreApproved::None)
    }

    /// Raises a worker's label for a call that it is about to be given.
    pub(crate) fn give(&self, tool: &Tool, actor: Actor, given: &Taint) {
        // What its result would carry, what it writes may carry too.
        let source_label = SourceLabel {
            taint: given.clone(),
            presumed_untrusted: cofferdam_flow::result_taint(&tool.declared, tool.role).untrusted,
        };
        self.read(actor, &source_label);
        self.note_label(actor);
    }

    pub(crate) fn label_result(
        &self,
        tool: &Tool,
        actor: Actor,
        result: Result<ToolOutput, Refusal>,
    ) -> (Value, bool) {
        // Only now, or the very requests that fetch it would be held.
        let declared = cofferdam_flow::result_taint(&tool.declared, &tool.name());
        if declared.confidential.is_some() {
            self.absorb(
                actor,
                Taint {
                    untrusted: None,
                    ..declared
                },
            );
        }
        self.note_label(actor);
        let value = Value {
            taint: self.output(tool, actor),
            result: result.and_then(|output| self.within_limit(tool.role, output)),
        };
        (
            value,
            self.tracker.borrow().reads_untrusted_tree(actor.label_id),
        )
    }

    fn note_label(&self, actor: Actor) {
        if self.policy().roles[actor.role].lasts_for_run() {
            let mut labels = self.persistent.labels.borrow_mut();
            let label = labels.entry(actor.role).or_default();
            *label = label.join(self.taint(actor).label());
        }
    }

    /// The label that a worker of `role` would have before it was given anything.
    pub(crate) fn own_label(&self, role: &str) -> Label {
        let may_gain_files =
            self.extra_grants.are_granted() && !self.policy().roles[role].grants.may_ask.is_empty();
        let of_files = self.tracker.borrow().label_of(self.labelled_trees(role));
        let earlier = self.persistent.labels.borrow().get(role).copied();
        let gained = Label {
            untrusted: false,
            private: may_gain_files,
            confidential: may_gain_files && self.policy().has_confidential_data(),
        };
        of_files
            .join(gained)
            .join(earlier.unwrap_or_default())
            .join(self.label_of_server(role))
    }

    pub(crate) fn output(&self, tool: &Tool, actor: Actor) -> Taint {
        let mut taint = self.tracker.borrow().output(actor.label_id);
        taint.absorb(&cofferdam_flow::result_taint(&tool.declared, &tool.name()));
        taint
    }

    fn within_limit(&self, role: &str, output: ToolOutput) -> Result<ToolOutput, Refusal> {
        let most = self.policy().roles[role].limits.output;
        let Some(limit) = most
            .filter(|most| output.size() as u64 > *most)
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

    pub(crate) async fn launch_tool(&'static self, name: &str) -> Result<RunningTool, BrokerError> {
        let (worker, endpoints) = self
            .launch(Worker::Tool { role: name.into() }, name)
            .await?;
        let services = self.services(name, endpoints, Default::default()).await?;
        Ok(RunningTool { worker, services })
    }

    async fn serve_function(
        &'static self,
        running: Option<RunningTool>,
        tool: &Tool<'static>,
        actor: Actor,
        arguments: Blob,
        context: &CallContext<'_>,
    ) -> Result<(RunningTool, Result<ToolOutput, Refusal>), BrokerError> {
        let mut running = match running {
            Some(running) => running,
            None if tool.declared.kind.script.is_some() => self.script_worker(tool.role).await?,
            None => self.launch_tool(tool.role).await?,
        };
        let emit = async |item| {
            if let Some((agent, items)) = context.caller.zip(context.items) {
                self.absorb(agent, self.output(tool, actor));
                // The agent may have stopped listening.
                _ = items.send(item).await;
            }
        };
        let call = ToolCommand::Call(arguments);
        let result = self
            .ask_tool(&mut running, tool, actor, call, &emit)
            .await?;
        Ok((running, result))
    }

    /// Sends a function's worker `command`, and serves it until it has finished.
    pub(crate) async fn ask_tool(
        &'static self,
        running: &mut RunningTool,
        tool: &Tool<'static>,
        actor: Actor,
        command: ToolCommand,
        emit: &impl AsyncFn(Item),
    ) -> Result<Result<ToolOutput, Refusal>, BrokerError> {
        running.worker.limit_time(tool.declared.limits.time);
        let RunningTool { worker, services } = &*running;
        let emit = async |item| {
            emit(item).await;
            worker.wait_for_rate_limit().await;
        };
        let call = async {
            worker.send(command).await?;
            worker
                .serve(async |request| self.answer_tool(actor, request, &emit).await)
                .await
        };
        let served = services.during(&|| actor, call).await;
        served.map_err(BrokerError::gone("tool"))
    }

    /// All that a tool may ask. Returns its result, if that is what it sent.
    pub(crate) async fn answer_tool(
        &'static self,
        actor: Actor,
        request: ToolRequest,
        emit: &impl AsyncFn(Item),
    ) -> Option<Result<ToolOutput, Refusal>> {
        let (name, role) = (actor.role, &self.policy().roles[actor.role]);
        match request {
            ToolRequest::Http(exchange) => {
                // For a remote server these carry the calls, which have been judged as such.
                let is_call = role.kind.remote.as_ref().is_some_and(|remote| {
                    (&remote.origin, &remote.target)
                        == (&exchange.request.origin, &exchange.request.target)
                });
                let pre_approved = if is_call {
                    PreApproved::All
                } else {
                    actor.pre_approved
                };
                self.carry(
                    Actor {
                        pre_approved,
                        ..actor
                    },
                    exchange,
                )
                .await
            }
            ToolRequest::Parse(parse) => self.parse(name, parse).await,
            ToolRequest::Resolve(host) => _ = self.decide_name(name, &host),
            ToolRequest::Explain {
                path,
                access,
                reply_to,
            } => {
                let rules = self.resolved_policy.get().files.get(name);
                let verdict = rules.map(|rules| rules.decide(&path, access, false));
                let denial = verdict.and_then(|verdict| verdict.denial(name, &path, access));
                _ = reply_to.offer(&Verdict(denial.map(|denial| self.deny(role.own(denial)))));
            }
            ToolRequest::Emit(item, reply_to) => {
                emit(item).await;
                _ = reply_to.offer(&Done(Ok(())));
            }
            ToolRequest::Log(text) => self.tell(BrokerRequest::Log {
                role: name.into(),
                text,
            }),
            ToolRequest::Finish(result) => return Some(result),
        }
        None
    }
}
