//! One tool call: whether it may be made, what its worker may ask, and the label on its result.

use cofferdam_ipc::Blob;
use cofferdam_policy::flow::{Call, Caution, Clearance, Ruling, Taint};
use cofferdam_policy::{Limit, MAIN};
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::inspector::{Arguments, InspectorOrder};
use cofferdam_protocol::review::Case;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{
    Handle, Refusal, ToolCall, ToolOrder, ToolOutput, ToolReply, ToolRequest, Verdict,
};

use crate::agent::Agent;
use crate::flow::Actor;
use crate::review::Hold;
use crate::sealed::Value;
use crate::worker::Gone;
use crate::{Broker, cause};

const MOST_INPUTS: usize = 64;

impl Broker {
    /// An error here is in the broker's own words. Any other failure is a value, with a label.
    pub(crate) async fn call(&'static self, agent: &Agent, call: ToolCall) -> Result<ToolReply, Refusal> {
        let ToolCall { tool, arguments, inputs, open } = call;
        let (policy, tool) = (self.policy(), shortened(&tool, 200));
        let (main, action) = (&policy.roles[MAIN], format!("call {tool}"));
        let Some((rule, (tool, _))) = main.may_call(&tool).zip(policy.roles.get_key_value(&*tool)) else {
            return Err(Refusal::Denied(self.deny(main.deny(MAIN, action).unless("tools", tool))));
        };
        if inputs.len() > MOST_INPUTS {
            return Err(format!("a call may be given at most {MOST_INPUTS} sealed values").into());
        }
        let mut given = self.taint(agent.actor);
        for input in &inputs {
            given.absorb(&agent.vault.get(*input)?.taint);
        }

        let value = match self.assemble(agent, tool, arguments, &inputs, &given).await {
            Err(why) => Value { taint: given, result: Err(why.into()) },
            Ok(arguments) => {
                let clearance = self.clear(agent, tool, &arguments, &given).await?;
                self.allow(MAIN, action, rule);
                let wished = self.use_wishes(agent).await?;
                let value = self.run_call(agent, tool, arguments.json, given, clearance).await;
                drop(wished);
                value
            }
        };
        let result = value.result.as_ref().map(|output| output.json.size()).map_err(Refusal::to_string);
        self.record(Event::Returned { tool: tool.clone(), label: value.taint.label(), result });
        if open { Ok(self.hand_over(agent, value)) } else { agent.vault.seal(value).map(ToolReply::Sealed) }
    }

    /// The arguments as the tool will get them, and their destinations if those matter.
    async fn assemble(
        &'static self,
        agent: &Agent,
        tool: &str,
        json: Blob,
        inputs: &[Handle],
        given: &Taint,
    ) -> Result<Arguments, String> {
        let role = &self.policy().roles[tool];
        if inputs.is_empty() && !self.policy().flow.minds_destinations(role, given.label()) {
            return Ok(Arguments { json, destinations: Vec::new(), is_cut: false });
        }
        let input = |handle: &Handle| Ok((*handle, agent.vault.json(*handle)?));
        let (inputs, declared) =
            (inputs.iter().map(input).collect::<Result<_, String>>()?, role.destinations.clone());
        self.inspect(|line| InspectorOrder::Arguments { json, inputs, declared, line }).await
    }

