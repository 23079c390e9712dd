//! Being the client of someone else's MCP server.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cofferdam_ipc::{AsyncChannel, Channel, Never};
use cofferdam_policy::Remote;
use cofferdam_protocol::mcp::{Listing, Offer, ServerReply, ServerTask};
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{Report, ToolCommand, ToolRequest};
use cofferdam_worker::{Error, Result};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, ClientConfig, ClientRequest,
    Implementation, ProgressNotificationParam, ProgressToken, ProtocolVersion, ServerResult, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    PeerRequestOptions, RequestHandle, RunningService,
};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::json;
use tokio::task::JoinSet;

use super::content;
use super::process::Process;
use super::remote::Http;
use crate::ToolContext;
use crate::service::brief_refusal;

/// How many times a server may have a call made again, with state of its own added.
const MAX_ROUNDS: usize = 10;

const MAX_PROGRESS_BYTES: usize = 1000;

type Replies = Arc<AsyncChannel<ServerReply, Never>>;

/// Where a server is.
pub enum Location {
    Program(Vec<OsString>),
    Remote(Remote),
}

/// A server that starts when it is first needed, and again after it has failed.
struct Server {
    broker: Rc<AsyncChannel<ToolRequest, ToolCommand>>,
    connector: Connector,
    session: tokio::sync::Mutex<Option<Rc<Session>>>,
}

enum Connector {
    Program(Vec<OsString>),
    Remote(Http),
}

struct Session {
    client: RunningService<RoleClient, Handler>,
    process: Option<Process>,
    has_failed: Cell<bool>,
}

/// Passes each report of progress to the call that it is about.
#[derive(Default)]
struct Handler(Mutex<HashMap<ProgressToken, Replies>>);

impl Handler {
    fn calls(&self) -> MutexGuard<'_, HashMap<ProgressToken, Replies>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let own = Implementation::new("cofferdam", env!("CARGO_PKG_VERSION"));
        // This is the revision that `initialize` names, and the newest has no such request.
        ClientConfig::new(Default::default(), own)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_progress(
        &self,
        progress: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let report = Report {
            done: progress.progress,
            total: progress.total,
            message: progress
                .message
                .map(|text| shortened(&text, MAX_PROGRESS_BYTES).into()),
        };
        if let Some(replies) = self.calls().get(&progress.progress_token) {
            // A later one will do as well.
            _ = replies.offer(&ServerReply::Progress(report));
        }
    }
}

/// The worker's whole life.
pub async fn serve(broker: OwnedFd, location: Location) -> io::Result<()> {
    let broker = Channel::<ToolRequest, ToolCommand>::from(broker);
    let connector = match location {
        Location::Program(command) => Connector::Program(command),
        Location::Remote(remote) => Connector::Remote(Http {
            broker: broker.try_clone()?.into_async()?.into(),
            remote: remote.into(),
        }),
    };
    let server = Rc::new(Server {
        broker: broker.into_async()?.into(),
        connector,
        session: Default::default(),
    });
    let mut in_hand = JoinSet::new();
    while let ToolCommand::Ask(task, reply_to) = server.broker.receive().await? {
        while in_hand.try_join_next().is_some() {}
        in_hand.spawn_local(server.clone().answer(task, reply_to.into_async()?.into()));
    }
    in_hand.shutdown().await;
    let session = server.session.lock().await.take();
    if let Some(Session {
        client, process, ..
    }) = session.and_then(Rc::into_inner)
    {
        // Closing the session ends the server's input. If that fails, a signal follows.
        let stopped = async {
            if let Some(process) = process {
                process.stop().await
            }
        };
        _ = tokio::join!(client.cancel(), stopped);
    }
    Ok(())
}

impl Server {
    async fn answer(self: Rc<Self>, task: ServerTask, replies: Replies) {
        let reply = tokio::select! {
            reply = self.carry_out(task, &replies) => reply,
            _ = replies.receive() => return,
        };
        let reply = reply.unwrap_or_else(|error| ServerReply::Failed(brief_refusal(error)));
        // It fails only if the call was cancelled just now.
        _ = replies.send(reply).await;
    }

    async fn carry_out(&self, task: ServerTask, replies: &Replies) -> Result<ServerReply> {
        match task {
            ServerTask::Ping => {
                let session = self.session.lock().await.clone();
                if let Some(session) = session {
                    let ping = ClientRequest::PingRequest(Default::default());
                    // An error is an answer too, and a server that has ended is started again.
                    _ = session.client.send_request(ping).await;
                }
                Ok(ServerReply::Answered)
            }
            ServerTask::List(names) => self
                .session()
                .await?
                .list(names)
                .await
                .map(ServerReply::Listed),
            ServerTask::Call {
                name,
                arguments,
                wants_fields,
            } => {
                let mut request = CallToolRequestParams::new(name);
                request.arguments = serde_json::from_slice(&arguments.to_vec()?).map_err(|_| {
                    Error::new("the arguments are not valid: they must be an object")
                })?;
                let session = self.session().await?;
                let result = session
                    .explain(session.call(request, replies).await)
                    .await?;
                let cx = ToolContext {
                    broker: self.broker.clone(),
                    image: Rc::default(),
                };
                content::output(&cx, result, wants_fields)
                    .await
                    .map(ServerReply::Returned)
            }
        }
    }

