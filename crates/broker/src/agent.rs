//! What the agent, its model client and its tools may ask.

use std::cell::Cell;

use cofferdam_ipc::{Blob, Channel};
use cofferdam_policy::{Label, Limit, MAIN, MODEL};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::model::{ModelReply, Turn};
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{
    AgentOrder, AgentRequest, Answer, ModelOrder, ModelRequest, Refusal, ToolOrder, ToolOutput, ToolReply,
    ToolRequest, Verdict,
};

use crate::worker::Gone;
use crate::{Broker, cause};

impl Broker {
    pub(crate) async fn run_agent(&'static self, task: String) -> Result<Blob, String> {
        let role = &self.policy.roles[MAIN];
        let (mut agent, facilities) = self.launch(Worker::Agent, MAIN).await?;
        let services = self.services(MAIN, facilities, None).await?;
        agent.limit_time(role.limits.time);
        let tools = role.tools().iter().map(|tool| tool.value.clone()).collect();
        let label = Cell::new(Label::default());

        let conversation = async {
            agent.order(AgentOrder { task, tools }).await?;
            agent
                .serve(async |request| {
                    match request {
                        AgentRequest::Call { tool, arguments, line } => {
                            self.call(&tool, arguments, line, &label).await
                        }
                        AgentRequest::Converse { line } => self.converse(line).await,
                        AgentRequest::Say(text) => self.tell(BrokerRequest::Say(text)),
                        AgentRequest::Finish(answer) => return Some(answer),
                    }
                    None
                })
                .await
        };
        services.during(conversation).await.map_err(|gone| format!("the agent {gone}"))?
    }

    async fn converse(&'static self, line: Channel<ModelReply, Turn>) {
        let client = async {
            let model = self.policy.model.clone().ok_or("the policy names no model")?;
            let line = line.try_clone().map_err(cause)?;
            let (client, _) = self.launch(Worker::Model, MODEL).await?;
            let serving = async {
                client.order(ModelOrder { model, line }).await?;
                client
                    .serve(async |ModelRequest::Http(exchange)| {
                        self.carry(MODEL, exchange).await;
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

    /// `caller` is the agent's label, which rises with each result.
    async fn call(&'static self, tool: &str, arguments: Blob, line: Answer<ToolReply>, caller: &Cell<Label>) {
        let main = &self.policy.roles[MAIN];
        let action = format!("call {}", shortened(tool, 200));
        let Some(rule) = main.may_call(tool) else {
            let denial = self.deny(main.deny(MAIN, action).unless("tools", shortened(tool, 200)));
            _ = line.offer(&ToolReply { label: caller.get(), result: Err(Refusal::Denied(denial)) });
            return;
        };
        let Ok(line) = line.into_async() else { return };
        self.allow(MAIN, action, rule);
        let result = tokio::select! {
            result = self.run_tool(tool, arguments) => result,
            _ = line.receive() => Err(Refusal::Failed("the agent cancelled the call".into())),
        };

        // A tool can return its arguments, or what it had from the commands that it may call.
        let reachable = self.policy.reachable_from(tool);
        let label =
            reachable.iter().fold(caller.get(), |label, role| label.join(self.policy.roles[*role].label()));
        caller.set(label);
        let summary = result.as_ref().map(|output| output.json.size()).map_err(Refusal::to_string);
        self.record(Event::Returned { tool: tool.into(), label, result: summary });
        _ = line.offer(&ToolReply { label, result });
    }

    async fn run_tool(&'static self, role: &str, arguments: Blob) -> Result<ToolOutput, Refusal> {
        let (mut tool, facilities) = self.launch(Worker::Tool { role: role.into() }, role).await?;
        let services = self.services(role, facilities, None).await?;
        tool.limit_time(self.policy.roles[role].limits.time);

        let call = async {
            tool.order(ToolOrder { arguments }).await?;
            tool.serve(async |request| {
                match request {
                    ToolRequest::Http(exchange) => self.carry(role, exchange).await,
                    ToolRequest::Parse(parse) => self.parse(role, parse).await,
                    ToolRequest::Explain { path, access, line } => {
                        let verdict = self.files.get(role).map(|rules| rules.decide(&path, access, false));
                        let asked = &self.policy.roles[role];
                        let denial = verdict.and_then(|verdict| verdict.denial(role, &path, access));
                        let denial = denial.map(|denial| asked.own(denial));
                        _ = line.offer(&Verdict(denial.map(|denial| self.deny(denial))));
                    }
                    ToolRequest::Finish(result) => return Some(result),
                }
                None
            })
            .await
        };
        let output = services.during(call).await.map_err(|gone: Gone| format!("the tool {gone}"))??;
        match self.policy.roles[role]
            .limits
            .output
            .filter(|most| output.json.size() as u64 > *most)
            .map(Limit::Output)
        {
            Some(limit) => {
                self.record(Event::Reached { role: role.into(), limit });
                Err(format!("the tool reached {limit}").into())
            }
            None => Ok(output),
        }
    }
}
