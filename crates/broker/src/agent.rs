//! What the agent may ask.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cofferdam_flow::{Label, PreApproved, Taint, TrustedValues, UnknownSourceRule};
use cofferdam_ipc::Blob;
use cofferdam_policy::{Grants, MAIN, Role};
use cofferdam_protocol::activity::{Activity, Streamed};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::conversation::{self, FollowUp};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::{Refusal, WorkerError};
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{
    AgentCommand, AgentRequest, Checked, Done, Labelled, Powers, ToolOutput, ToolReply,
};

use crate::conversation::{Client, Conversation, LabelOwner};
use crate::error::{BrokerError, cause};
use crate::flow::{Actor, Entered};
use crate::sealed_store::{SealedStore, Value};
use crate::worker::WorkerHandle;
use crate::{Broker, answer};

/// What the log calls a sub-agent. No policy can name it, so it has no grants.
const SUB_AGENT: &str = "a sub-agent";
const MAX_DEPTH: usize = 8;
const MAX_SOURCE_BYTES: usize = 200;

/// All that the broker knows of one agent.
pub struct Agent {
    pub actor: Actor,
    pub conversation: Rc<Conversation>,
    pub sealed_store: SealedStore,
    pub trusted_values: RefCell<TrustedValues>,
    /// The names of the tools that it may call.
    pub tools: Vec<String>,
    /// How many agents are above it.
    depth: usize,
    sources: Cell<Sources>,
}

/// What an agent is told of its work.
#[derive(Default)]
pub struct AgentTask {
    task: String,
    input: Option<Blob>,
    history: Option<Blob>,
}

/// Where an agent can have learnt anything private.
#[derive(Clone, Copy, PartialEq)]
enum Sources {
    None,
    /// Only from calls to this role.
    Role(&'static str),
    Several,
}

impl Agent {
    /// It is about to call `role`, or without one, to hear from elsewhere.
    pub fn note_source(&self, role: Option<&'static str>) {
        let only = role.filter(|role| self.has_no_source_but(role));
        self.sources
            .set(only.map_or(Sources::Several, Sources::Role));
    }

    pub fn is_sub_agent(&self) -> bool {
        self.depth > 0
    }

    pub fn has_no_source_but(&self, role: &'static str) -> bool {
        [Sources::None, Sources::Role(role)].contains(&self.sources.get())
    }
}

impl Broker {
    pub(crate) async fn run_agent(
        &'static self,
        opened: conversation::Conversation,
    ) -> Result<Blob, BrokerError> {
        self.activities.are_wanted.set(true);
        let owner = LabelOwner::Own(self.enter_agent());
        let (agent, agent_task) = self.begin_agent(owner, opened, None).await;
        let serving = self.serve_agent(Worker::Agent, &agent, agent_task);
        agent.conversation.during(serving).await
    }

    pub(crate) fn enter_agent(&'static self) -> Entered {
        let unknown_sources = UnknownSourceRule::Full;
        self.enter(MAIN, Taint::default(), unknown_sources, PreApproved::None)
    }

    /// The topmost agent of a new conversation, with all of its label.
    pub(crate) async fn begin_agent(
        &'static self,
        owner: LabelOwner,
        opened: conversation::Conversation,
        client: Option<Client>,
    ) -> (Agent, AgentTask) {
        let conversation::Conversation {
            task,
            is_untrusted,
            input,
            standing,
            store,
            history,
            takes_follow_ups,
        } = opened;
        let conversation = self.add_conversation(owner, &standing, store, client, takes_follow_ups);
        let of_input = Label {
            untrusted: input.is_some(),
            private: input.is_some(),
            confidential: false,
        };
        let mut taint = standing.taint;
        taint.absorb(&Taint::new(of_input, || "the input".into()));
        let resuming = async { self.resume(&conversation, taint) };
        conversation.during(resuming).await;
        let request = if is_untrusted { "" } else { &task };
        let agent = Agent {
            actor: conversation.actor,
            conversation,
            sealed_store: SealedStore::default(),
            trusted_values: TrustedValues::new(request).into(),
            tools: self.policy().tool_names(&self.policy().roles[MAIN]),
            depth: 0,
            sources: Cell::new(Sources::None),
        };
        let agent_task = AgentTask {
            task,
            input,
            history,
        };
        (agent, agent_task)
    }

