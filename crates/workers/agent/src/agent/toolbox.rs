//! The agent's tools as a model sees them, whether that model is ours or an MCP client's.

use cofferdam_protocol::model::ToolDescription;
use cofferdam_protocol::worker::{AgentRequest, Description};
use cofferdam_worker::Result;
use serde_json::Value;

use super::own_tools::{SEAL, Shelf, seal_schema};
use crate::AgentContext;
use crate::agent::description::{describe, is_object};
use crate::tools::READING_TOOLS;

/// A result's text, and the media type and bytes of any picture that goes with it.
pub type Shown = (String, Option<(String, Vec<u8>)>);

pub struct Toolbox {
    cx: AgentContext,
    shelf: Shelf,
    /// Readers need a model.
    has_sealing: bool,
}

impl Toolbox {
    pub fn new(cx: AgentContext) -> Self {
        Self {
            cx,
            shelf: Shelf::default(),
            has_sealing: true,
        }
    }

    #[cfg(feature = "mcp")]
    pub fn without_model(cx: AgentContext) -> Self {
        Self {
            has_sealing: false,
            ..Self::new(cx)
        }
    }

    fn can_seal(&self, tool: &str) -> bool {
        self.has_sealing && READING_TOOLS.contains(&tool)
    }

    /// Every tool that can be called now. A server's is left out unless its description is approved.
    pub async fn describe(&self) -> Vec<ToolDescription> {
        let mut all = Vec::new();
        for (name, schema) in &self.cx.0.tools {
            let Some(schema) = schema else {
                all.extend(self.offered(name).await);
                continue;
            };
            let mut schema = schema();
            if self.can_seal(name) && is_object(&schema) {
                schema["properties"][SEAL] = seal_schema();
            }
            all.push(describe(name, schema));
        }
        [all, self.own_tools()].concat()
    }

    fn own_tools(&self) -> Vec<ToolDescription> {
        Shelf::tools(
            &self.cx,
            self.cx.0.tools.iter().any(|(name, _)| self.can_seal(name)),
        )
    }

    async fn offered(&self, name: &str) -> Option<ToolDescription> {
        let Description(json) = self
            .cx
            .ask(|reply_to| AgentRequest::Describe {
                tool: name.into(),
                reply_to,
            })
            .await
            .ok()?;
        let offer: Value = serde_json::from_slice(&json?.to_vec().ok()?).ok()?;
        let description = offer["description"].as_str().unwrap_or_default().into();
        Some(ToolDescription {
            name: name.into(),
            description,
            schema: offer["inputSchema"].to_string(),
        })
    }

    pub async fn call(&self, name: &str, mut arguments: Value) -> Result<Shown> {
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
            shelf.receive(cx, cx.call_raw(name, &arguments, !is_sealed).await?)?
        };
        let json = output.json.to_vec()?;
        let text = serde_json::from_slice(&json)
            .unwrap_or_else(|_| String::from_utf8_lossy(&json).into_owned());
        let image = output
            .image
            .map(|(media_type, bytes)| bytes.to_vec().map(|bytes| (media_type, bytes)));
        Ok((text, image.transpose()?))
    }
}
