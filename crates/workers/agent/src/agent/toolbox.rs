//! The agent's tools as a model sees them, whether that model is ours or an MCP client's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_policy::JOIN;
use cofferdam_protocol::model::ToolDescription;
use cofferdam_protocol::worker::{AgentRequest, Description, Powers, Progress, ToolCall};
use cofferdam_worker::Result;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::own_tools::{SEAL, Shelf, seal_schema};
use super::{Schema, tool_call};
use crate::AgentContext;
use crate::agent::description::{describe, is_object};
use crate::tools::{READING_TOOLS, cut};

/// All that a model is told beforehand.
pub struct Catalog {
    pub tools: Vec<Described>,
    /// How the servers say that they should be used.
    pub instructions: String,
    /// The tools that are left out because their servers were slow.
    #[cfg_attr(not(feature = "mcp"), expect(dead_code))]
    pub late: Vec<String>,
}

#[cfg_attr(not(feature = "mcp"), expect(dead_code))]
pub struct Described {
    pub tool: ToolDescription,
    /// What else its server says of it.
    pub details: Value,
    pub powers: Option<Powers>,
}

/// A result.
#[cfg_attr(not(feature = "mcp"), expect(dead_code))]
pub struct Shown {
    pub text: String,
    /// A picture's media type and bytes.
    pub image: Option<(String, Vec<u8>)>,
    /// A server's structured result, as JSON.
    pub structured: Option<Blob>,
}

pub struct Toolbox {
    cx: AgentContext,
    shelf: Shelf,
    /// Readers need a model.
    has_sealing: bool,
    /// The arguments that the user has been told are unknown.
    warned: RefCell<BTreeSet<String>>,
}

impl Toolbox {
    pub fn new(cx: AgentContext) -> Self {
        Self {
            cx,
            shelf: Shelf::default(),
            has_sealing: true,
            warned: RefCell::default(),
        }
    }

    pub fn without_model(cx: AgentContext) -> Self {
        Self {
            has_sealing: false,
            ..Self::new(cx)
        }
    }

    fn can_seal(&self, tool: &str) -> bool {
        self.has_sealing && READING_TOOLS.contains(&tool)
    }

    /// Every tool that can be called now. A server's is left out unless its description is approved,
    /// and comes within `time_limit`.
    pub async fn describe(&self, time_limit: Duration) -> Catalog {
        // Together, so that the servers start side by side.
        let all = join_all(self.cx.0.tools.iter().map(async |(name, schema)| {
            let described = timeout(time_limit, self.describe_one(name, *schema)).await;
            described.map_err(|_| name.to_string())
        }))
        .await;
        let late = all
            .iter()
            .filter_map(|each| each.as_ref().err().cloned())
            .collect();
        let (mut tools, mut by_server) = (Vec::new(), BTreeMap::new());
        for (described, instructions) in all.into_iter().flatten().flatten() {
            if let Some((server, _)) = described
                .tool
                .name
                .split_once(JOIN)
                .filter(|_| !instructions.is_empty())
            {
                by_server.insert(server.to_owned(), instructions);
            }
            tools.push(described);
        }
        tools.extend(
            self.own_tools()
                .into_iter()
                .map(|tool| self.with_details(tool, Value::Null)),
        );
        let sections = by_server
            .iter()
            .map(|(server, text)| format!("The server of the tools {server}{JOIN}* says:\n{text}"));
        Catalog {
            tools,
            late,
            instructions: sections.collect::<Vec<_>>().join("\n\n"),
        }
    }

    /// With its server's instructions, if it has those.
    async fn describe_one(
        &self,
        name: &str,
        schema: Option<Schema>,
    ) -> Option<(Described, String)> {
        let Some(schema) = schema else {
            return self.offered(name).await;
        };
        let mut schema = schema();
        let judged = self.description(name).await?.judged;
        self.warn_of_unknown(name, &judged, &schema);
        if self.can_seal(name) && is_object(&schema) {
            schema["properties"][SEAL] = seal_schema();
        }
        Some((
            self.with_details(describe(name, schema), Value::Null),
            String::new(),
        ))
    }

    fn with_details(&self, tool: ToolDescription, details: Value) -> Described {
        Described {
            powers: self.cx.0.powers.get(&tool.name).copied(),
            tool,
            details,
        }
    }

    fn own_tools(&self) -> Vec<ToolDescription> {
        Shelf::tools(
            &self.cx,
            self.cx.0.tools.iter().any(|(name, _)| self.can_seal(name)),
        )
    }

    async fn description(&self, name: &str) -> Option<Description> {
        let request = |reply_to| AgentRequest::Describe {
            tool: name.into(),
            reply_to,
        };
        self.cx.ask(request).await.ok()
    }

    async fn offered(&self, name: &str) -> Option<(Described, String)> {
        let Description {
            offer,
            instructions,
            judged,
        } = self.description(name).await?;
        let offer = offer?;
        let main: Value = serde_json::from_str(&offer.description).ok()?;
        self.warn_of_unknown(name, &judged, &main["inputSchema"]);
        let tool = ToolDescription {
            name: name.into(),
            description: main["description"].as_str().unwrap_or_default().into(),
            schema: main["inputSchema"].to_string(),
        };
        let details = serde_json::from_str(&offer.details).ok()?;
        Some((self.with_details(tool, details), instructions))
    }

    /// A misspelled destination would leave the real one unchecked.
    fn warn_of_unknown(&self, tool: &str, arguments: &[String], schema: &Value) {
        let Some(known) = schema["properties"].as_object() else {
            return;
        };
        for argument in arguments {
            let first = argument.split('.').next().unwrap_or_default();
            let is_known = ["", "*"].contains(&first) || known.contains_key(first);
            if !is_known && self.warned.borrow_mut().insert(format!("{tool}.{first}")) {
                let known = Vec::from_iter(known.keys());
                tracing::warn!(
                    "the policy or the intent names an argument {first:?} of {tool}, which has only {known:?}"
                );
            }
        }
    }

    /// The broker says on `progress` how the call is getting on.
    pub async fn call(
        &self,
        name: &str,
        mut arguments: Value,
        progress: Option<Channel<Progress, Never>>,
    ) -> Result<Shown> {
        let Self { cx, shelf, .. } = self;
        let output = if self.own_tools().iter().any(|own| own.name == name) {
            shelf.call(cx, name, arguments).await?
        } else {
            let fields = arguments.as_object_mut().filter(|_| self.can_seal(name));
            let is_sealed = fields.and_then(|fields| fields.remove(SEAL)) == Some(true.into());
            if cx.0.tools.iter().any(|(tool, schema)| {
                tool == name && schema.is_some_and(|schema| !is_object(&schema()))
            }) {
                arguments = arguments.get("value").cloned().unwrap_or_default();
            }
            shelf.fill_in(&mut arguments);
            let call = ToolCall {
                open: !is_sealed,
                progress,
                ..tool_call(name, &arguments)?
            };
            shelf.receive(
                cx,
                cx.ask(|reply_to| AgentRequest::Call(call, reply_to))
                    .await?,
            )?
        };
        let json = output.json.to_vec()?;
        let text = serde_json::from_slice(&json)
            .unwrap_or_else(|_| String::from_utf8_lossy(&json).into_owned());
        let image = output
            .image
            .map(|(media_type, bytes)| bytes.to_vec().map(|bytes| (media_type, bytes)));
        Ok(Shown {
            text: [vec![cut(text)], output.notes].concat().join("\n"),
            image: image.transpose()?,
            structured: output.structured,
        })
    }
}
