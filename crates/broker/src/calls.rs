//! Whether a tool call may be made, and what its result vouches for.

use std::cell::RefCell;
use std::rc::Rc;

use cofferdam_flow::{Call, PreApproved, Ruling, Taint};
use cofferdam_ipc::{Blob, Channel};
use cofferdam_policy::{JOIN, MAIN, Role, Source, Tool};
use cofferdam_protocol::inspector::{Arguments, InspectorCommand};
use cofferdam_protocol::mcp::ServerTask;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::ReviewRequest;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{Handle, ToolCall, ToolReply};

use crate::Broker;
use crate::agent::Agent;
use crate::call_report::{CallReport, concerning};
use crate::decision::Allowed;
use crate::error::{BrokerError, cause};
use crate::review::Hold;
use crate::sealed_store::Value;
use crate::tools::CallContext;

const MAX_INPUTS: usize = 64;

impl Broker {
    /// An error here is in the broker's own words. Any other failure is a value, with a label.
    pub(crate) async fn call(
        &'static self,
        agent: &Agent,
        call: ToolCall,
    ) -> Result<ToolReply, Refusal> {
        let ToolCall {
            tool: name,
            arguments,
            inputs,
            open,
            items,
            progress,
        } = call;
        let (tool, rule) = self.find_tool(agent, &name)?;
        if inputs.len() > MAX_INPUTS {
            return Err(format!("a call may be given at most {MAX_INPUTS} sealed values").into());
        }
        let mut given = self.taint(agent.actor);
        for input in &inputs {
            given.absorb(&agent.sealed_store.get(*input)?.taint);
        }

        let report = Rc::new(CallReport::new(progress.filter(|_| open)));
        let concerned = || Rc::new(RefCell::new(vec![report.clone()]));
        let value = match self
            .assemble(agent, &tool.declared, arguments, &inputs, &given)
            .await
        {
            Err(why) => Value {
                taint: given,
                result: Err(why.into()),
            },
            Ok(arguments) => {
                let cleared = self.clear(agent, &tool, &arguments, &given);
                let pre_approved = concerning(concerned(), cleared).await?;
                self.require_description(&tool).await?;
                let allowed = self.allow(MAIN, format!("call {name}"), rule, arguments.json);
                agent.note_source(Some(tool.role));
                self.use_extra_grants().await?;
                let items = items.map(Channel::into_async).transpose().map_err(cause)?;
                let context = CallContext {
                    given,
                    pre_approved,
                    caller: Some(agent.actor),
                    items: items.as_ref(),
                    report: report.clone(),
                };
                let mut value =
                    concerning(concerned(), self.run_call(agent, &tool, allowed, context)).await;
                report.add_to(&mut value.result);
                value
            }
        };
        self.record_return(name, &value);
        if open {
            Ok(self.hand_over(agent, value))
        } else {
            agent.sealed_store.seal(value).map(ToolReply::Sealed)
        }
    }

    /// The tool called `name`, and the line that lets `agent` call it.
    pub(crate) fn find_tool(
        &self,
        agent: &Agent,
        name: &str,
    ) -> Result<(Tool<'static>, &'static Source), Refusal> {
        let (main, shown) = (&self.policy().roles[MAIN], shortened(name, 200));
        let found = self
            .policy()
            .tool(name)
            .and_then(|tool| Some((main.may_call(tool.role)?, tool)));
        let denial = || main.deny(MAIN, format!("call {shown}"));
        match found {
            Some((rule, tool)) if agent.tools.iter().any(|own| own == name) => Ok((tool, rule)),
            Some(_) => Err(denial().because("this sub-agent was not given it")),
            None if name.contains(JOIN) => Err(denial().because("no role in `tools` offers it")),
            None => Err(denial().unless("tools", &shown)),
        }
        .map_err(|denial| Refusal::Denied(self.deny(denial)))
    }

