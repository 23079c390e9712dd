//! What the agent and a model client may ask.

use std::cell::RefCell;

use cofferdam_ipc::{Blob, Channel, Message};
use cofferdam_policy::flow::{Caution, Clearance, Taint, Vouchers};
use cofferdam_policy::{MAIN, MODEL};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::model::{ModelReply, Turn};
use cofferdam_protocol::worker::{
    AgentOrder, AgentRequest, Answer, Done, ModelOrder, ModelRequest, ToolReply,
};

use crate::flow::Actor;
use crate::sealed::Vault;
use crate::wishes::Wishes;
use crate::{Broker, cause};

/// All that the broker knows of one agent.
pub struct Agent {
    pub actor: Actor,
    pub vault: Vault,
    pub vouchers: RefCell<Vouchers>,
    pub wishes: Wishes,
}

impl Broker {
    pub(crate) async fn run_agent(&'static self, task: String) -> Result<Blob, String> {
        let role = &self.policy().roles[MAIN];
        let actor = self.enter(MAIN, Taint::default(), Caution::Full, Clearance::None);
        let (mut worker, facilities) = self.launch(Worker::Agent, MAIN).await?;
        let services = self.services(*actor, facilities, None).await?;
        worker.limit_time(role.limits.time);
        let tools = role.tools().iter().map(|tool| tool.value.clone()).collect();
        let may_ask = self.policy().roles.values().any(|role| !role.may_ask.is_empty());
        let (vault, wishes) = Default::default();
        let agent = Agent { actor: *actor, vault, vouchers: Vouchers::new(&task).into(), wishes };

        let conversation = async {
            worker.order(AgentOrder { task, tools, may_ask }).await?;
            worker.serve(async |request| self.answer_agent(&agent, request).await).await
        };
        services.during(conversation).await.map_err(|gone| format!("the agent {gone}"))?
    }

    async fn answer_agent(
        &'static self,
        agent: &Agent,
        request: AgentRequest,
    ) -> Option<Result<Blob, String>> {
        let refused = |reply: Result<_, _>| reply.unwrap_or_else(ToolReply::Refused);
        match request {
            AgentRequest::Call(call, line) => {
                answer(line, async { refused(self.call(agent, call).await) }).await
            }
            AgentRequest::Open { handle, if_trusted, line } => {
                _ = line.offer(&refused(self.open(agent, handle, if_trusted)))
            }
            AgentRequest::Extract { handle, question, shape, line } => {
                answer(line, async { refused(self.extract(agent, handle, question, shape).await) }).await
            }
            AgentRequest::Show { handle, line } => {
                answer(line, async { Done(self.show(agent, handle).await) }).await
            }
            AgentRequest::Release(handles) => {
                handles.into_iter().for_each(|handle| agent.vault.release(handle))
            }
            AgentRequest::Ask { wish, reason, line } => {
                answer(line, async { Done(self.ask_for(agent, wish, reason).await) }).await
            }
            AgentRequest::Converse { line } => self.converse(line).await,
            AgentRequest::Say(text) => self.tell(BrokerRequest::Say(text)),
            AgentRequest::Finish(answer) => return Some(answer),
        }
        None
    }

    /// Starts a model client, for the agent or for a reader.
    pub(crate) async fn converse(&'static self, line: Channel<ModelReply, Turn>) {
        let client = async {
            let model = self.policy().model.clone().ok_or("the policy names no model")?;
            let line = line.try_clone().map_err(cause)?;
            let actor = self.enter(MODEL, Taint::default(), Caution::Lenient, Clearance::All);
            let (client, _) = self.launch(Worker::Model, MODEL).await?;
            let serving = async {
                client.order(ModelOrder { model, line }).await?;
                client
                    .serve(async |ModelRequest::Http(exchange)| {
                        self.carry(*actor, exchange).await;
                        None::<()>
                    })
                    .await
            };
            serving.await.map_err(|gone| format!("the model client {gone}"))
        };
        if let Err(why) = client.await {
            _ = line.offer(&ModelReply::Failed(why));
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
