//! A scripted model, which streams as each API's specification says.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::server::{Server, respond};
use super::{KEY, Scene};

pub const APIS: [&str; 2] = ["openai", "anthropic"];

#[derive(Clone)]
pub enum Reply {
    Text(String),
    /// Each tool's name, and its arguments as the model wrote them.
    Calls(Vec<(String, String)>),
    Status(u16, &'static [(&'static str, &'static str)]),
    /// A stream that stops in the middle.
    Cut,
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply::Calls(vec![(tool.into(), arguments.to_string())])
}

pub fn shell(command: &str) -> Reply {
    call("shell", json!({ "command": command }))
}

pub struct Model {
    pub server: Server,
    api: &'static str,
}

impl Model {
    /// Gives `replies` in order, and then says "done".
    pub fn start(api: &'static str, replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies = Mutex::new(replies.into_iter().collect::<Vec<_>>().into_iter());
        let server = Server::start(move |_, client| {
            let reply = replies
                .lock()
                .unwrap()
                .next()
                .unwrap_or(Reply::Text("done".into()));
            send(api, &reply, client);
        });
        Self { server, api }
    }

    pub fn agent(&self, scene: &Scene, flags: &[&str]) -> Command {
        self.agent_for(scene, flags, "the task")
    }

    pub fn agent_for(&self, scene: &Scene, flags: &[&str], task: &str) -> Command {
        let url = self.server.url();
        let mut command = scene.cofferdam(
            &[
                &[
                    "agent",
                    "--model=scripted",
                    "--api",
                    self.api,
                    "--base-url",
                    &url,
                ],
                flags,
                &[task],
            ]
            .concat(),
        );
        command
            .env("OPENAI_API_KEY", KEY)
            .env("ANTHROPIC_API_KEY", KEY);
        command
    }

    /// The text of every tool result in the last request.
    pub fn results(&self) -> Vec<String> {
        let request = self.server.requests().last().unwrap().json();
        let messages = request["messages"].as_array().unwrap().iter();
        let parts = messages.flat_map(|message| {
            message["content"]
                .as_array()
                .map_or(vec![message], |blocks| blocks.iter().collect())
        });
        let results = parts.filter(|part| part["role"] == "tool" || part["type"] == "tool_result");
        results
            .map(|result| {
                result["content"]
                    .as_str()
                    .map_or(result["content"].to_string(), String::from)
            })
            .collect()
    }
}

pub fn send(api: &str, reply: &Reply, client: &mut TcpStream) {
    let (text, calls) = match reply {
        Reply::Status(status, headers) => {
            return respond(
                client,
                *status,
                headers,
                r#"{"error":{"message":"scripted trouble"}}"#,
            );
        }
        Reply::Text(text) => (text.as_str(), &[][..]),
        Reply::Calls(calls) => ("", &calls[..]),
        Reply::Cut => ("this will be cut off", &[][..]),
    };
    let mut events = if api == "openai" {
        openai(text, calls)
    } else {
        anthropic(text, calls)
    };
    if let Reply::Cut = reply {
        events.truncate(3);
    }
    _ = client.write_all(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
    );
    events
        .iter()
        .for_each(|event| _ = client.write_all(event.as_bytes()));
}

fn fragments(text: &str) -> Vec<String> {
    text.chars()
        .collect::<Vec<_>>()
        .chunks(7)
        .map(String::from_iter)
        .collect()
}

fn openai(text: &str, calls: &[(String, String)]) -> Vec<String> {
    let mut deltas: Vec<Value> = fragments(text)
        .iter()
        .map(|piece| json!({ "role": "assistant", "content": piece }))
        .collect();
    for (index, (name, _)) in calls.iter().enumerate() {
        let start = json!({ "index": index, "id": format!("id{index}"), "type": "function", "function": { "name": name, "arguments": "" } });
        deltas.push(json!({ "tool_calls": [start] }));
    }
    for (index, (_, arguments)) in calls.iter().enumerate().rev() {
        deltas.extend(
            fragments(arguments).iter().map(
                |piece| json!({ "tool_calls": [{ "index": index, "function": { "arguments": piece } }] }),
            ),
        );
    }
    let last = json!({ "index": 0, "delta": {}, "finish_reason": if calls.is_empty() { "stop" } else { "tool_calls" } });
    let choices = deltas
        .iter()
        .map(|delta| json!({ "index": 0, "delta": delta, "finish_reason": null }))
        .chain([last]);
    choices
        .map(|choice| {
            format!(
                "data: {}\n\n",
                json!({ "object": "chat.completion.chunk", "choices": [choice] })
            )
        })
        .chain(["data: [DONE]\n\n".into()])
        .collect()
}

fn anthropic(text: &str, calls: &[(String, String)]) -> Vec<String> {
    // Claude Code drops a call whose id it has met before.
    let turn = fastrand::u32(..);
    let message = json!({ "id": format!("msg{turn}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": { "input_tokens": 1, "output_tokens": 1 } });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    let said = (!text.is_empty()).then(|| {
        (
            json!({ "type": "text", "text": "" }),
            "text_delta",
            "text",
            text,
        )
    });
    let used = calls.iter().enumerate().map(|(index, (name, arguments))| {
        (
            json!({ "type": "tool_use", "id": format!("id{turn}_{index}"), "name": name, "input": {} }),
            "input_json_delta",
            "partial_json",
            arguments.as_str(),
        )
    });
    for (index, (start, kind, key, body)) in said.into_iter().chain(used).enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.extend(fragments(body).iter().map(|piece| json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, key: piece } })));
        events.extend([
            json!({ "type": "ping" }),
            json!({ "type": "content_block_stop", "index": index }),
        ]);
    }
    let reason = if calls.is_empty() {
        "end_turn"
    } else {
        "tool_use"
    };
    events.extend([json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 1 } }), json!({ "type": "message_stop" })]);
    events
        .iter()
        .map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap()
            )
        })
        .collect()
}
