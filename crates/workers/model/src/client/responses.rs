//! OpenAI's Responses API. Nothing is stored at the provider, so each request has the whole conversation.

use cofferdam_policy::Model;
use cofferdam_protocol::model::{Completion, Message, Thought, ToolCall, Turn};
use serde_json::{Value, json};

use super::openai::image_url;
use super::tools::parameters;
use super::{Assembly, Original, Stop, list, past_arguments, text};

/// The models from before reasoning, which chat completions serve in full.
pub fn is_older(model: &Model) -> bool {
    ["gpt-3", "gpt-4", "chatgpt-4"]
        .iter()
        .any(|family| model.name.trim_start_matches("ft:").starts_with(family))
}

pub fn request(model: &Model, turn: &Turn, originals: &[Original]) -> Value {
    let mut input = Vec::new();
    for message in &turn.messages {
        match message {
            Message::User(text) => input.push(json!({ "role": "user", "content": text })),
            Message::Assistant(completion) => {
                input.extend(
                    Original::of(completion, originals).unwrap_or_else(|| assistant(completion)),
                );
            }
            Message::Results(results) => {
                for result in results {
                    input.push(json!({ "type": "function_call_output", "call_id": result.call_id, "output": result.text }));
                }
                let image =
                    |url| json!({ "type": "input_image", "image_url": url, "detail": "auto" });
                let images: Vec<Value> = results.iter().filter_map(image_url).map(image).collect();
                input.extend(
                    (!images.is_empty()).then(|| json!({ "role": "user", "content": images })),
                );
            }
        }
    }
    let mut request =
        json!({ "model": model.name, "stream": true, "store": false, "input": input });
    if !is_older(model) {
        request["include"] = json!(["reasoning.encrypted_content"]);
    }
    if !turn.system.is_empty() {
        request["instructions"] = turn.system.as_str().into();
    }
    if !turn.tools.is_empty() {
        // A strict schema could have no optional arguments.
        let tools = turn.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": parameters(&tool.schema),
                "strict": false,
            })
        });
        request["tools"] = tools.collect();
    }
    if let Some(most) = model.max_tokens {
        request["max_output_tokens"] = most.into();
    }
    request
}

fn assistant(completion: &Completion) -> Vec<Value> {
    let said = (!completion.text.is_empty())
        .then(|| json!({ "role": "assistant", "content": completion.text }));
    let calls = completion.calls.iter().map(|call| {
        let arguments = past_arguments(&call.arguments).to_string();
        json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments })
    });
    said.into_iter().chain(calls).collect()
}

#[derive(Default)]
pub struct Reply {
    items: Vec<Value>,
    /// The response as its last event gave it.
    last: Option<Value>,
    has_streamed_text: bool,
}

impl Reply {
    fn items_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.items.iter().filter(move |item| item["type"] == kind)
    }

    fn parts(&self) -> impl Iterator<Item = &Value> {
        self.items_of("message")
            .flat_map(|message| list(&message["content"]))
    }

    fn said(&self) -> String {
        self.parts().map(|part| text(&part["text"])).collect()
    }

    fn thoughts(&self) -> Vec<Thought> {
        let encrypted = self
            .items_of("reasoning")
            .filter_map(|item| item["encrypted_content"].as_str());
        encrypted
            .map(|content| Thought::Redacted(content.into()))
            .collect()
    }
}

impl Assembly for Reply {
    fn add(&mut self, event: &Value) -> String {
        match text(&event["type"]) {
            "response.output_text.delta" => {
                self.has_streamed_text = true;
                return text(&event["delta"]).into();
            }
            "response.output_item.done" => self.items.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => {
                return self.add_whole(&event["response"]);
            }
            _ => {}
        }
        String::new()
    }

    fn add_whole(&mut self, reply: &Value) -> String {
        if let whole @ [_, ..] = list(&reply["output"]) {
            self.items = whole.into();
        }
        self.last = (reply["id"].is_string() || reply["output"].is_array()).then(|| reply.clone());
        if self.has_streamed_text {
            String::new()
        } else {
            self.said()
        }
    }

    fn stop(&self) -> Stop<'_> {
        if let Some(why) = self.parts().find_map(|part| part["refusal"].as_str()) {
            return Stop::Refused(why);
        }
        let Some(last) = &self.last else {
            return Stop::Finished;
        };
        match (
            text(&last["status"]),
            text(&last["incomplete_details"]["reason"]),
        ) {
            (_, "max_output_tokens") => Stop::OutOfTokens,
            (_, "content_filter") => Stop::Refused("its content filter stopped the reply"),
            ("completed" | "", "") => Stop::Finished,
            (status, "") => Stop::Other(status),
            (_, reason) => Stop::Other(reason),
        }
    }

    /// Each piece of reasoning must go back just before the item that it led to.
    fn original(&self) -> Option<Original> {
        let is_wanted = |item: &&Value| {
            item["type"] == "message"
                || item["type"] == "function_call"
                || item["encrypted_content"].is_string()
        };
        Some(Original {
            thoughts: self.thoughts(),
            content: self.items.iter().filter(is_wanted).cloned().collect(),
        })
    }

    fn finish(self: Box<Self>, _: bool) -> Option<Completion> {
        self.last.as_ref()?;
        let call = |item: &Value| ToolCall {
            id: text(&item["call_id"]).into(),
            name: text(&item["name"]).into(),
            arguments: text(&item["arguments"]).into(),
        };
        let calls = self.items_of("function_call").map(call).collect();
        Some(Completion {
            text: self.said(),
            calls,
            thoughts: self.thoughts(),
            ..Completion::default()
        })
    }
}
