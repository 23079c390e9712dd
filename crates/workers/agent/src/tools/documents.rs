//! The tools `read_document` and `fetch`. Neither looks into what it reads: a Wasm parser does.

use std::path::PathBuf;

use cofferdam_ipc::Blob;
use cofferdam_protocol::document::Hints;
use cofferdam_protocol::text::shortened;
use cofferdam_worker::{Document, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{files, window};
use crate::ToolContext;

#[cfg(feature = "net")]
use super::web::fetch_document;

/// What the model APIs accept, once it is in base64.
const MAX_IMAGE_BYTES: usize = 3_750_000;

/// Read a document as Markdown: HTML, PDF, mail, Word, ODT, RTF, EPUB, PowerPoint, a spreadsheet, CSV, JSON or a picture.
#[derive(Deserialize, JsonSchema)]
pub struct ReadDocument {
    /// The file's path.
    path: PathBuf,
    #[serde(flatten)]
    part: Part,
}

/// Get a web page or any other document by its URL, as Markdown.
#[derive(Deserialize, JsonSchema)]
pub struct Fetch {
    /// An http or https URL.
    url: String,
    #[serde(flatten)]
    part: Part,
}

#[derive(Deserialize, JsonSchema)]
struct Part {
    /// Only these pages, such as "2-5".
    pages: Option<String>,
    /// Where to go on from, in bytes, if the last result was cut.
    offset: Option<usize>,
}

impl Part {
    fn options(&self) -> Vec<(String, String)> {
        self.pages
            .iter()
            .filter(|pages| !pages.is_empty())
            .map(|pages| ("pages".into(), shortened(pages, 1000).into()))
            .collect()
    }

    fn show(&self, cx: &ToolContext, mut document: Document) -> Result<String> {
        match document.image.take() {
            Some((picture, bytes)) if bytes.len() <= MAX_IMAGE_BYTES => {
                cx.attach(&picture.media_type, &bytes)?
            }
            Some(_) => document
                .warnings
                .push("the picture is too large to show".into()),
            None => {}
        }
        let notes: String = document
            .warnings
            .iter()
            .map(|warning| format!("[note: {warning}]\n"))
            .collect();
        Ok(window(&(notes + &document.markdown), self.offset))
    }
}

pub async fn read_document(
    cx: ToolContext,
    ReadDocument { path, part }: ReadDocument,
) -> Result<String> {
    let content = Blob::new(&files::read(&cx, &path).await?)?;
    let hints = Hints {
        name: path.file_name().map(|name| name.to_string_lossy().into()),
        options: part.options(),
        ..Hints::default()
    };
    let parsed = cx.parse_blob(content, hints).await;
    part.show(
        &cx,
        parsed.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?,
    )
}

pub async fn fetch(cx: ToolContext, Fetch { url, part }: Fetch) -> Result<String> {
    part.show(&cx, fetch_document(&cx, &url, part.options()).await?)
}

/// Hands a picture to the model, once a parser has encoded it afresh. Returns the words to go with it.
#[cfg(feature = "mcp")]
pub async fn show_picture(cx: &ToolContext, bytes: &[u8]) -> Result<String> {
    let whole = Part {
        pages: None,
        offset: None,
    };
    whole.show(
        cx,
        cx.parse_blob(Blob::new(bytes)?, Hints::default()).await?,
    )
}

#[cfg(not(feature = "net"))]
async fn fetch_document(_: &ToolContext, _: &str, _: Vec<(String, String)>) -> Result<Document> {
    Err(Error::new(
        "this program was built without cofferdam's feature \"net\"",
    ))
}

impl ToolContext {
    /// Gets `url`, if the role's `net` allows it and each redirect, and reads it in a Wasm parser.
    pub async fn fetch(&self, url: &str) -> Result<Document> {
        fetch_document(self, url, Vec::new()).await
    }
}