    /// Applies the flow rule, and waits for a review if it says so.
    async fn clear(
        &'static self,
        agent: &Agent,
        tool: &str,
        arguments: &Arguments,
        given: &Taint,
    ) -> Result<Clearance, Refusal> {
        let (role, Arguments { json, destinations, is_cut }) = (&self.policy().roles[tool], arguments);
        let mut places = self.chart.get().places.get(tool).into_iter().flatten();
        let call = Call {
            caller: self.ledger.borrow().taint(agent.actor.subject).label(),
            given: given.label(),
            has_private_files: places.any(|place| place.reading.taint.private.is_some()),
            destinations: if *is_cut { &[] } else { destinations },
        };
        let ruling = self.policy().flow.judge_call(role, call, &agent.vouchers.borrow());
        let why = match ruling {
            Ruling::Go(clearance) => return Ok(clearance),
            Ruling::Hold(why) => why.into(),
        };
        let destinations: Vec<String> =
            destinations.iter().map(|destination| destination.value.clone()).collect();
        let action = format!("call {tool}");
        let scope = (!is_cut && !role.is_always_reviewed()).then(|| match destinations.as_slice() {
            [] => format!("{MAIN}: {action}"),
            all => format!("{MAIN}: {action} to {all:?}"),
        });
        let case = Case {
            role: MAIN.into(),
            action: action.clone(),
            why,
            taint: given.clone(),
            destinations,
            scope,
            ..Case::default()
        };
        self.hold(Hold { action, case }, async || json.try_clone().map_err(cause))
            .await
            .map_err(Refusal::Denied)?;
        Ok(Clearance::All)
    }

    async fn run_call(
        &'static self,
        agent: &Agent,
        tool: &'static str,
        arguments: Blob,
        given: Taint,
        clearance: Clearance,
    ) -> Value {
        let role = &self.policy().roles[tool];
        let is_trusted = role.returns.untrusted == Some(false);
        // An untrusted caller could have its own words come back as a trusted field.
        let echo = given.untrusted.as_ref().map(|_| arguments.try_clone()).transpose();
        let actor =
            self.enter(tool, given, if is_trusted { Caution::Lenient } else { Caution::OfOutput }, clearance);
        let result = self.run_tool(*actor, arguments).await;
        let mut taint = self.ledger.borrow().output(actor.subject);
        taint.absorb(&role.result_taint(tool));

        let fields = match is_trusted && taint.untrusted.is_none() {
            true => vec![".".into()],
            false if self.ledger.borrow().reads_untrusted_place(actor.subject) => Vec::new(),
            false => role.trusted_fields.clone(),
        };
        if let Ok(output) = &result
            && !fields.is_empty()
            && let (Ok(json), Ok(arguments)) = (output.json.try_clone(), echo)
        {
            let values = self.inspect(|line| InspectorOrder::Fields { json, fields, arguments, line }).await;
            values.iter().flatten().for_each(|value| agent.vouchers.borrow_mut().add_field(value));
        }
        Value { taint, result }
    }

    async fn run_tool(&'static self, actor: Actor, arguments: Blob) -> Result<ToolOutput, Refusal> {
        let (name, role) = (actor.role, &self.policy().roles[actor.role]);
        let (mut tool, facilities) = self.launch(Worker::Tool { role: name.into() }, name).await?;
        let services = self.services(actor, facilities, None).await?;
        tool.limit_time(role.limits.time);

        let call = async {
            tool.order(ToolOrder { arguments }).await?;
            tool.serve(async |request| {
                match request {
                    ToolRequest::Http(exchange) => self.carry(actor, exchange).await,
                    ToolRequest::Parse(parse) => self.parse(name, parse).await,
                    ToolRequest::Explain { path, access, line } => {
                        let verdict =
                            self.chart.get().files.get(name).map(|rules| rules.decide(&path, access, false));
                        let denial = verdict.and_then(|verdict| verdict.denial(name, &path, access));
                        _ = line.offer(&Verdict(denial.map(|denial| self.deny(role.own(denial)))));
                    }
                    ToolRequest::Finish(result) => return Some(result),
                }
                None
            })
            .await
        };
        let output = services.during(call).await.map_err(|gone: Gone| format!("the tool {gone}"))??;
        match role.limits.output.filter(|most| output.json.size() as u64 > *most).map(Limit::Output) {
            Some(limit) => {
                self.record(Event::Reached { role: name.into(), limit });
                Err(format!("the tool reached {limit}").into())
            }
            None => Ok(output),
        }
    }
}
