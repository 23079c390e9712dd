//! What the agent's function is given.

mod allowance;
mod conversation;
mod declaring;
mod description;
mod history;
mod own_tools;
mod sealed;
mod stream;
pub(crate) mod toolbox;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, Channel, Message, Never, channel};
use cofferdam_policy::net::{Host, Origin};
use cofferdam_policy::{Access, GrantRequest, JOIN, intent};
use cofferdam_protocol::text::{pieces, shortened};
use cofferdam_protocol::worker::{
    AgentCommand, AgentRequest, Answer, Done, Handle, Powers, ToolCall, ToolReply,
};
use cofferdam_worker::{Error, Result};
use serde::Serialize;
use serde_json::Value;

pub use self::allowance::{Allowance, finish_allowances};
pub use self::conversation::converse;
pub use self::sealed::{Sealed, Untrusted};
pub use self::stream::Stream;
use crate::handler::{Json, catching_panics};

/// The agent's way to the broker, and its only way to anything.
#[derive(Clone)]
pub struct AgentContext(Rc<Shared>);

pub(crate) type AgentHandler = Box<dyn FnOnce(AgentContext) -> Json>;
pub(crate) type Schema = fn() -> Value;
type BothEnds = (AsyncChannel<Never, ToolReply>, Answer<ToolReply>);

struct Shared {
    broker: AsyncChannel<AgentRequest, AgentCommand>,
    task: String,
    /// The tools that the role may call, with the schema of their arguments unless a server has that.
    tools: Vec<(String, Option<Schema>)>,
    may_ask: bool,
    powers: BTreeMap<String, Powers>,
    /// The conversation has a session.
    is_stored: bool,
    history: Option<Blob>,
    /// Sealed values that have been dropped, of which the broker has yet to hear.
    released: RefCell<Vec<Handle>>,
    /// A reply channel on which no answer is due.
    idle_reply: Cell<Option<BothEnds>>,
}

/// A grant that an agent can ask the user for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Grant {
    /// To read a file or a directory.
    Read(PathBuf),
    /// To read and change one.
    Write(PathBuf),
    /// To reach a host, given by name or by any URL on it.
    Net(String),
}

impl AgentContext {
    /// What the user asked for.
    pub fn task(&self) -> &str {
        &self.0.task
    }

    /// Calls `tool` in a fresh worker. Calls that are awaited together run in parallel. Dropping the
    /// future cancels the call and ends its worker, so `tokio::time::timeout` gives it a time limit.
    ///
    /// An error here is the broker's refusal. The tool's own error is sealed, as its result is.
    pub async fn call<Output>(
        &self,
        tool: &str,
        arguments: impl Serialize,
    ) -> Result<Sealed<Output>> {
        let call = tool_call(tool, &serde_json::to_value(&arguments)?)?;
        Sealed::from_reply(
            self,
            self.ask(|reply_to| AgentRequest::Call(call, reply_to))
                .await?,
        )
    }

    /// Gets `url` as Markdown with the built-in tool `fetch`, which gives the first 48 KiB.
    pub async fn fetch(&self, url: &str) -> Result<Sealed<String>> {
        self.call("fetch", serde_json::json!({ "url": url })).await
    }

    /// Calls `tool`, and reads what it [emits](crate::ToolContext::emit) as that comes. Even the
    /// number of items says something, so they are not sealed: the agent takes on their label.
    pub async fn stream<T>(&self, tool: &str, arguments: impl Serialize) -> Result<Stream<T>> {
        let (items, reply_to) = channel()?;
        let call = ToolCall {
            open: true,
            items: Some(reply_to),
            ..tool_call(tool, &serde_json::to_value(&arguments)?)?
        };
        let reply = self
            .send(|reply_to| AgentRequest::Call(call, reply_to))
            .await?;
        Ok(Stream {
            items: items.into_async()?,
            reply: Some(reply),
            kind: std::marker::PhantomData,
        })
    }

    /// Gives `task` to the sub-agent `name`, in a worker of its own. It may
    /// call only `tools`, which must be among this agent's, and it starts with this agent's label.
    /// Its answer is sealed, so what it reads leaves this agent as it was.
    pub async fn delegate<Output>(
        &self,
        name: &str,
        task: &str,
        tools: &[&str],
    ) -> Result<Sealed<Output>> {
        let tools = tools.iter().map(ToString::to_string).collect();
        Sealed::from_reply(
            self,
            self.ask(|reply_to| AgentRequest::Delegate {
                name: name.into(),
                task: task.into(),
                tools,
                reply_to,
            })
            .await?,
        )
    }

