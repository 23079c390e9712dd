//! Getting a URL through the broker, and reading it in a parser.

use cofferdam_ipc::Blob;
use cofferdam_policy::net::Origin;
use cofferdam_protocol::document::Hints;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::ToolRequest;
use cofferdam_worker::{Document, Error, Result, http};
use url::{Position, Url};

use crate::ToolContext;

const MAX_REDIRECTS: usize = 10;

const MAX_URL_BYTES: usize = 16 << 10;

pub(crate) async fn fetch_document(
    cx: &ToolContext,
    url: &str,
    options: Vec<(String, String)>,
) -> Result<Document> {
    let whole = if url.contains("://") {
        url.into()
    } else {
        format!("https://{url}")
    };
    let url =
        Url::parse(&whole).map_err(|error| Error::new(format!("{url:?} is not a URL: {error}")))?;
    let (url, reply) = follow(cx, url).await?;
    if let Some(coding) = reply
        .header("content-encoding")
        .filter(|coding| !coding.is_empty() && coding != "identity")
    {
        return Err(Error::new(format!(
            "{url} answered in the encoding {coding:?}, though asked not to"
        )));
    }
    let content = Blob::new(&reply.body(Blob::LIMIT).await?)?;
    let name = url
        .path_segments()
        .and_then(|mut segments| segments.next_back())
        .map(String::from);
    let media_type = reply
        .header("content-type")
        .map(|media_type| shortened(&media_type, 1000).into());
    let parsed = cx
        .parse_blob(
            content,
            Hints {
                name,
                media_type,
                format: None,
                url: Some(url.to_string()),
                options,
            },
        )
        .await;
    match (reply.status, parsed) {
        (200..300, parsed) => {
            parsed.map_err(|error| Error::new(format!("cannot read {url}: {error}")))
        }
        (status, parsed) => Err(Error::new(format!(
            "{url} answered {status}\n{}",
            shortened(&parsed.unwrap_or_default().markdown, 2000)
        ))),
    }
}

/// Each redirect is a new request, which the broker decides afresh.
async fn follow(cx: &ToolContext, mut url: Url) -> Result<(Url, http::Reply)> {
    for _ in 0..=MAX_REDIRECTS {
        if !["http", "https"].contains(&url.scheme()) || url.as_str().len() > MAX_URL_BYTES {
            return Err(Error::new(format!(
                "only an http or https URL of up to 16 KiB can be fetched, not {}",
                shortened(url.as_str(), 200)
            )));
        }
        let (origin, _) =
            Origin::split_url(&url.origin().ascii_serialization()).map_err(Error::new)?;
        let ask = async |exchange| cx.broker.send(ToolRequest::Http(exchange)).await;
        let accept = [("accept", "text/html, text/markdown, */*;q=0.8")];
        let reply = http::send(
            ask,
            "GET",
            &origin,
            &url[Position::BeforePath..Position::AfterQuery],
            &accept,
            None,
        )
        .await?;
        match (reply.status, reply.header("location")) {
            (301 | 302 | 303 | 307 | 308, Some(location)) => url = url.join(&location)?,
            _ => return Ok((url, reply)),
        }
    }
    Err(Error::new(format!(
        "there were more than {MAX_REDIRECTS} redirects, the last to {url}"
    )))
}
