//! What a tool's function is given.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, Channel, channel};
use cofferdam_policy::{Access, OsPath};
use cofferdam_protocol::document::Hints;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{Done, Item, Refusal, ToolOrder, ToolOutput, ToolRequest, Verdict};

use crate::app::ToolHandler;
use crate::workers::catching_panics;
use crate::{Document, Error, Result, documents};

/// A tool's way to the broker, for one call. Files and programs need no context: use `std`, and
/// the kernel holds it to the role's grants.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) broker: Rc<AsyncChannel<ToolRequest, ToolOrder>>,
    image: Rc<RefCell<Option<(String, Blob)>>>,
}

impl ToolContext {
    /// Gets `url`, if the role's `net` allows it and each redirect, and reads it in a Wasm parser.
    pub async fn fetch(&self, url: &str) -> Result<Document> {
        crate::tools::fetch_document(self, url, Vec::new()).await
    }

    /// Reads `content` in a Wasm parser. `name` is only a hint of its format.
    pub async fn parse(&self, content: &[u8], name: &str) -> Result<Document> {
        self.parse_blob(Blob::new(content)?, Hints { name: Some(name.into()), ..Hints::default() }).await
    }

    /// Sends part of the result ahead, to an agent that is [streaming](crate::AgentContext::stream)
    /// this call. It waits while the agent is behind. For any other caller it does nothing.
    pub async fn emit(&self, item: impl serde::Serialize) -> Result<()> {
        let (answer, line) = channel()?;
        self.broker.send(ToolRequest::Emit(Item(Blob::new(&serde_json::to_vec(&item)?)?), line)).await?;
        let Done(done) = answer.into_async()?.receive().await?;
        done.map_err(Error::refused)
    }

    pub(crate) async fn parse_blob(&self, content: Blob, hints: Hints) -> Result<Document> {
        documents::parse(async |parse| self.broker.send(ToolRequest::Parse(parse)).await, content, hints)
            .await
    }

    /// Sends a picture to the model along with the result.
    pub(crate) fn attach(&self, media_type: &str, bytes: &[u8]) -> Result<()> {
        self.image.replace(Some((media_type.into(), Blob::new(bytes)?)));
        Ok(())
    }

    /// The kernel's refusal of `path`, as a denial if the policy is the reason for it.
    pub(crate) async fn explain(&self, path: &Path, access: Access, error: io::Error) -> Error {
        use io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
        let asking = async {
            let path = OsPath::from(OsPath::from(std::path::absolute(path)?).without_dots().to_path_buf());
            let (answer, line) = channel()?;
            self.broker.send(ToolRequest::Explain { path, access, line }).await?;
            io::Result::Ok(answer.into_async()?.receive().await?)
        };
        if matches!(error.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem)
            && let Ok(Verdict(Some(denial))) = asking.await
        {
            return Error::refused(Refusal::Denied(denial));
        }
        Error::new(format!("cannot {access} {}: {}", path.display(), cofferdam_jail::describe(&error)))
    }
}

/// What a tool's worker runs.
pub(crate) enum Service {
    Function(ToolHandler),
    Server(crate::mcp::client::Server),
}

impl Service {
    async fn serve(&mut self, cx: ToolContext, order: ToolOrder) -> Result<Vec<u8>> {
        match (self, order) {
            (Self::Function(handler), ToolOrder::Call(arguments)) => handler(cx, arguments.to_vec()?).await,
            (Self::Server(server), ToolOrder::CallOffer { name, arguments, wants_fields }) => {
                server.call(&cx, name, &arguments.to_vec()?, wants_fields).await
            }
            (Self::Server(server), ToolOrder::DescribeOffer(name)) => server.describe(&name).await,
            _ => Err(Error::new("the broker's order does not suit this tool")),
        }
    }
}

/// A tool worker's whole life. The broker ends it, after one call or after many.
pub(crate) async fn serve(broker: OwnedFd, mut service: Service) -> io::Result<()> {
    let broker = Rc::new(Channel::<ToolRequest, ToolOrder>::from(broker).into_async()?);
    while let Ok(order) = broker.receive().await {
        let cx = ToolContext { broker: broker.clone(), image: Rc::default() };
        let json = catching_panics(service.serve(cx.clone(), order)).await;
        let output = json.and_then(|json| Ok(ToolOutput { json: Blob::new(&json)?, image: cx.image.take() }));
        let result = output.map_err(|error| match error.into_refusal() {
            Refusal::Failed(why) => Refusal::Failed(shortened(&why, 32 << 10).into()),
            denied => denied,
        });
        broker.send(ToolRequest::Finish(result)).await?;
    }
    Ok(())
}