    /// Asks the user to add `grant` to each tool whose `may_ask` covers it, for the calls to come.
    pub async fn request(&self, grant: Grant, reason: &str) -> Result<()> {
        let grant_request = match grant {
            Grant::Read(path) => GrantRequest::Path(path.into(), Access::Read),
            Grant::Write(path) => GrantRequest::Path(path.into(), Access::Write),
            Grant::Net(url) if url.contains("://") => {
                GrantRequest::Host(Origin::split_url(&url).map_err(Error::new)?.0.host)
            }
            Grant::Net(host) => GrantRequest::Host(Host::with_port(&host).map_err(Error::new)?.0),
        };
        let Done(done) = self
            .ask(|reply_to| AgentRequest::Ask {
                grant_request,
                reason: shortened(reason, 2000).into(),
                reply_to,
            })
            .await?;
        done.map_err(Error::refused)
    }

    /// Says what the task may do. From then on, a call that does more than read is held unless one
    /// of `allowances` covers it, and the words of the task vouch for nothing.
    ///
    /// It is refused once the agent is untrusted, or if the [`Launcher`](cofferdam::Launcher::intent) has given an
    /// intent. An allowance waits for review if it leaves a destination open, or destroys or spends
    /// what the task does not name. If that is denied, the others still hold.
    pub async fn declare_intent(
        &self,
        allowances: impl IntoIterator<Item = Allowance>,
    ) -> Result<()> {
        self.declare(finish_allowances(allowances)?).await
    }

    async fn declare(&self, allowances: Vec<intent::Allowance>) -> Result<()> {
        let Done(done) = self
            .ask(|reply_to| AgentRequest::Declare(allowances, reply_to))
            .await?;
        done.map_err(Error::refused)
    }

    /// Shows the user a line of progress.
    pub async fn say(&self, line: &str) {
        self.write(&format!("{line}\n")).await;
    }

    async fn write(&self, text: &str) {
        for piece in pieces(text, 32 << 10) {
            _ = self.0.broker.send(AgentRequest::Say(piece.into())).await;
        }
    }

    async fn ask<T: Message>(&self, request: impl FnOnce(Answer<T>) -> AgentRequest) -> Result<T> {
        Ok(self.send(request).await?.receive().await?)
    }

    /// The broker answers this at once and by itself, so its reply channel can serve again. Making one is a
    /// third of the round trip.
    async fn open(&self, handle: Handle, if_trusted: bool) -> Result<ToolReply> {
        let (answer, reply_to) = match self.0.idle_reply.take() {
            Some(both) => both,
            None => {
                channel().and_then(|(answer, reply_to)| Ok((answer.into_async()?, reply_to)))?
            }
        };
        self.0
            .broker
            .send(AgentRequest::Open {
                handle,
                if_trusted,
                reply_to: reply_to.try_clone()?,
            })
            .await?;
        let reply = answer.receive().await?;
        self.0.idle_reply.set(Some((answer, reply_to)));
        Ok(reply)
    }

    /// Returns the reply channel on which the answer will come.
    async fn send<T: Message>(
        &self,
        request: impl FnOnce(Answer<T>) -> AgentRequest,
    ) -> Result<AsyncChannel<Never, T>> {
        let ((answer, reply_to), released) = (channel()?, self.0.released.take());
        self.0.broker.send(request(reply_to)).await?;
        // After the request, which may name a value that was dropped once it had been written down.
        for handles in released.chunks(1000) {
            self.0
                .broker
                .send(AgentRequest::Release(handles.into()))
                .await?;
        }
        Ok(answer.into_async()?)
    }
}

/// A call whose result is sealed.
fn tool_call(tool: &str, arguments: &Value) -> io::Result<ToolCall> {
    Ok(ToolCall {
        tool: shortened(tool, 200).into(),
        arguments: Blob::new(arguments.to_string().as_bytes())?,
        inputs: sealed::handles_in(arguments),
        open: false,
        items: None,
        progress: None,
    })
}

/// The agent worker's whole life.
pub(crate) async fn serve(
    broker: OwnedFd,
    handler: AgentHandler,
    schemas: BTreeMap<String, Schema>,
) -> io::Result<()> {
    let broker = Channel::<AgentRequest, AgentCommand>::from(broker).into_async()?;
    let AgentCommand {
        task,
        tools,
        may_ask,
        powers,
        is_stored,
        history,
    } = broker.receive().await?;
    let tools = tools
        .into_iter()
        .map(|name| (schemas.get(&name).copied(), name))
        .filter(|(schema, name)| schema.is_some() || name.contains(JOIN))
        .map(|(schema, name)| (name, schema))
        .collect();
    let (released, idle_reply) = Default::default();
    let cx = AgentContext(Rc::new(Shared {
        broker,
        task,
        tools,
        may_ask,
        powers,
        is_stored,
        history,
        released,
        idle_reply,
    }));
    let answer = catching_panics(handler(cx.clone()))
        .await
        .and_then(|json| Ok(Blob::new(&json)?));
    let answer =
        answer.map_err(|error| shortened(&error.to_string(), 32 << 10).into_owned().into());
    Ok(cx.0.broker.send(AgentRequest::Finish(answer)).await?)
}