    async fn session(&self) -> Result<Rc<Session>> {
        let mut current = self.session.lock().await;
        match current.take() {
            Some(last) if last.has_failed.get() || last.client.is_transport_closed() => {
                tracing::warn!("the server starts again, without what it remembered")
            }
            Some(last) => return Ok(current.insert(last).clone()),
            None => {}
        }
        let either = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        };
        let session = match self.connect(either).await {
            Ok(session) => session,
            // Some older servers exit when they are asked what they speak.
            Err(_) => self.connect(ClientLifecycleMode::Initialize).await?,
        };
        Ok(current.insert(session.into()).clone())
    }

    async fn connect(&self, lifecycle: ClientLifecycleMode) -> Result<Session> {
        let handler = Handler::default();
        let (process, client) = match &self.connector {
            Connector::Program(command) => {
                let (process, lines) = Process::start(command)?;
                (
                    Some(process),
                    handler.serve_with_lifecycle(lines, lifecycle).await,
                )
            }
            Connector::Remote(http) => (
                None,
                handler
                    .serve_with_lifecycle(http.transport(), lifecycle)
                    .await,
            ),
        };
        let why = match client {
            Ok(client) => {
                return Ok(Session {
                    client,
                    process,
                    has_failed: Cell::new(false),
                });
            }
            Err(ClientInitializeError::TransportError { error, .. }) => {
                format!("cannot reach the server: {}", root_cause(&*error.error))
            }
            Err(error) => format!("the server did not begin as MCP does: {error}"),
        };
        let ending = ending(process.as_ref()).await;
        let hint = "if it could not find a file, its role needs a `read` grant for that";
        Err(Error::new(
            ending.map_or(why, |ending| format!("{ending}; {hint}")),
        ))
    }
}

impl Session {
    async fn list(&self, names: Vec<String>) -> Result<Listing> {
        let tools = self.explain(self.client.list_all_tools().await).await?;
        let describe = |name: String| {
            let offer = tools
                .iter()
                .find(|tool| tool.name == name)
                .map(offer)
                .ok_or_else(|| {
                    let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
                    format!("the server has no such tool; it has {}", names.join(", "))
                });
            (name, offer)
        };
        let info = self.client.peer_info();
        Ok(Listing {
            instructions: info
                .and_then(|info| info.instructions.clone())
                .unwrap_or_default(),
            offers: names.into_iter().map(describe).collect(),
        })
    }

    /// rmcp's own `call_tool` does not say which reports of progress are about it.
    async fn call(
        &self,
        mut request: CallToolRequestParams,
        replies: &Replies,
    ) -> Result<CallToolResult, ServiceError> {
        for _ in 0..MAX_ROUNDS {
            let message = ClientRequest::CallToolRequest(CallToolRequest::new(request.clone()));
            let handle = self
                .client
                .send_request_with_option(message, PeerRequestOptions::no_options())
                .await?;
            match Pending::new(self.client.service(), handle, replies)
                .result()
                .await?
            {
                ServerResult::CallToolResult(result) => return Ok(result),
                ServerResult::EmptyResult(_) => return Ok(CallToolResult::success(Vec::new())),
                ServerResult::InputRequiredResult(again)
                    if again.input_requests.iter().all(|asked| asked.is_empty()) =>
                {
                    request.request_state = again.request_state;
                }
                ServerResult::InputRequiredResult(_) => {
                    let why =
                        "it asks the user or a model for input, which Cofferdam does not carry";
                    return Err(ServiceError::McpError(rmcp::ErrorData::invalid_request(
                        why, None,
                    )));
                }
                _ => return Err(ServiceError::UnexpectedResponse),
            }
        }
        Err(ServiceError::InputRequiredRoundsExceeded {
            max_rounds: MAX_ROUNDS,
        })
    }

    /// After any error but one that the server gave, a program is started afresh.
    async fn explain<T>(&self, answer: Result<T, ServiceError>) -> Result<T> {
        let why = match answer {
            Ok(answer) => return Ok(answer),
            Err(ServiceError::McpError(error)) => return Err(Error::new(error.message)),
            Err(ServiceError::TransportSend(error)) => root_cause(&*error.error),
            Err(error) => error.to_string(),
        };
        self.has_failed.set(self.process.is_some());
        let ending = ending(self.process.as_ref()).await;
        Err(Error::new(
            ending.unwrap_or(format!("the server has failed: {why}")),
        ))
    }
}

/// A call that the server has been sent. Dropping it tells the server to give up.
struct Pending<'a> {
    handler: &'a Handler,
    token: ProgressToken,
    handle: Option<RequestHandle<RoleClient>>,
}

impl<'a> Pending<'a> {
    fn new(handler: &'a Handler, handle: RequestHandle<RoleClient>, replies: &Replies) -> Self {
        let token = handle.progress_token.clone();
        handler.calls().insert(token.clone(), replies.clone());
        Self {
            handler,
            token,
            handle: Some(handle),
        }
    }

    async fn result(mut self) -> Result<ServerResult, ServiceError> {
        let handle = self.handle.as_mut().ok_or(ServiceError::TransportClosed)?;
        let result = (&mut handle.rx).await;
        self.handle = None;
        // Reports that came just before it are handled by tasks that have yet to run.
        tokio::task::yield_now().await;
        result.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.handler.calls().remove(&self.token);
        if let Some((handle, runtime)) = self
            .handle
            .take()
            .zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(handle.cancel(Some("the call was cancelled".into())));
        }
    }
}

/// Only what a client would be told, so that a change to anything else needs no review.
fn offer(tool: &Tool) -> Offer {
    let description = json!({ "description": tool.description, "inputSchema": tool.input_schema });
    let details = json!({ "title": tool.title, "outputSchema": tool.output_schema, "annotations": tool.annotations });
    Offer {
        description: format!("{description:#}"),
        details: format!("{details:#}"),
    }
}

/// How the server ended, if it is a program and has.
async fn ending(process: Option<&Process>) -> Option<String> {
    process?.ending().await
}

/// rmcp wraps a transport's error in the names of its types.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
