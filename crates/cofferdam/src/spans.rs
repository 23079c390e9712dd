//! `tracing` spans for a run, its turns and its calls, named as OpenTelemetry's conventions for generative AI have it.
//!
//! No span has a prompt, an argument or a result.

use std::cell::RefCell;
use std::collections::HashMap;

use cofferdam_policy::{Api, Model};
use cofferdam_protocol::activity::Activity;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::one_line;
use tracing::field::Empty;
use tracing::{Span, info_span};

/// A child of the caller's present span.
pub fn for_run(session: Option<&str>) -> Span {
    info_span!(
        target: "cofferdam",
        "invoke_agent",
        gen_ai.operation.name = "invoke_agent",
        gen_ai.provider.name = Empty,
        gen_ai.request.model = Empty,
        gen_ai.conversation.id = session,
        "error.type" = Empty,
        otel.status_code = Empty,
    )
}

pub fn note_error(span: &Span, kind: &str) {
    span.record("error.type", kind)
        .record("otel.status_code", "ERROR");
}

pub struct Spans {
    run: Span,
    provider: &'static str,
    model: String,
    open: RefCell<HashMap<u64, Span>>,
}

impl Spans {
    pub fn new(run: Span, model: Option<&Model>) -> Self {
        let provider = match model.map(|model| model.api) {
            Some(Api::Anthropic) => "anthropic",
            _ => "openai",
        };
        if let Some(model) = model {
            run.record("gen_ai.provider.name", provider)
                .record("gen_ai.request.model", &model.name);
        }
        Self {
            run,
            provider,
            model: model.map(|model| model.name.clone()).unwrap_or_default(),
            open: RefCell::default(),
        }
    }

    pub fn note(&self, activity: &Activity) {
        let mut open = self.open.borrow_mut();
        match activity {
            Activity::TurnBegan { number } => _ = open.insert(*number, self.for_turn()),
            Activity::CallBegan { number, tool, .. } => {
                open.insert(*number, self.for_call(*number, &one_line(tool)));
            }
            Activity::TurnEnded {
                number,
                usage,
                has_failed,
            } => {
                let Some(span) = open.remove(number) else {
                    return;
                };
                span.record("gen_ai.usage.input_tokens", usage.input_tokens)
                    .record("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
                    .record("gen_ai.usage.output_tokens", usage.output_tokens);
                if *has_failed {
                    note_error(&span, "failed");
                }
            }
            Activity::CallEnded { number, failure } => match (open.remove(number), failure) {
                (Some(span), Some(Refusal::Denied(_))) => note_error(&span, "denied"),
                (Some(span), Some(Refusal::Failed(_))) => note_error(&span, "failed"),
                _ => {}
            },
            Activity::Streamed(_) => {}
        }
    }

    fn for_turn(&self) -> Span {
        info_span!(
            target: "cofferdam",
            parent: &self.run,
            "chat",
            otel.name = format!("chat {}", self.model),
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = self.provider,
            gen_ai.request.model = self.model,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        )
    }

    fn for_call(&self, number: u64, tool: &str) -> Span {
        info_span!(
            target: "cofferdam",
            parent: &self.run,
            "execute_tool",
            otel.name = format!("execute_tool {tool}"),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = tool,
            gen_ai.tool.call.id = number.to_string(),
            "error.type" = Empty,
            otel.status_code = Empty,
        )
    }
}
