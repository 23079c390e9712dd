//! Serving the agent's tools to an MCP client. This worker is the agent as far as the broker knows,
//! so the client gets an agent's rights and no more, whatever it sends.

use std::fs::File;
use std::os::fd::OwnedFd;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_worker::{Error, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::AgentContext;
use crate::agent::toolbox::Toolbox;

/// rmcp wants a handler that can cross threads, and the agent's channel cannot.
struct Handler(mpsc::UnboundedSender<Task>);

enum Task {
    List(oneshot::Sender<Vec<Tool>>),
    Call(CallToolRequestParams, oneshot::Sender<CallToolResult>),
}

impl Handler {
    async fn ask<T>(
        &self,
        context: RequestContext<RoleServer>,
        task: impl FnOnce(oneshot::Sender<T>) -> Task,
    ) -> Result<T, ErrorData> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(task(reply));
        let answer = context.ct.run_until_cancelled(answer).await;
        answer
            .and_then(Result::ok)
            .ok_or_else(|| ErrorData::internal_error("it was cancelled", None))
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cofferdam", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.ask(context, Task::List)
            .await
            .map(ListToolsResult::with_all_items)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.ask(context, |reply| Task::Call(request, reply))
            .await
            .map(Into::into)
    }
}

/// Returns when the client closes its end.
pub async fn serve(cx: AgentContext, input: OwnedFd, output: OwnedFd) -> Result<()> {
    let (sender, mut tasks) = mpsc::unbounded_channel();
    let toolbox = std::rc::Rc::new(Toolbox::without_model(cx));
    spawn_local(async move {
        while let Some(task) = tasks.recv().await {
            let toolbox = toolbox.clone();
            spawn_local(async move { run(&toolbox, task).await });
        }
    });
    // As files, since they need not be of a kind that can be polled.
    let [input, output] =
        [input, output].map(|stream| tokio::fs::File::from_std(File::from(stream)));
    match Handler(sender).serve((input, output)).await {
        Ok(running) => Ok(running.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Error::new(format!(
            "the client did not begin as MCP does: {error}"
        ))),
    }
}

async fn run(toolbox: &Toolbox, task: Task) {
    match task {
        Task::List(reply) => {
            let tools = toolbox.describe().await.into_iter().map(|tool| {
                Tool::new(
                    tool.name,
                    tool.description,
                    serde_json::from_str::<serde_json::Map<_, _>>(&tool.schema).unwrap_or_default(),
                )
            });
            _ = reply.send(tools.collect());
        }
        Task::Call(request, mut reply) => {
            let called = tokio::select! {
                called = toolbox.call(&request.name, Value::Object(request.arguments.unwrap_or_default())) => called,
                () = reply.closed() => return,
            };
            _ = reply.send(match called {
                Ok((text, image)) => {
                    let image = image.map(|(media_type, bytes)| {
                        ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type)
                    });
                    CallToolResult::success(
                        [ContentBlock::text(text)]
                            .into_iter()
                            .chain(image)
                            .collect(),
                    )
                }
                Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
            });
        }
    }
}
