//! What a tool's function is given.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Blob, channel};
use cofferdam_policy::{Access, OsPath};
use cofferdam_protocol::document::Hints;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Done, Item, ToolCommand, ToolRequest, Verdict};
use cofferdam_worker::{Document, Error, Result, documents};

/// A tool's way to the broker, for one call. Files and programs need no context: use `std`, and
/// the kernel holds it to the role's grants.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) broker: Rc<AsyncChannel<ToolRequest, ToolCommand>>,
    pub(crate) image: Rc<RefCell<Option<(String, Blob)>>>,
}

impl ToolContext {
    /// Reads `content` in a Wasm parser. `name` is only a hint of its format.
    pub async fn parse(&self, content: &[u8], name: &str) -> Result<Document> {
        self.parse_blob(
            Blob::new(content)?,
            Hints {
                name: Some(name.into()),
                ..Hints::default()
            },
        )
        .await
    }

    /// Sends part of the result ahead, to an agent that is [streaming](crate::AgentContext::stream)
    /// this call. It waits while the agent is behind. For any other caller it does nothing.
    pub async fn emit(&self, item: impl serde::Serialize) -> Result<()> {
        let (answer, reply_to) = channel()?;
        self.broker
            .send(ToolRequest::Emit(
                Item(Blob::new(&serde_json::to_vec(&item)?)?),
                reply_to,
            ))
            .await?;
        let Done(done) = answer.into_async()?.receive().await?;
        done.map_err(Error::refused)
    }

    pub(crate) async fn parse_blob(&self, content: Blob, hints: Hints) -> Result<Document> {
        documents::parse(
            async |parse| self.broker.send(ToolRequest::Parse(parse)).await,
            content,
            hints,
        )
        .await
    }

    /// Sends a picture to the model along with the result.
    pub(crate) fn attach(&self, media_type: &str, bytes: &[u8]) -> Result<()> {
        self.image
            .replace(Some((media_type.into(), Blob::new(bytes)?)));
        Ok(())
    }

    /// The kernel's refusal of `path`, as a denial if the policy is the reason for it.
    pub(crate) async fn explain(&self, path: &Path, access: Access, error: io::Error) -> Error {
        use io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
        let asking = async {
            let path = OsPath::from(
                OsPath::from(std::path::absolute(path)?)
                    .without_dots()
                    .to_path_buf(),
            );
            let (answer, reply_to) = channel()?;
            self.broker
                .send(ToolRequest::Explain {
                    path,
                    access,
                    reply_to,
                })
                .await?;
            io::Result::Ok(answer.into_async()?.receive().await?)
        };
        if matches!(
            error.kind(),
            NotFound | PermissionDenied | ReadOnlyFilesystem
        ) && let Ok(Verdict(Some(denial))) = asking.await
        {
            return Error::refused(Refusal::Denied(denial));
        }
        Error::new(format!(
            "cannot {access} {}: {}",
            path.display(),
            cofferdam_protocol::setup::describe(&error)
        ))
    }
}
