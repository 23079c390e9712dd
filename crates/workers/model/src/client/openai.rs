//! The chat completions API, as OpenAI and the servers that imitate it speak it.

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_policy::Model;
use cofferdam_protocol::model::{Completion, Message, Thought, ToolCall, ToolResult, Turn};
use serde_json::{Value, json};

use super::tools::parameters;
use super::{Assembly, Original, Stop, list, past_arguments, text};

pub fn is_at_openai(model: &Model) -> bool {
    model.origin.host.to_string().ends_with(".openai.com")
}

pub fn request(model: &Model, turn: &Turn, originals: &[Original]) -> Value {
    let mut messages = Vec::from_iter(
        (!turn.system.is_empty()).then(|| json!({ "role": "system", "content": turn.system })),
    );
    for message in &turn.messages {
        match message {
            Message::User(text) => messages.push(json!({ "role": "user", "content": text })),
            Message::Assistant(completion) => messages.push(assistant(completion, originals)),
            Message::Results(results) => {
                messages.extend(results.iter().map(|result| json!({ "role": "tool", "tool_call_id": result.call_id, "content": result.text })));
                // Only a user's message can hold a picture.
                let images: Vec<Value> = results
                    .iter()
                    .filter_map(image_url)
                    .map(|url| json!({ "type": "image_url", "image_url": { "url": url } }))
                    .collect();
                messages.extend(
                    (!images.is_empty()).then(|| json!({ "role": "user", "content": images })),
                );
            }
        }
    }
    let mut request = json!({ "model": model.name, "stream": true, "messages": messages });
    if !turn.tools.is_empty() {
        let functions = turn.tools.iter().map(|tool| json!({ "name": tool.name, "description": tool.description, "parameters": parameters(&tool.schema) }));
        request["tools"] = functions
            .map(|function| json!({ "type": "function", "function": function }))
            .collect();
    }
    if let Some(most) = model.max_tokens {
        // OpenAI's newer models refuse the name that every other server knows.
        let is_openai =
            is_at_openai(model) || model.origin.host.to_string().ends_with(".openai.azure.com");
        request[if is_openai {
            "max_completion_tokens"
        } else {
            "max_tokens"
        }] = most.into();
    }
    request
}

fn assistant(completion: &Completion, originals: &[Original]) -> Value {
    let mut message = json!({ "role": "assistant", "content": completion.text });
    if let Some(details) = Original::of(completion, originals) {
        message["reasoning_details"] = details.into();
    }
    if !completion.calls.is_empty() {
        let function = |call: &ToolCall| json!({ "name": call.name, "arguments": past_arguments(&call.arguments).to_string() });
        message["tool_calls"] = completion
            .calls
            .iter()
            .map(|call| json!({ "id": call.id, "type": "function", "function": function(call) }))
            .collect();
        // DeepSeek wants its reasoning back with the calls, and Gemini its signature on the first.
        for thought in &completion.thoughts {
            match thought {
                Thought::Signed { text, signature } if signature.is_empty() => {
                    message["reasoning_content"] = text.as_str().into()
                }
                Thought::Signed { signature, .. } => {
                    message["tool_calls"][0]["extra_content"] =
                        json!({ "google": { "thought_signature": signature } })
                }
                Thought::Redacted(_) => {}
            }
        }
    }
    message
}

/// Always a `data:` URL, and of a type that is checked, so that the provider fetches nothing.
pub fn image_url(result: &ToolResult) -> Option<String> {
    let (media_type, bytes) = result
        .image
        .as_ref()
        .filter(|(media_type, _)| ["image/png", "image/jpeg"].contains(&media_type.as_str()))?;
    Some(format!(
        "data:{media_type};base64,{}",
        BASE64_STANDARD.encode(bytes)
    ))
}

#[derive(Default)]
pub struct Reply {
    completion: Completion,
    /// The `index` that the server gave each call.
    indices: Vec<Option<u64>>,
    reasoning: Option<String>,
    signature: Option<String>,
    /// OpenRouter's form of reasoning, which it wants back as it came.
    details: Vec<Value>,
    finish_reason: Option<String>,
}

impl Reply {
    fn add_part(&mut self, choice: &Value, part: &Value) -> String {
        list(&part["tool_calls"])
            .iter()
            .for_each(|call| self.add_call(call));
        list(&part["reasoning_details"])
            .iter()
            .for_each(|detail| self.add_detail(detail));
        if let Some(reason) = choice["finish_reason"]
            .as_str()
            .filter(|reason| !reason.is_empty())
        {
            self.finish_reason = Some(reason.to_ascii_lowercase());
        }
        if let Some(more) = part["reasoning_content"].as_str() {
            self.reasoning.get_or_insert_default().push_str(more);
        }
        let blocks = list(&part["content"])
            .iter()
            .filter(|block| block["type"] == "text")
            .map(|block| text(&block["text"]));
        let said: String = blocks
            .chain([text(&part["content"]), text(&part["refusal"])])
            .collect();
        self.completion.text += &said;
        said
    }