    /// The arguments as the tool will get them, and their destinations if those matter.
    async fn assemble(
        &'static self,
        agent: &Agent,
        role: &Role,
        json: Blob,
        inputs: &[Handle],
        given: &Taint,
    ) -> Result<Arguments, BrokerError> {
        if inputs.is_empty()
            && !cofferdam_flow::minds_destinations(&self.policy().flow, role, given.label())
        {
            return Ok(Arguments {
                json,
                destinations: Vec::new(),
                is_cut: false,
            });
        }
        let input = |handle: &Handle| Ok((*handle, agent.sealed_store.json(*handle)?));
        let (inputs, declared) = (
            inputs
                .iter()
                .map(input)
                .collect::<Result<_, BrokerError>>()?,
            role.flow.destinations.clone(),
        );
        self.inspect(|reply_to| InspectorCommand::Arguments {
            json,
            inputs,
            declared,
            reply_to,
        })
        .await
    }

    /// Applies the flow rule, and waits for a review if it says so.
    async fn clear(
        &'static self,
        agent: &Agent,
        tool: &Tool<'static>,
        arguments: &Arguments,
        given: &Taint,
    ) -> Result<PreApproved, Refusal> {
        let (
            role,
            Arguments {
                json,
                destinations,
                is_cut,
            },
        ) = (&tool.declared, arguments);
        let call = Call {
            caller: self.tracker.borrow().taint(agent.actor.label_id).label(),
            given: given.label(),
            holds_private: self.holds_private(tool.role),
            knows_only_callee: agent.has_no_source_but(tool.role),
            destinations: if *is_cut { &[] } else { destinations },
        };
        let ruling = cofferdam_flow::judge_call(
            &self.policy().flow,
            role,
            call,
            &agent.trusted_values.borrow(),
        );
        let why = match ruling {
            Ruling::Go(pre_approved) => return Ok(pre_approved),
            Ruling::Hold(why) => why.into(),
        };
        let destinations: Vec<String> = destinations
            .iter()
            .map(|destination| destination.value.clone())
            .collect();
        let action = format!("call {}", tool.name());
        let scope =
            (!is_cut && !role.is_always_reviewed()).then(|| match destinations.as_slice() {
                [] => format!("{MAIN}: {action}"),
                all => format!("{MAIN}: {action} to {all:?}"),
            });
        let case = ReviewRequest {
            role: MAIN.into(),
            action: action.clone(),
            why,
            taint: given.clone(),
            destinations,
            scope,
            ..ReviewRequest::default()
        };
        self.hold(Hold { action, case }, async || {
            json.try_clone().map_err(cause)
        })
        .await
        .map_err(Refusal::Denied)?;
        Ok(PreApproved::once_approved(role.effect()))
    }

    async fn run_call(
        &'static self,
        agent: &Agent,
        tool: &Tool<'static>,
        arguments: Allowed<Blob>,
        context: CallContext<'_>,
    ) -> Value {
        let arguments = arguments.into_action();
        let role = &tool.declared;
        // An untrusted caller could have its own words come back as a trusted field.
        let echo = context
            .given
            .untrusted
            .as_ref()
            .map(|_| arguments.try_clone())
            .transpose();
        let (value, reads_untrusted_tree) = match tool.offer {
            Some(name) => {
                let task = ServerTask::Call {
                    name: name.into(),
                    arguments,
                    wants_fields: !role.flow.trusted_fields.is_empty(),
                };
                self.call_server(tool, task, context).await
            }
            None => self.call_function(tool, arguments, context).await,
        };
        let fields =
            match role.flow.returns.untrusted == Some(false) && value.taint.untrusted.is_none() {
                true => vec![".".into()],
                false if reads_untrusted_tree => Vec::new(),
                false => role.flow.trusted_fields.clone(),
            };
        if let Ok(output) = &value.result
            && !fields.is_empty()
            && let (Ok(json), Ok(arguments)) = (output.json.try_clone(), echo)
        {
            let values = self
                .inspect(|reply_to| InspectorCommand::Fields {
                    json,
                    fields,
                    arguments,
                    reply_to,
                })
                .await;
            values
                .iter()
                .flatten()
                .for_each(|value| agent.trusted_values.borrow_mut().add_field(value));
        }
        value
    }
}
