//! Serving the agent's tools to an MCP client. This worker is the agent as far as the broker knows,
//! so the client gets an agent's rights and no more, whatever it sends.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_ipc::channel;
use cofferdam_worker::{Error, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressToken, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::annotations::annotations;
use super::lines::Lines;
use super::progress::Notifier;
use crate::AgentContext;
use crate::agent::toolbox::{Catalog, Described, Shown, Toolbox};

/// The client is told the servers' instructions in the first answer, which waits this long for them.
const INSTRUCTIONS_TIMEOUT: Duration = Duration::from_secs(5);

/// Clients give up on a list after half a minute or so, and would then have no tool at all.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// rmcp wants a handler that can cross threads, and the agent's channel cannot.
struct Handler {
    tasks: mpsc::UnboundedSender<Task>,
    instructions: String,
}

enum Task {
    List(oneshot::Sender<Vec<Tool>>),
    Call(Box<Call>, oneshot::Sender<CallToolResult>),
}

struct Call {
    request: CallToolRequestParams,
    /// Only if the client asked to hear of progress.
    progress: Option<(Peer<RoleServer>, ProgressToken)>,
}

impl Handler {
    async fn ask<T>(
        &self,
        context: RequestContext<RoleServer>,
        task: impl FnOnce(oneshot::Sender<T>) -> Task,
    ) -> Result<T, ErrorData> {
        let (reply, answer) = oneshot::channel();
        // If that fails, `reply` is dropped.
        _ = self.tasks.send(task(reply));
        let answer = context.ct.run_until_cancelled(answer).await;
        answer
            .and_then(Result::ok)
            .ok_or_else(|| ErrorData::internal_error("it was cancelled", None))
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cofferdam", env!("CARGO_PKG_VERSION")));
        info.instructions = Some(self.instructions.clone()).filter(|text| !text.is_empty());
        info
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page
            .and_then(|page| page.cursor)
            .is_some_and(|cursor| !cursor.is_empty())
        {
            return Err(ErrorData::invalid_params(
                "the list has one page, so no cursor is valid",
                None,
            ));
        }
        self.ask(context, Task::List)
            .await
            .map(ListToolsResult::with_all_items)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let progress = context
            .meta
            .get_progress_token()
            .map(|token| (context.peer.clone(), token));
        self.ask(context, |reply| {
            Task::Call(Box::new(Call { request, progress }), reply)
        })
        .await
        .map(Into::into)
    }
}

/// Returns when the client closes its end.
pub async fn serve(cx: AgentContext, input: OwnedFd, output: OwnedFd) -> Result<()> {
    let toolbox = Rc::new(Toolbox::without_model(cx));
    let instructions = toolbox.describe(INSTRUCTIONS_TIMEOUT).await.instructions;
    let (tasks, mut to_do) = mpsc::unbounded_channel();
    spawn_local(async move {
        while let Some(task) = to_do.recv().await {
            let toolbox = toolbox.clone();
            spawn_local(async move { run(&toolbox, task).await });
        }
    });
    let lines = Lines::<RoleServer>::new(File::from(input), File::from(output))?;
    match (Handler {
        tasks,
        instructions,
    })
    .serve(lines)
    .await
    {
        Ok(running) => Ok(running.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Error::new(format!(
            "the client did not begin as MCP does: {error}"
        ))),
    }
}

/// A reply that cannot be sent is for a request that was cancelled.
async fn run(toolbox: &Toolbox, task: Task) {
    match task {
        Task::List(reply) => {
            let Catalog { tools, late, .. } = toolbox.describe(LIST_TIMEOUT).await;
            if !late.is_empty() {
                tracing::warn!("left out until a slow server answers: {}", late.join(", "));
            }
            _ = reply.send(tools.into_iter().map(list_entry).collect());
        }
        Task::Call(request, mut reply) => {
            let result = tokio::select! {
                result = call(toolbox, *request) => result,
                () = reply.closed() => return,
            };
            let failure =
                |error: Error| CallToolResult::error(vec![ContentBlock::text(error.to_string())]);
            _ = reply.send(result.unwrap_or_else(failure));
        }
    }
}

fn list_entry(
    Described {
        tool,
        details,
        powers,
    }: Described,
) -> Tool {
    let schema: serde_json::Map<_, _> = serde_json::from_str(&tool.schema).unwrap_or_default();
    let own_hints = Option::deserialize(&details["annotations"]).unwrap_or_default();
    let hints = powers.and_then(|powers| annotations(&tool.name, powers, own_hints));
    let mut entry = Tool::new(tool.name, tool.description, schema);
    entry.title = details["title"].as_str().map(String::from);
    entry.output_schema = details["outputSchema"].as_object().cloned().map(Into::into);
    entry.annotations = hints;
    entry
}

async fn call(toolbox: &Toolbox, Call { request, progress }: Call) -> Result<CallToolResult> {
    let arguments = Value::Object(request.arguments.unwrap_or_default());
    let Shown {
        text,
        image,
        structured,
    } = match progress {
        Some((client, token)) => {
            let (from_broker, for_broker) = channel()?;
            let call = toolbox.call(&request.name, arguments, Some(for_broker));
            Notifier::new(client, token, from_broker.into_async()?)
                .during(call)
                .await?
        }
        None => toolbox.call(&request.name, arguments, None).await?,
    };
    let image = image
        .map(|(media_type, bytes)| ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type));
    let mut result = CallToolResult::success(
        [ContentBlock::text(text)]
            .into_iter()
            .chain(image)
            .collect(),
    );
    result.structured_content = structured
        .map(|json| json.to_vec())
        .transpose()?
        .map(|json| serde_json::from_slice(&json))
        .transpose()?;
    Ok(result)
}