    /// The user's next request names its targets, as the first did.
    async fn follow_up(&self, agent: &Agent, answer: Result<Blob, WorkerError>) -> Option<String> {
        if agent.is_sub_agent() || !agent.conversation.takes_follow_ups {
            return None;
        }
        let answer = answer.and_then(|text| {
            let bytes = text.to_vec().map_err(|error| error.to_string())?;
            Ok(String::from_utf8_lossy(&bytes).into())
        });
        let asked = self.ask(|reply_to| BrokerRequest::FollowUp(answer, reply_to));
        let task = asked.await.ok()?.0?;
        self.record(Event::Requested { task: task.clone() });
        agent.trusted_values.borrow_mut().replace_request(&task);
        agent.conversation.authority.borrow_mut().spent.clear();
        self.update_sessions();
        Some(task)
    }

    /// Raises the label of `agent` at its own request.
    fn raise(&self, agent: &Agent, mut taint: Taint) -> Label {
        let sources = [
            &mut taint.untrusted,
            &mut taint.private,
            &mut taint.confidential,
        ];
        for source in sources.into_iter().flatten() {
            *source = shortened(source, MAX_SOURCE_BYTES).into();
        }
        if taint.private.is_some() {
            agent.note_source(None);
        }
        self.absorb(agent.actor, taint);
        self.taint(agent.actor).label()
    }

    /// A sub-agent starts with its parent's label. What it then reads leaves the parent as it was.
    async fn delegate(
        &'static self,
        parent: &Agent,
        name: String,
        task: String,
        tools: Vec<String>,
    ) -> Result<ToolReply, Refusal> {
        tools
            .iter()
            .try_for_each(|tool| self.find_tool(parent, tool).map(drop))?;
        if parent.depth >= MAX_DEPTH {
            return Err(format!("sub-agents may be nested at most {MAX_DEPTH} deep").into());
        }
        let (taint, mut trusted_values) = (
            self.taint(parent.actor),
            parent.trusted_values.borrow().clone(),
        );
        if taint.untrusted.is_none() {
            trusted_values.add_request(&task);
        }
        let actor = self.enter(SUB_AGENT, taint, UnknownSourceRule::Full, PreApproved::None);
        let agent = Agent {
            actor: *actor,
            conversation: parent.conversation.clone(),
            sealed_store: SealedStore::default(),
            trusted_values: trusted_values.into(),
            tools,
            depth: parent.depth + 1,
            sources: Cell::new(Sources::None),
        };
        parent.note_source(None);
        let agent_task = AgentTask {
            task,
            ..AgentTask::default()
        };
        let answer = Box::pin(self.serve_agent(Worker::SubAgent(name), &agent, agent_task)).await;
        let value = Value {
            taint: self.taint(*actor),
            result: answer.map(ToolOutput::new).map_err(Refusal::from),
        };
        self.record_return(SUB_AGENT.into(), &value);
        parent.sealed_store.seal(value).map(ToolReply::Sealed)
    }

    pub(crate) fn record_return(&self, tool: String, Value { taint, result }: &Value) {
        let result = result
            .as_ref()
            .map(|output| output.json.size())
            .map_err(Refusal::clone);
        self.record(Event::Returned {
            tool,
            label: taint.label(),
            result,
        });
    }

    async fn serve_agent(
        &'static self,
        kind: Worker,
        agent: &Agent,
        agent_task: AgentTask,
    ) -> Result<Blob, BrokerError> {
        let main = &self.policy().roles[MAIN];
        if self.taint(agent.actor).private.is_some() || self.has_sources_of_its_own(main) {
            agent.note_source(None);
        }
        let (mut worker, endpoints) = self.launch(kind, agent.actor.role).await?;
        let services = self.services(MAIN, endpoints, Default::default()).await?;
        worker.limit_time(main.limits.time);
        let conversation = self.answer_requests(&worker, agent, agent_task);
        services.during(&|| agent.actor, conversation).await
    }

    /// Briefs `worker`, and serves it as `agent` until it has finished.
    pub(crate) async fn answer_requests(
        &'static self,
        worker: &WorkerHandle<AgentCommand, AgentRequest>,
        agent: &Agent,
        agent_task: AgentTask,
    ) -> Result<Blob, BrokerError> {
        let (policy, is_topmost) = (self.policy(), !agent.is_sub_agent());
        let powers = |name: &String| Some((name.clone(), self.powers(name)?));
        let mut roles = policy.roles.values();
        let command = AgentCommand {
            task: agent_task.task,
            input: agent_task.input,
            takes_follow_ups: is_topmost && agent.conversation.takes_follow_ups,
            context_tokens: policy.model.as_ref().map(|model| model.context_size()),
            tools: agent.tools.clone(),
            may_ask: roles.any(|role| !role.grants.may_ask.is_empty()),
            is_stored: is_topmost && agent.conversation.is_stored(),
            history: agent_task.history,
            powers: agent.tools.iter().filter_map(powers).collect(),
        };
        let served = async {
            worker.send(command).await?;
            worker
                .serve(async |request| self.answer_agent(agent, request).await)
                .await
        };
        served.await.map_err(BrokerError::gone("agent"))?
    }

