//! Anthropic's Messages API.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_policy::Model;
use cofferdam_protocol::model::{Completion, Message, Thought, ToolCall, ToolResult, Turn};
use serde_json::{Value, json};

use super::tools::parameters;
use super::{Assembly, Original, Stop, list, past_arguments, text};

pub const VERSION: &str = "2023-06-01";

/// The API insists on a number, and thinking comes out of it. Older models take only the smaller ones.
const MAX_TOKENS: [u32; 4] = [64_000, 32_000, 8192, 4096];

/// What is asked for until the endpoint refuses it.
#[derive(Clone, Copy)]
pub struct Options {
    pub is_cached: bool,
    max_tokens: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            is_cached: true,
            max_tokens: MAX_TOKENS[0],
        }
    }
}

impl Options {
    /// Returns whether there was a lower one.
    pub fn lower_max_tokens(&mut self) -> bool {
        MAX_TOKENS
            .into_iter()
            .find(|lower| *lower < self.max_tokens)
            .map(|lower| self.max_tokens = lower)
            .is_some()
    }
}

pub fn request(model: &Model, turn: &Turn, originals: &[Original], options: Options) -> Value {
    let message = |message: &Message| match message {
        Message::User(text) => json!({ "role": "user", "content": text }),
        Message::Assistant(completion) => {
            let content =
                Original::of(completion, originals).unwrap_or_else(|| assistant(completion));
            json!({ "role": "assistant", "content": content })
        }
        Message::Results(results) => {
            json!({ "role": "user", "content": results.iter().map(result).collect::<Value>() })
        }
    };
    // An empty reply is refused in a history, but two turns of the user's in a row are not.
    let messages: Value = turn
        .messages
        .iter()
        .map(message)
        .filter(|message| message["content"] != json!([]))
        .collect();
    let max_tokens = model.max_tokens.unwrap_or(options.max_tokens);
    let mut request = json!({ "model": model.name, "max_tokens": max_tokens, "stream": true, "messages": messages });
    if options.is_cached {
        request["cache_control"] = json!({ "type": "ephemeral" });
    }
    if !turn.system.is_empty() {
        request["system"] = turn.system.as_str().into();
    }
    if !turn.tools.is_empty() {
        request["tools"] = turn.tools.iter().map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": parameters(&tool.schema) })).collect();
    }
    request
}

fn assistant(completion: &Completion) -> Vec<Value> {
    let thoughts = completion.thoughts.iter().map(|thought| match thought {
        Thought::Signed { text, signature } => {
            json!({ "type": "thinking", "thinking": text, "signature": signature })
        }
        Thought::Redacted(data) => json!({ "type": "redacted_thinking", "data": data }),
    });
    let calls = completion.calls.iter().map(|call| json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": past_arguments(&call.arguments) }));
    thoughts
        .chain(text_block(&completion.text))
        .chain(calls)
        .collect()
}

fn result(result: &ToolResult) -> Value {
    let content = match &result.image {
        None => result.text.as_str().into(),
        Some((media_type, bytes)) => {
            let source = json!({ "type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(bytes) });
            text_block(&result.text)
                .into_iter()
                .chain([json!({ "type": "image", "source": source })])
                .collect::<Value>()
        }
    };
    json!({ "type": "tool_result", "tool_use_id": result.call_id, "is_error": result.is_error, "content": content })
}

/// A blank one is refused.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }))
}

/// A content block as it started, and what its deltas have added.
#[derive(Default)]
struct Block {
    start: Value,
    body: String,
    signature: String,
}

impl Block {
    fn add_to(&self, completion: &mut Completion) {
        let Self {
            start,
            body,
            signature,
        } = self;
        let field = |key: &str| text(&start[key]).to_owned();
        match text(&start["type"]) {
            "text" => completion.text.extend([text(&start["text"]), body]),
            "thinking" => completion.thoughts.push(Thought::Signed {
                text: field("thinking") + body,
                signature: field("signature") + signature,
            }),
            "redacted_thinking" => completion.thoughts.push(Thought::Redacted(field("data"))),
            "tool_use" => {
                let arguments = if body.is_empty() {
                    start["input"].to_string()
                } else {
                    body.clone()
                };
                completion.calls.push(ToolCall {
                    id: field("id"),
                    name: field("name"),
                    arguments,
                });
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Reply {
    blocks: BTreeMap<u64, Block>,
    stop_reason: Option<String>,
    stop_details: Value,
}

impl Assembly for Reply {
    fn add(&mut self, event: &Value) -> String {
        let (index, delta) = (event["index"].as_u64().unwrap_or_default(), &event["delta"]);
        match text(&event["type"]) {
            "content_block_start" => {
                self.blocks.entry(index).or_default().start = event["content_block"].clone();
                return text(&event["content_block"]["text"]).into();
            }
            "content_block_delta" => {
                let block = self.blocks.entry(index).or_default();
                block
                    .body
                    .extend(["text", "partial_json", "thinking"].map(|key| text(&delta[key])));
                block.signature += text(&delta["signature"]);
                return text(&delta["text"]).into();
            }
            "message_delta" if let Some(reason) = delta["stop_reason"].as_str() => {
                (self.stop_reason, self.stop_details) =
                    (Some(reason.into()), delta["stop_details"].clone())
            }
            // Pings, and whatever the API adds later.
            _ => {}
        }
        String::new()
    }

    fn add_whole(&mut self, reply: &Value) -> String {
        let blocks = list(&reply["content"]);
        self.blocks = (0..)
            .zip(blocks.iter().map(|start| Block {
                start: start.clone(),
                ..Block::default()
            }))
            .collect();
        self.stop_reason = reply["content"]
            .is_array()
            .then(|| text(&reply["stop_reason"]).into());
        self.stop_details = reply["stop_details"].clone();
        blocks.iter().map(|block| text(&block["text"])).collect()
    }

    fn stop(&self) -> Stop<'_> {
        match self.stop_reason.as_deref().unwrap_or_default() {
            "" | "end_turn" | "tool_use" | "stop_sequence" => Stop::Finished,
            "max_tokens" | "model_context_window_exceeded" => Stop::OutOfTokens,
            "refusal" => Stop::Refused(
                self.stop_details["explanation"]
                    .as_str()
                    .unwrap_or("it gave no reason"),
            ),
            other => Stop::Other(other),
        }
    }

    fn original(&self) -> Option<Original> {
        let (mut original, mut is_interleaved) = (Original::default(), false);
        for block in self.blocks.values() {
            let mut part = Completion::default();
            block.add_to(&mut part);
            is_interleaved |=
                !part.thoughts.is_empty() && original.content.len() > original.thoughts.len();
            original.content.extend(assistant(&part));
            original.thoughts.extend(part.thoughts);
        }
        is_interleaved.then_some(original)
    }

    fn finish(self: Box<Self>, saw_done: bool) -> Option<Completion> {
        let mut completion = (self.stop_reason.is_some() || saw_done).then(Completion::default)?;
        self.blocks
            .values()
            .for_each(|block| block.add_to(&mut completion));
        Some(completion)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_reply_is_left_out_of_the_history() {
        let messages = [
            Message::User("one".into()),
            Message::Assistant(Completion::default()),
            Message::User("two".into()),
        ];
        let turn = Turn {
            messages: messages.into(),
            ..Turn::default()
        };
        let sent = request(
            &Model::new("claude-x", None, None).unwrap(),
            &turn,
            &[],
            Options::default(),
        );
        assert_eq!(
            sent["messages"],
            json!([{ "role": "user", "content": "one" }, { "role": "user", "content": "two" }])
        );
    }
}
