//! What the agent and a model client may ask.

use std::cell::{Cell, RefCell};

use cofferdam_flow::{PreApproved, Taint, TrustedValues, UnknownSourceRule};
use cofferdam_ipc::{Blob, Channel};
use cofferdam_policy::{Grants, MAIN, MODEL, Role};
use cofferdam_protocol::broker::{BrokerRequest, Conversation, Worker};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::model::{ModelReply, Turn};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{
    AgentCommand, AgentRequest, Description, Done, ModelCommand, ModelRequest, Powers, ToolOutput,
    ToolReply,
};

use crate::error::{BrokerError, cause};
use crate::flow::Actor;
use crate::sealed_store::{SealedStore, Value};
use crate::session::Session;
use crate::{Broker, answer};

/// What the log calls a sub-agent. No policy can name it, so it has no grants.
const SUB_AGENT: &str = "a sub-agent";
const MAX_DEPTH: usize = 8;

/// All that the broker knows of one agent.
pub struct Agent {
    pub actor: Actor,
    pub sealed_store: SealedStore,
    pub trusted_values: RefCell<TrustedValues>,
    /// The names of the tools that it may call.
    pub tools: Vec<String>,
    /// How many agents are above it.
    depth: usize,
    sources: Cell<Sources>,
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
        conversation: Conversation,
    ) -> Result<Blob, BrokerError> {
        let Conversation {
            task,
            is_untrusted,
            standing,
            is_stored,
            history,
        } = conversation;
        self.authority.replace(standing.authority.clone());
        self.record_intent(0);
        let actor = self.enter(
            MAIN,
            Taint::default(),
            UnknownSourceRule::Full,
            PreApproved::None,
        );
        self.absorb(*actor, standing.taint.clone());
        self.session.replace(is_stored.then(|| Session {
            label_id: actor.label_id,
            stored: standing,
        }));
        self.update_session();
        let request = if is_untrusted { "" } else { &task };
        let agent = Agent {
            actor: *actor,
            sealed_store: SealedStore::default(),
            trusted_values: TrustedValues::new(request).into(),
            tools: self.policy().tool_names(&self.policy().roles[MAIN]),
            depth: 0,
            sources: Cell::new(Sources::None),
        };
        let answer = self.serve_agent(Worker::Agent, &agent, task, history).await;
        // Its label is about to leave the tracker.
        self.session.take();
        answer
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
            sealed_store: SealedStore::default(),
            trusted_values: trusted_values.into(),
            tools,
            depth: parent.depth + 1,
            sources: Cell::new(Sources::None),
        };
        parent.note_source(None);
        let answer = Box::pin(self.serve_agent(Worker::SubAgent(name), &agent, task, None)).await;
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
        task: String,
        history: Option<Blob>,
    ) -> Result<Blob, BrokerError> {
        let main = &self.policy().roles[MAIN];
        if self.taint(agent.actor).private.is_some() || self.has_sources_of_its_own(main) {
            agent.note_source(None);
        }
        let (mut worker, endpoints) = self.launch(kind, agent.actor.role).await?;
        let services = self.services(MAIN, endpoints, Default::default()).await?;
        worker.limit_time(main.limits.time);
        let may_ask = self
            .policy()
            .roles
            .values()
            .any(|role| !role.grants.may_ask.is_empty());
        let is_stored = !agent.is_sub_agent() && self.session.borrow().is_some();
        let conversation = async {
            worker
                .send(AgentCommand {
                    task,
                    tools: agent.tools.clone(),
                    may_ask,
                    is_stored,
                    history,
                    powers: agent
                        .tools
                        .iter()
                        .filter_map(|name| Some((name.clone(), self.powers(name)?)))
                        .collect(),
                })
                .await?;
            worker
                .serve(async |request| self.answer_agent(agent, request).await)
                .await
        };
        services
            .during(&|| agent.actor, conversation)
            .await
            .map_err(BrokerError::gone("agent"))?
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
                answer(reply_to, async {
                    match self.find_tool(agent, &tool) {
                        Ok((tool, _)) if tool.offer.is_some() => self.describe(&tool).await,
                        _ => Description::default(),
                    }
                })
                .await
            }
            AgentRequest::Terms(reply_to) => answer(reply_to, async { self.terms(agent) }).await,
            AgentRequest::Declare(allowances, reply_to) => {
                answer(reply_to, async {
                    Done(self.declare(agent, allowances).await)
                })
                .await
            }
            AgentRequest::StoreHistory(history, reply_to) => {
                answer(reply_to, async {
                    Done(self.store_history(agent, history).await)
                })
                .await
            }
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

    /// Starts a model client, for the agent or for a reader.
    pub(crate) async fn converse(&'static self, reply_to: Channel<ModelReply, Turn>) {
        let client = async {
            let model = self.policy().model.clone().ok_or(BrokerError::NoModel)?;
            let reply_to = reply_to.try_clone().map_err(cause)?;
            let actor = self.enter(
                MODEL,
                Taint::default(),
                UnknownSourceRule::Lenient,
                PreApproved::All,
            );
            let (client, _) = self.launch(Worker::Model, MODEL).await?;
            let serving = async {
                client.send(ModelCommand { model, reply_to }).await?;
                client
                    .serve(async |ModelRequest::Http(exchange)| {
                        self.carry(*actor, exchange).await;
                        None::<()>
                    })
                    .await
            };
            serving.await.map_err(BrokerError::gone("model client"))
        };
        if let Err(why) = client.await {
            _ = reply_to.offer(&ModelReply::Failed(why.to_string()));
        }
    }
}
