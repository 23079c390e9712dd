//! Testing your own agent, with no key and no network.
//!
//! ```no_run
//! use cofferdam::testing::ScriptedModel;
//! use cofferdam::{App, Verdict};
//!
//! fn app() -> App {
//!     App::with_policy_file("agent.toml").agent(cofferdam::converse)
//! }
//! cofferdam::test_entry!(app);
//!
//! let script = ScriptedModel::new().call("shell", serde_json::json!({ "command": "ls" })).say("Done.");
//! let launcher = app().enter().model(script.start()?).reviewer(|_| Verdict::Deny).quiet();
//! assert_eq!(launcher.task("List the files.").run::<String>()?, "Done.");
//! assert!(script.results()[0].contains("Cargo.toml"));
//! # Ok::<(), cofferdam::Error>(())
//! ```

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cofferdam_worker::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Api, Model};

/// A stand-in for a model, which gives its replies in order whatever it is asked. The agent, its
/// sub-agents and readers all take theirs from the same list. It is served on loopback, so the real
/// model client, broker and workers are tested.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ScriptedModel(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    replies: VecDeque<Value>,
    requests: Vec<Value>,
}

impl ScriptedModel {
    /// One with no replies yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a reply that calls `tool`.
    pub fn call(self, tool: &str, arguments: impl Serialize) -> Self {
        let function = json!({ "name": tool, "arguments": json!(arguments).to_string() });
        self.script()
            .replies
            .push_back(json!({ "tool_calls": [{ "type": "function", "function": function }] }));
        self
    }

    /// Adds a reply that is only `text`. That ends a conversation, or is a reader's answer.
    pub fn say(self, text: &str) -> Self {
        self.script().replies.push_back(json!({ "content": text }));
        self
    }

    /// Serves it until the process ends, and returns the model for [`Launcher::model`](crate::Launcher::model).
    pub fn start(&self) -> Result<Model> {
        let this = self.clone();
        let port = crate::loopback::start(move |request| {
            let mut script = this.script();
            script
                .requests
                .push(serde_json::from_str(request).unwrap_or_default());
            let message = script
                .replies
                .pop_front()
                .unwrap_or(json!({ "content": "[the script has no more replies]" }));
            (
                "application/json",
                json!({ "choices": [{ "message": message }] }).to_string(),
            )
        })?;
        Ok(Model {
            api: Some(Api::OpenAi),
            base_url: Some(format!("http://127.0.0.1:{port}")),
            ..Model::named("scripted")
        })
    }

    /// The tools' results in the last request, oldest first. A failure starts with `error: `.
    pub fn results(&self) -> Vec<String> {
        let script = self.script();
        let messages = script
            .requests
            .last()
            .and_then(|request| request["messages"].as_array());
        let results = messages
            .into_iter()
            .flatten()
            .filter(|message| message["role"] == "tool");
        results
            .map(|message| message["content"].as_str().unwrap_or_default().into())
            .collect()
    }

    /// Whether any request has held `text`.
    pub fn has_seen(&self, text: &str) -> bool {
        let written = json!(text).to_string();
        self.script()
            .requests
            .iter()
            .any(|request| request.to_string().contains(&written[1..written.len() - 1]))
    }
}
