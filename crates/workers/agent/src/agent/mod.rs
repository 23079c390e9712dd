//! What the agent's function is given.

mod allowance;
mod built_in;
mod conversation;
mod declaring;
mod description;
mod history;
mod own_tools;
pub(crate) mod sealed;
mod stream;
pub(crate) mod toolbox;
mod trimming;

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
pub use self::built_in::converse;
pub use self::conversation::Conversation;
pub use self::sealed::{Sealed, Untrusted};
pub use self::stream::Stream;
use crate::handler::{Json, catching_panics};

/// Text is sent in pieces that each fit in a message.
const MAX_PIECE_BYTES: usize = 32 << 10;

/// The agent's way to the broker, and its only way to anything.
#[derive(Clone)]
pub struct AgentContext(Rc<Shared>);

pub(crate) type AgentHandler = Box<dyn FnOnce(AgentContext) -> Json>;
pub(crate) type Schema = fn() -> Value;
type BothEnds = (AsyncChannel<Never, ToolReply>, Answer<ToolReply>);

struct Shared {
    broker: AsyncChannel<AgentRequest, AgentCommand>,
    task: String,
    input: Option<String>,
    takes_follow_ups: bool,
    context_tokens: Option<u32>,
    /// The tools that the role may call, with the schema of their arguments unless the broker has that.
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

    /// The untrusted text that [came with the task](cofferdam::Launcher::input), if any did.
    pub fn input(&self) -> Option<Untrusted<&str>> {
        self.0.input.as_deref().map(Untrusted::new)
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
        for piece in pieces(&format!("{line}\n"), MAX_PIECE_BYTES) {
            self.tell(AgentRequest::Say(piece.into())).await;
        }
    }

    pub(crate) async fn tell(&self, request: AgentRequest) {
        // If the broker has gone, so will this worker.
        _ = self.0.broker.send(request).await;
    }

    /// The names of the tools that it may call.
    pub(crate) fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.0.tools.iter().map(|(name, _)| name.as_str())
    }

    /// What the session had stored when this agent started.
    pub(crate) fn history(&self) -> Option<&Blob> {
        self.0.history.as_ref()
    }

    /// Ends the conversation, though requests in progress may still have this.
    pub(crate) fn hang_up(&self) {
        self.0.broker.close();
    }

    pub(crate) async fn ask<T: Message>(
        &self,
        request: impl FnOnce(Answer<T>) -> AgentRequest,
    ) -> Result<T> {
        Ok(self.send(request).await?.receive().await?)
    }

    /// The broker answers this at once and by itself, so its reply channel can serve again. Making one is a
    /// third of the round trip.
    pub(crate) async fn open(&self, handle: Handle, if_trusted: bool) -> Result<ToolReply> {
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
pub(crate) fn tool_call(tool: &str, arguments: &Value) -> io::Result<ToolCall> {
    Ok(ToolCall {
        tool: shortened(tool, 200).into(),
        arguments: Blob::new(arguments.to_string().as_bytes())?,
        inputs: sealed::handles_in(arguments),
        open: false,
        items: None,
        progress: None,
        reviews: None,
    })
}

impl AgentContext {
    /// Waits for the broker's briefing.
    pub(crate) async fn begin(
        broker: OwnedFd,
        schemas: &BTreeMap<String, Schema>,
    ) -> io::Result<Self> {
        let broker = Channel::<AgentRequest, AgentCommand>::from(broker).into_async()?;
        let AgentCommand {
            task,
            input,
            takes_follow_ups,
            context_tokens,
            tools,
            may_ask,
            powers,
            is_stored,
            history,
        } = broker.receive().await?;
        let with_schema = |name: String| {
            if name.contains(JOIN) && !schemas.contains_key(&name)
                || powers.get(&name).is_some_and(|powers| powers.is_script)
            {
                return Some((name, None));
            }
            let schema = *schemas.get(&name)?;
            Some((name, Some(schema)))
        };
        let tools = tools.into_iter().filter_map(with_schema).collect();
        let input = input.map(|input| input.to_vec()).transpose()?;
        Ok(Self(Rc::new(Shared {
            broker,
            task,
            input: input.map(|bytes| String::from_utf8_lossy(&bytes).into()),
            takes_follow_ups,
            context_tokens,
            tools,
            may_ask,
            powers,
            is_stored,
            history,
            released: RefCell::default(),
            idle_reply: Cell::default(),
        })))
    }
}

/// The agent worker's whole life.
pub(crate) async fn serve(
    broker: OwnedFd,
    handler: AgentHandler,
    schemas: BTreeMap<String, Schema>,
) -> io::Result<()> {
    let cx = AgentContext::begin(broker, &schemas).await?;
    let answer = catching_panics(handler(cx.clone()))
        .await
        .and_then(|json| Ok(Blob::new(&json)?));
    let answer =
        answer.map_err(|error| shortened(&error.to_string(), 32 << 10).into_owned().into());
    Ok(cx.0.broker.send(AgentRequest::Finish(answer)).await?)
}
