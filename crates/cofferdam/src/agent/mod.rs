//! What the agent's function is given.

mod conversation;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, Channel, channel};
use cofferdam_protocol::text::{pieces, shortened};
use cofferdam_protocol::worker::{AgentOrder, AgentRequest, ToolReply};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::conversation::converse;
use crate::app::{App, Handler};
use crate::workers::catching_panics;
use crate::{Error, Result};

/// The agent's way to the broker, and its only way to anything.
#[derive(Clone)]
pub struct AgentContext(Rc<Shared>);

struct Shared {
    broker: AsyncChannel<AgentRequest, AgentOrder>,
    task: String,
    /// The tools that the role may call, with the schema of their arguments.
    tools: Vec<(String, fn() -> Value)>,
}

/// A tool's result, with what the broker knows about where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labelled<T> {
    /// The result.
    pub value: T,
    /// A stranger could have written it.
    pub untrusted: bool,
    /// It could hold the user's own data.
    pub private: bool,
}

impl AgentContext {
    /// What the user asked for.
    pub fn task(&self) -> &str {
        &self.0.task
    }

    /// Calls `tool` in a fresh worker. Dropping the future ends that worker.
    pub async fn call<Output: DeserializeOwned>(
        &self,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<Labelled<Output>> {
        let ToolReply { label, result } = self.call_raw(tool, &serde_json::to_vec(&arguments)?).await?;
        let json = result.map_err(Error::refused)?.json.to_vec()?;
        let value = serde_json::from_slice(&json)
            .map_err(|error| Error::new(format!("{tool} returned something else: {error}")))?;
        Ok(Labelled { value, untrusted: label.untrusted, private: label.private })
    }

    /// Shows the user a line of progress.
    pub async fn say(&self, line: &str) {
        self.stream(&format!("{line}\n")).await;
    }

    async fn stream(&self, text: &str) {
        for piece in pieces(text, 32 << 10) {
            _ = self.0.broker.send(AgentRequest::Say(piece.into())).await;
        }
    }

    async fn call_raw(&self, tool: &str, arguments: &[u8]) -> Result<ToolReply> {
        let (answer, line) = channel()?;
        let (tool, arguments) = (shortened(tool, 200).into(), Blob::new(arguments)?);
        self.0.broker.send(AgentRequest::Call { tool, arguments, line }).await?;
        Ok(answer.into_async()?.receive().await?)
    }
}

/// The agent worker's whole life.
pub(crate) async fn serve(broker: OwnedFd, handler: Handler<AgentContext>, app: App) -> io::Result<()> {
    let broker = Channel::<AgentRequest, AgentOrder>::from(broker).into_async()?;
    let AgentOrder { task, tools } = broker.receive().await?;
    let tools =
        tools.into_iter().filter_map(|name| app.tools.get(&name).map(|tool| (name, tool.schema))).collect();
    let cx = AgentContext(Rc::new(Shared { broker, task, tools }));
    let answer =
        catching_panics(handler(cx.clone(), Vec::new())).await.and_then(|json| Ok(Blob::new(&json)?));
    let answer = answer.map_err(|error| shortened(&error.to_string(), 32 << 10).into());
    Ok(cx.0.broker.send(AgentRequest::Finish(answer)).await?)
}