    /// Text and summaries stream in as pieces of one detail.
    fn add_detail(&mut self, piece: &Value) {
        let is_same = |last: &&mut Value| {
            last["type"] == piece["type"]
                && last["index"] == piece["index"]
                && piece["data"].is_null()
        };
        let (Some(Value::Object(last)), Some(fields)) =
            (self.details.last_mut().filter(is_same), piece.as_object())
        else {
            return self.details.push(piece.clone());
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match (last.get_mut(key), key.as_str()) {
                (Some(Value::String(start)), "text" | "summary") => *start += text(value),
                _ => drop(last.insert(key.clone(), value.clone())),
            }
        }
    }

    fn thoughts(&self) -> Vec<Thought> {
        let thoughts = [
            self.reasoning.clone().map(|text| Thought::Signed {
                text,
                signature: String::new(),
            }),
            self.signature.clone().map(|signature| Thought::Signed {
                text: String::new(),
                signature,
            }),
            (!self.details.is_empty()).then(|| Thought::Redacted(json!(self.details).to_string())),
        ];
        thoughts.into_iter().flatten().collect()
    }

    /// Some servers leave the index out, or give every call the same, so a new id starts a call too.
    fn add_call(&mut self, part: &Value) {
        if let Some(signature) = part["extra_content"]["google"]["thought_signature"].as_str() {
            self.signature.get_or_insert_with(|| signature.into());
        }
        let (calls, index, id, function) = (
            &mut self.completion.calls,
            part["index"].as_u64(),
            text(&part["id"]),
            &part["function"],
        );
        let name = text(&function["name"]);
        let known = self
            .indices
            .iter()
            .rposition(|known| index.is_none() || *known == index);
        let continues = |call: &ToolCall| {
            if id.is_empty() {
                index.is_some() || name.is_empty()
            } else {
                call.id == id || call.id.is_empty()
            }
        };
        let position = known
            .filter(|known| continues(&calls[*known]))
            .unwrap_or_else(|| {
                self.indices.push(index);
                calls.push(ToolCall {
                    id: String::new(),
                    name: String::new(),
                    arguments: String::new(),
                });
                calls.len() - 1
            });
        let call = &mut calls[position];
        if !id.is_empty() {
            call.id = id.into();
        }
        if call.name != name {
            call.name += name;
        }
        match &function["arguments"] {
            Value::String(piece) => call.arguments += piece,
            Value::Null => {}
            whole => call.arguments = whole.to_string(),
        }
    }
}

impl Assembly for Reply {
    fn add(&mut self, event: &Value) -> String {
        self.add_part(&event["choices"][0], &event["choices"][0]["delta"])
    }

    fn add_whole(&mut self, reply: &Value) -> String {
        let choice = &reply["choices"][0];
        self.finish_reason = choice["message"].is_object().then(String::new);
        self.add_part(choice, &choice["message"])
    }

    fn stop(&self) -> Stop<'_> {
        match self.finish_reason.as_deref().unwrap_or_default() {
            "" | "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use"
            | "stop_sequence" | "eos" | "eos_token" => Stop::Finished,
            "length" | "max_tokens" | "model_length" => Stop::OutOfTokens,
            "content_filter" => Stop::Refused("its content filter stopped the reply"),
            other => Stop::Other(other),
        }
    }

    fn original(&self) -> Option<Original> {
        (!self.details.is_empty()).then(|| Original {
            thoughts: self.thoughts(),
            content: self.details.clone(),
        })
    }

    fn finish(self: Box<Self>, saw_done: bool) -> Option<Completion> {
        let thoughts = self.thoughts();
        (self.finish_reason.is_some() || saw_done).then_some(Completion {
            thoughts,
            ..self.completion
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_tokens_has_the_name_that_the_provider_knows() {
        for (url, key) in [
            ("https://api.openai.com/v1", "max_completion_tokens"),
            ("https://eu.api.openai.com/v1", "max_completion_tokens"),
            (
                "https://made-up.openai.azure.com/openai/v1",
                "max_completion_tokens",
            ),
            ("http://127.0.0.1:8080/v1", "max_tokens"),
        ] {
            let model = Model {
                max_tokens: Some(9),
                ..Model::new("x", None, Some(url)).unwrap()
            };
            assert_eq!(request(&model, &Turn::default(), &[])[key], 9, "{url}");
        }
    }
}
