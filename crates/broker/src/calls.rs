//! Whether a tool call may be made, and what its result vouches for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use cofferdam_flow::{Call, FieldSource, Inspection, PreApproved, Ruling, Taint};
use cofferdam_ipc::{Blob, Channel};
use cofferdam_policy::{JOIN, MAIN, Source, Tool, TrustedField};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::inspector::{Arguments, InspectorCommand};
use cofferdam_protocol::mcp::ServerTask;
use cofferdam_protocol::notice::Warning;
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
const MAX_NOTES: usize = 10;

impl Broker {
    /// An error here is in the broker's own words. Any other failure is a value, with a label.
    pub(crate) async fn call(
        &'static self,
        agent: &Agent,
        call: ToolCall,
    ) -> Result<ToolReply, Refusal> {
        let (mut in_progress, open) = (self.begin_call(&call.tool, &call.arguments), call.open);
        let value = self.carry_out_call(agent, call).await;
        in_progress.failure = match &value {
            Ok(Value { result: Ok(_), .. }) => None,
            Ok(Value {
                result: Err(refusal),
                ..
            })
            | Err(refusal) => Some(refusal.clone()),
        };
        if open {
            Ok(self.hand_over(agent, value?))
        } else {
            agent.sealed_store.seal(value?).map(ToolReply::Sealed)
        }
    }

    /// Why the call would be held, if it would. That is audited, since it may never be made.
    pub(crate) async fn check(
        &'static self,
        agent: &Agent,
        name: &str,
        arguments: Blob,
    ) -> Result<Option<String>, Refusal> {
        let ((tool, _), given) = (self.find_tool(agent, name)?, self.taint(agent.actor));
        let (arguments, found) = self.assemble(agent, &tool, arguments, &[], &given).await?;
        let call = self.to_judge(agent, &tool, found.as_ref(), &given);
        let Ruling::Hold(why) = self.judge_call(agent, call) else {
            return Ok(None);
        };
        self.record(Event::Held {
            role: MAIN.into(),
            action: format!("call {name}"),
            why: why.clone(),
            digest: cofferdam_audit::hash(&arguments.to_vec().map_err(cause)?),
        });
        Ok(Some(why))
    }