    /// Whether an agent with `role` can read anything without calling a tool.
    fn has_sources_of_its_own(&self, role: &Role) -> bool {
        role.has_network() || !self.labelled_trees(MAIN).is_empty()
    }

    fn powers(&self, name: &str) -> Option<Powers> {
        let role = self.policy().tool(name)?.declared;
        let Grants { write, may_ask, .. } = &role.grants;
        Some(Powers {
            effect: role.flow.effect.as_ref().map(|effect| effect.value),
            is_built_in: role.kind.is_built_in,
            is_script: role.kind.script.is_some(),
            writes_files: !(write.is_empty() && may_ask.write.is_empty()),
            reaches_out: role.has_network() || !(may_ask.net.is_empty() && role.tools().is_empty()),
        })
    }

    async fn answer_agent(
        &'static self,
        agent: &Agent,
        request: AgentRequest,
    ) -> Option<Result<Blob, BrokerError>> {
        let refused = |reply: Result<_, _>| reply.unwrap_or_else(ToolReply::Refused);
        match request {
            AgentRequest::Call(call, reply_to) => {
                answer(reply_to, async { refused(self.call(agent, call).await) }).await
            }
            AgentRequest::Check {
                tool,
                arguments,
                reply_to,
            } => {
                answer(reply_to, async {
                    Checked(self.check(agent, &tool, arguments).await)
                })
                .await
            }
            AgentRequest::Raise(taint, reply_to) => {
                _ = reply_to.offer(&Labelled(self.raise(agent, taint)))
            }
            AgentRequest::Open {
                handle,
                if_trusted,
                reply_to,
            } => {
                // The agent keeps this end of the reply channel too, so letting go of it would tell it nothing.
                if let Err(error) = reply_to.offer(&refused(self.open(agent, handle, if_trusted))) {
                    _ = reply_to.offer(&ToolReply::Refused(cause(error).into()));
                }
            }
            AgentRequest::Extract {
                handle,
                question,
                shape,
                reply_to,
            } => {
                answer(reply_to, async {
                    refused(self.extract(agent, handle, question, shape).await)
                })
                .await
            }
            AgentRequest::Show { handle, reply_to } => {
                answer(reply_to, async { Done(self.show(agent, handle).await) }).await
            }
            AgentRequest::Release(handles) => handles
                .into_iter()
                .for_each(|handle| agent.sealed_store.release(handle)),
            AgentRequest::Ask {
                grant_request,
                reason,
                reply_to,
            } => {
                answer(reply_to, async {
                    Done(self.ask_for(agent, grant_request, reason).await)
                })
                .await
            }
            AgentRequest::Delegate {
                name,
                task,
                tools,
                reply_to,
            } => {
                answer(reply_to, async {
                    refused(self.delegate(agent, name, task, tools).await)
                })
                .await
            }
            AgentRequest::Describe { tool, reply_to } => {
                answer(reply_to, self.describe_for(agent, &tool)).await
            }
            AgentRequest::Terms(reply_to) => answer(reply_to, async { self.terms(agent) }).await,
            AgentRequest::Declare(allowances, reply_to) => {
                answer(reply_to, async {
                    Done(self.declare(agent, allowances).await)
                })
                .await
            }
            AgentRequest::StoreHistory(history, reply_to) => {
                _ = reply_to.offer(&Done(self.store_history(agent, history)))
            }
            AgentRequest::FollowUp(last, reply_to) => {
                answer(reply_to, async {
                    FollowUp(self.follow_up(agent, last).await)
                })
                .await
            }
            // What a sub-agent's model writes is not the run's answer.
            AgentRequest::Stream(Streamed::Text(text)) if agent.is_sub_agent() => {
                self.tell(BrokerRequest::Say(text))
            }
            AgentRequest::Stream(_) if agent.is_sub_agent() => {}
            AgentRequest::Stream(streamed) => self.report(Activity::Streamed(streamed)),
            AgentRequest::Log(text) => self.tell(BrokerRequest::Log {
                role: agent.actor.role.into(),
                text,
            }),
            AgentRequest::Converse { reply_to } => self.converse(reply_to).await,
            AgentRequest::Say(text) => self.tell(BrokerRequest::Say(text)),
            AgentRequest::Finish(answer) => return Some(answer.map_err(BrokerError::from)),
        }
        None
    }
}
