//! Being the client of someone else's MCP server, which runs in this worker with only its role's grants.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_worker::{Error, Result};
use rmcp::model::{
    CallToolRequestParams, ClientConfig, ContentBlock, Implementation, ProtocolVersion,
    ResourceContents,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::net::unix::pipe;

use crate::ToolContext;

const MAX_LOG_LINE_BYTES: u64 = 4096;

/// A server that starts when it is first needed, and again after it has failed.
pub struct Server {
    command: Vec<OsString>,
    running: Option<Running>,
}

type Client = RunningService<RoleClient, ClientConfig>;

struct Running {
    client: Client,
    process: Process,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Process {
    /// How it ended, if that is why its streams have closed.
    async fn ending(&mut self) -> Option<String> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        self.0
            .try_wait()
            .ok()?
            .map(|status| format!("the server has ended ({status})"))
    }
}

impl Server {
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            running: None,
        }
    }

    async fn start(&self, lifecycle: ClientLifecycleMode) -> Result<Running> {
        let ((its_input, input), (output, its_output), (errors, its_errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdin(Stdio::from(its_input))
            .stdout(its_output)
            .stderr(its_errors)
            .spawn();
        let mut process = Process(
            child.map_err(|error| Error::new(format!("cannot start the server: {error}")))?,
        );
        std::thread::Builder::new().spawn(move || log_lines(errors))?;
        let streams = (
            pipe::Receiver::from_owned_fd(output.into())?,
            pipe::Sender::from_owned_fd(input.into())?,
        );
        let own = Implementation::new("cofferdam", env!("CARGO_PKG_VERSION"));
        match ClientConfig::new(Default::default(), own)
            .serve_with_lifecycle(streams, lifecycle)
            .await
        {
            Ok(client) => Ok(Running { client, process }),
            Err(error) => {
                Err(Error::new(process.ending().await.unwrap_or(format!(
                    "the server did not begin as MCP does: {error}"
                ))))
            }
        }
    }

    async fn ask<T>(
        &mut self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, ServiceError>,
    ) -> Result<T> {
        let mut running = match self
            .running
            .take()
            .filter(|running| !running.client.is_transport_closed())
        {
            Some(running) => running,
            None => {
                let either = ClientLifecycleMode::Auto {
                    preferred_versions: vec![ProtocolVersion::LATEST],
                    legacy_version: None,
                };
                match self.start(either).await {
                    Ok(running) => running,
                    // Some older servers exit when they are asked what they speak.
                    Err(_) => self.start(ClientLifecycleMode::Initialize).await?,
                }
            }
        };
        let answer = match ask(&running.client).await {
            Ok(answer) => Ok(answer),
            Err(ServiceError::McpError(error)) => Err(Error::new(error.message)),
            Err(error) => {
                return Err(Error::new(
                    running
                        .process
                        .ending()
                        .await
                        .unwrap_or(format!("the server has failed: {error}")),
                ));
            }
        };
        self.running = Some(running);
        answer
    }

    /// Only what a model would be told, so that a change to anything else needs no review.
    pub async fn describe(&mut self, name: &str) -> Result<Vec<u8>> {
        let tools = self
            .ask(async |client| client.list_all_tools().await)
            .await?;
        let Some(tool) = tools.iter().find(|tool| tool.name == name) else {
            let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
            return Err(Error::new(format!(
                "the server has no such tool; it has {}",
                names.join(", ")
            )));
        };
        Ok(format!(
            "{:#}",
            json!({ "description": tool.description, "inputSchema": tool.input_schema })
        )
        .into())
    }

    pub async fn call(
        &mut self,
        cx: &ToolContext,
        name: String,
        arguments: &[u8],
        wants_fields: bool,
    ) -> Result<Vec<u8>> {
        let mut request = CallToolRequestParams::new(name);
        request.arguments = serde_json::from_slice(arguments)
            .map_err(|_| Error::new("the arguments are not valid: they must be an object"))?;
        let result = self
            .ask(async |client| client.call_tool(request).await)
            .await?;
        let (mut texts, mut has_picture) = (Vec::new(), false);
        for block in result.content {
            texts.push(render(cx, block, &mut has_picture).await);
        }
        let (text, is_error) = (texts.join("\n"), result.is_error == Some(true));
        let value = match result.structured_content {
            Some(fields) if is_error && texts.is_empty() => {
                return Err(Error::new(fields.to_string()));
            }
            _ if is_error => return Err(Error::new(text)),
            Some(fields) if wants_fields || texts.is_empty() => fields,
            None if wants_fields && let Ok(fields) = serde_json::from_str::<Value>(&text) => fields,
            _ => text.into(),
        };
        Ok(serde_json::to_vec(&value)?)
    }
}

/// What cannot be shown is noted. The tool has done its work, so that is no reason to fail the call.
async fn render(cx: &ToolContext, block: ContentBlock, has_picture: &mut bool) -> String {
    let picture = match block {
        ContentBlock::Text(text) => return text.text,
        ContentBlock::ResourceLink(link) => return link.uri,
        ContentBlock::Image(image) => image.data,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::BlobResourceContents {
                blob,
                mime_type: Some(kind),
                ..
            } if kind.starts_with("image/") => blob,
            ResourceContents::BlobResourceContents { uri, .. } => {
                return format!("[the binary resource {uri} was left out]");
            }
            _ => return embedded.get_text(),
        },
        _ => return "[content of another kind was left out]".into(),
    };
    if *has_picture {
        return "[a further picture was left out]".into();
    }
    let shown = async {
        crate::tools::documents::show_picture(cx, &BASE64_STANDARD.decode(picture)?).await
    }
    .await;
    *has_picture = shown.is_ok();
    shown.unwrap_or_else(|error| format!("[a picture was left out: {error}]"))
}

fn log_lines(errors: impl Read) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while errors
        .by_ref()
        .take(MAX_LOG_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        tracing::info!(
            "{}",
            String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end()
        );
    }
}