    async fn carry_out_call(
        &'static self,
        agent: &Agent,
        call: ToolCall,
    ) -> Result<Value, Refusal> {
        let ToolCall {
            tool: name,
            arguments,
            inputs,
            open,
            items,
            progress,
            reviews,
        } = call;
        let (tool, rule) = self.find_tool(agent, &name)?;
        if inputs.len() > MAX_INPUTS {
            return Err(format!("a call may be given at most {MAX_INPUTS} sealed values").into());
        }
        let mut given = self.taint(agent.actor);
        for input in &inputs {
            given.absorb(&agent.sealed_store.get(*input)?.taint);
        }

        let reviews = reviews.filter(|_| agent.conversation.answers_reviews());
        let report = Rc::new(CallReport::new(progress.filter(|_| open), reviews));
        let concerned = || Rc::new(RefCell::new(vec![report.clone()]));
        let value = match self
            .assemble(agent, &tool, arguments, &inputs, &given)
            .await
        {
            Err(why) => Value {
                taint: given,
                result: Err(why.into()),
            },
            Ok((arguments, found)) => {
                let cleared = self.clear(agent, &tool, &arguments, found.as_ref(), &given);
                let (pre_approved, allowance) = concerning(concerned(), cleared).await?;
                self.require_description(&tool).await?;
                let allowed =
                    self.allow_by_intent(MAIN, format!("call {name}"), rule, allowance, arguments);
                let is_fixed = allowance.is_some() || found.is_some_and(|found| found.is_empty);
                let is_steered = given.untrusted.is_some() && !is_fixed;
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
                let mut value = concerning(
                    concerned(),
                    self.run_call(agent, &tool, allowed, is_steered, context),
                )
                .await;
                report.add_to(&mut value.result);
                value
            }
        };
        self.record_return(name, &value);
        Ok(value)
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

    /// The arguments as the tool will get them, and what is in them if that matters.
    async fn assemble(
        &'static self,
        agent: &Agent,
        tool: &Tool<'static>,
        json: Blob,
        inputs: &[Handle],
        given: &Taint,
    ) -> Result<(Blob, Option<Inspection>), BrokerError> {
        let (role, name) = (&tool.declared, tool.name());
        let others = {
            let authority = agent.conversation.authority.borrow();
            if inputs.is_empty()
                && !cofferdam_flow::minds_arguments(
                    &self.policy().flow,
                    role,
                    given.label(),
                    &authority,
                )
            {
                return Ok((json, None));
            }
            let bounded = authority
                .intent
                .iter()
                .flat_map(|intent| intent.bounded_arguments(&name));
            role.flow.at_most.keys().chain(bounded).cloned().collect()
        };
        let input = |handle: &Handle| Ok((*handle, agent.sealed_store.json(*handle)?));
        let inputs = inputs
            .iter()
            .map(input)
            .collect::<Result<_, BrokerError>>()?;
        let Arguments { json, found } = self
            .inspect(|reply_to| InspectorCommand::Arguments {
                json,
                inputs,
                destinations: role.flow.destinations.clone(),
                others,
                reply_to,
            })
            .await?;
        Ok((json, Some(found)))
    }

    /// Applies the flow rules, and waits for a review if they say so. Also returns the place of the
    /// allowance that the call has used.
    async fn clear(
        &'static self,
        agent: &Agent,
        tool: &Tool<'static>,
        arguments: &Blob,
        found: Option<&Inspection>,
        given: &Taint,
    ) -> Result<(PreApproved, Option<usize>), Refusal> {
        let call = self.to_judge(agent, tool, found, given);
        // Nothing waits between a ruling to go and its use, so two calls cannot share one allowance.
        let (pre_approved, allowance) = match self.judge_call(agent, call) {
            Ruling::Go(pre_approved, allowance) => (pre_approved, allowance),
            Ruling::Hold(why) => {
                let action = format!("call {}", tool.name());
                let review = ReviewRequest {
                    role: MAIN.into(),
                    action: action.clone(),
                    why,
                    notes: notes_on(agent, tool, found),
                    taint: given.clone(),
                    destinations: found
                        .map(|found| found.destinations(&tool.declared.flow))
                        .unwrap_or_default(),
                    scope: found.and_then(|found| cofferdam_flow::scope_of_call(tool, found)),
                };
                let content = async || arguments.try_clone().map_err(cause);
                self.hold_call(Hold { action, review }, content)
                    .await
                    .map_err(Refusal::Denied)?;
                (PreApproved::once_approved(tool.declared.effect()), None)
            }
        };
        agent.conversation.authority.borrow_mut().note_call(
            &call,
            allowance,
            &agent.trusted_values.borrow(),
        );
        self.update_sessions();
        Ok((pre_approved, allowance))
    }

    fn to_judge<'a>(
        &self,
        agent: &Agent,
        tool: &'a Tool<'static>,
        found: Option<&'a Inspection>,
        given: &Taint,
    ) -> Call<'a> {
        Call {
            tool,
            caller: self.taint(agent.actor).label(),
            given: given.label(),
            own: self.own_label(tool.role),
            knows_only_callee: agent.has_no_source_but(tool.role),
            found,
        }
    }

    fn judge_call(&self, agent: &Agent, call: Call) -> Ruling {
        cofferdam_flow::judge_call(
            &self.policy().flow,
            call,
            &agent.trusted_values.borrow(),
            &agent.conversation.authority.borrow(),
        )
    }

    /// `is_steered` says that a stranger could have chosen the arguments.
    async fn run_call(
        &'static self,
        agent: &Agent,
        tool: &Tool<'static>,
        arguments: Allowed<Blob>,
        is_steered: bool,
        context: CallContext<'_>,
    ) -> Value {
        let arguments = arguments.into_action();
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
                    wants_fields: !tool.declared.flow.trusted_fields.is_empty(),
                };
                self.call_server(tool, task, context).await
            }
            None => self.call_function(tool, arguments, context).await,
        };
        let fields = trusted_fields(agent, tool, &value.taint, reads_untrusted_tree);
        if fields.is_empty()
            && !tool.declared.flow.trusted_fields.is_empty()
            && self
                .with_ignored_fields
                .borrow_mut()
                .insert(tool.role.into())
        {
            self.warn(Warning::TrustedFieldsIgnored(tool.role.into()));
        }
        if let Ok(output) = &value.result
            && !fields.is_empty()
            && let (Ok(json), Ok(arguments)) = (output.json.try_clone(), echo)
        {
            let values = self
                .inspect(|reply_to| InspectorCommand::Fields {
                    json,
                    fields: fields.iter().map(|field| field.path.clone()).collect(),
                    arguments,
                    reply_to,
                })
                .await;
            for (field, values) in fields.into_iter().zip(values.unwrap_or_default()) {
                let source = FieldSource {
                    tool: tool.name(),
                    role: tool.role.into(),
                    field,
                    is_steered,
                };
                agent.trusted_values.borrow_mut().add_field(source, &values);
            }
        }
        value
    }
}

/// Those of a result of `tool` that has `taint`.
fn trusted_fields(
    agent: &Agent,
    tool: &Tool,
    taint: &Taint,
    reads_untrusted_tree: bool,
) -> Vec<TrustedField> {
    let (flow, name) = (&tool.declared.flow, tool.name());
    let is_restricted = flow
        .trusted_fields
        .iter()
        .any(|field| !field.only_for.is_empty());
    if flow.returns.untrusted == Some(false) && taint.untrusted.is_none() && !is_restricted {
        let authority = agent.conversation.authority.borrow();
        let wanted = authority
            .intent
            .iter()
            .flat_map(|intent| intent.wanted_fields(&name));
        BTreeSet::from_iter(wanted.chain(["."]))
            .into_iter()
            .map(TrustedField::at)
            .collect()
    } else if reads_untrusted_tree {
        Vec::new()
    } else {
        flow.trusted_fields.clone()
    }
}

/// What a reviewer should know besides the arguments of a call to `tool`.
fn notes_on(agent: &Agent, tool: &Tool, found: Option<&Inspection>) -> Vec<String> {
    let (authority, name) = (agent.conversation.authority.borrow(), tool.name());
    let all = authority
        .intent
        .iter()
        .flat_map(|intent| &intent.allowances)
        .zip(1..);
    let own = all.filter(|((allowance, _), _)| allowance.tool == name);
    let allowances = own.map(|((allowance, used), number)| {
        format!("allowance {number}: {allowance} ({used} used)")
    });
    let links = found.iter().flat_map(|found| &found.links);
    let links =
        links.map(|link| format!("a mail or chat program could make a link of {}", link.text));
    allowances
        .chain(links)
        .take(MAX_NOTES)
        .map(|note| shortened(&note, 1000).into())
        .collect()
}
