//! The tools `read_document` and `fetch`. Neither looks into what it reads: a Wasm parser does.

use std::path::PathBuf;

use cofferdam_ipc::Blob;
use cofferdam_policy::net::Origin;
use cofferdam_protocol::document::Hints;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::ToolRequest;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Position, Url};

use super::{files, window};
use crate::{Document, Error, Result, ToolContext, http};

const MOST_REDIRECTS: usize = 10;
const MOST_URL_BYTES: usize = 16 << 10;

/// What the model APIs accept, once it is in base64.
const MOST_IMAGE_BYTES: usize = 3_750_000;

/// Read a document as Markdown: HTML, PDF, Word, PowerPoint, a spreadsheet, CSV, JSON or a picture.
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
            Some((picture, bytes)) if bytes.len() <= MOST_IMAGE_BYTES => {
                cx.attach(&picture.media_type, &bytes)?
            }
            Some(_) => document.warnings.push("the picture is too large to show".into()),
            None => {}
        }
        let notes: String = document.warnings.iter().map(|warning| format!("[note: {warning}]\n")).collect();
        Ok(window(&(notes + &document.markdown), self.offset))
    }
}

pub async fn read_document(cx: ToolContext, ReadDocument { path, part }: ReadDocument) -> Result<String> {
    let content = Blob::new(&files::read(&cx, &path).await?)?;
    let hints = Hints {
        name: path.file_name().map(|name| name.to_string_lossy().into()),
        options: part.options(),
        ..Hints::default()
    };
    let parsed = cx.parse_blob(content, hints).await;
    part.show(&cx, parsed.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?)
}

pub async fn fetch(cx: ToolContext, Fetch { url, part }: Fetch) -> Result<String> {
    part.show(&cx, fetch_document(&cx, &url, part.options()).await?)
}

pub(crate) async fn fetch_document(
    cx: &ToolContext,
    url: &str,
    options: Vec<(String, String)>,
) -> Result<Document> {
    let whole = if url.contains("://") { url.into() } else { format!("https://{url}") };
    let url = Url::parse(&whole).map_err(|error| Error::new(format!("{url:?} is not a URL: {error}")))?;
    let (url, reply) = follow(cx, url).await?;
    if let Some(coding) =
        reply.header("content-encoding").filter(|coding| !coding.is_empty() && coding != "identity")
    {
        return Err(Error::new(format!("{url} answered in the encoding {coding:?}, though asked not to")));
    }
    let content = Blob::new(&reply.body(Blob::LIMIT).await?)?;
    let name = url.path_segments().and_then(|mut segments| segments.next_back()).map(String::from);
    let media_type = reply.header("content-type").map(|media_type| shortened(&media_type, 1000).into());
    let parsed = cx
        .parse_blob(content, Hints { name, media_type, format: None, url: Some(url.to_string()), options })
        .await;
    match (reply.status, parsed) {
        (200..300, parsed) => parsed.map_err(|error| Error::new(format!("cannot read {url}: {error}"))),
        (status, parsed) => Err(Error::new(format!(
            "{url} answered {status}\n{}",
            shortened(&parsed.unwrap_or_default().markdown, 2000)
        ))),
    }
}

/// Each redirect is a new request, which the broker decides afresh.
async fn follow(cx: &ToolContext, mut url: Url) -> Result<(Url, http::Reply)> {
    for _ in 0..=MOST_REDIRECTS {
        if !["http", "https"].contains(&url.scheme()) || url.as_str().len() > MOST_URL_BYTES {
            return Err(Error::new(format!(
                "only an http or https URL of up to 16 KiB can be fetched, not {}",
                shortened(url.as_str(), 200)
            )));
        }
        let (origin, _) = Origin::split_url(&url.origin().ascii_serialization()).map_err(Error::new)?;
        let ask = async |exchange| cx.broker.send(ToolRequest::Http(exchange)).await;
        let accept = [("accept", "text/html, text/markdown, */*;q=0.8")];
        let reply =
            http::send(ask, &origin, &url[Position::BeforePath..Position::AfterQuery], &accept, None).await?;
        match (reply.status, reply.header("location")) {
            (301 | 302 | 303 | 307 | 308, Some(location)) => url = url.join(&location)?,
            _ => return Ok((url, reply)),
        }
    }
    Err(Error::new(format!("there were more than {MOST_REDIRECTS} redirects, the last to {url}")))
}

/// Hands a picture to the model, once a parser has encoded it afresh. Returns the words to go with it.
pub async fn show_picture(cx: &ToolContext, bytes: &[u8]) -> Result<String> {
    let whole = Part { pages: None, offset: None };
    whole.show(cx, cx.parse_blob(Blob::new(bytes)?, Hints::default()).await?)
}
