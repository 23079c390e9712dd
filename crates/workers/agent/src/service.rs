//! A tool worker's life: it serves calls with one function, or with one MCP server.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{Blob, Channel};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{ToolCommand, ToolOutput, ToolRequest};
use cofferdam_worker::{Error, Result};

use crate::handler::{Json, catching_panics};
use crate::tool::ToolContext;

pub(crate) type ToolHandler = Box<dyn Fn(ToolContext, Vec<u8>) -> Json>;

/// What a tool's worker runs.
pub(crate) enum Service {
    Function(ToolHandler),
    #[cfg(feature = "mcp")]
    Server(Box<crate::mcp::client::Server>),
}

impl Service {
    async fn serve(&mut self, cx: ToolContext, command: ToolCommand) -> Result<Vec<u8>> {
        match (self, command) {
            (Self::Function(handler), ToolCommand::Call(arguments)) => {
                handler(cx, arguments.to_vec()?).await
            }

            #[cfg(feature = "mcp")]
            (
                Self::Server(server),
                ToolCommand::CallOffer {
                    name,
                    arguments,
                    wants_fields,
                },
            ) => {
                server
                    .call(&cx, name, &arguments.to_vec()?, wants_fields)
                    .await
            }

            #[cfg(feature = "mcp")]
            (Self::Server(server), ToolCommand::DescribeOffer(name)) => {
                server.describe(&name).await
            }
            _ => Err(Error::new("the broker's command does not suit this tool")),
        }
    }
}

/// A tool worker's whole life. The broker ends it, after one call or after many.
pub(crate) async fn serve(broker: OwnedFd, mut service: Service) -> io::Result<()> {
    let broker = Rc::new(Channel::<ToolRequest, ToolCommand>::from(broker).into_async()?);
    while let Ok(command) = broker.receive().await {
        let cx = ToolContext {
            broker: broker.clone(),
            image: Rc::default(),
        };
        let json = catching_panics(service.serve(cx.clone(), command)).await;
        let output = json.and_then(|json| {
            Ok(ToolOutput {
                json: Blob::new(&json)?,
                image: cx.image.take(),
            })
        });
        let result = output.map_err(|error| match error.into_refusal() {
            Refusal::Failed(why) => Refusal::Failed(shortened(&why, 32 << 10).into()),
            denied => denied,
        });
        broker.send(ToolRequest::Finish(result)).await?;
    }
    Ok(())
}
