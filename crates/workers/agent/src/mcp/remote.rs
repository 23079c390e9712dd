//! Streamable HTTP, with each request made by way of the broker. The courier adds the token, so
//! this worker never has it. rmcp keeps the session, and resumes a stream that was cut.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cofferdam_ipc::AsyncChannel;
use cofferdam_policy::Remote;
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_protocol::worker::{ToolCommand, ToolRequest};
use cofferdam_worker::http::{self as request, Reply, Trouble};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::{HeaderName, HeaderValue};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransport,
    StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::lines::MAX_MESSAGE_BYTES;

const EVENTS: &str = "text/event-stream";

/// A server that answers with plain JSON takes up one of these for as long as a call lasts.
const MAX_REQUESTS: usize = 128;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Failure = StreamableHttpError<io::Error>;

#[derive(Clone)]
pub struct Http {
    pub broker: Arc<AsyncChannel<ToolRequest, ToolCommand>>,
    pub remote: Arc<Remote>,
}

impl Http {
    pub fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(self.remote.to_string());
        StreamableHttpClientTransport::with_client(
            self.clone(),
            config.max_concurrent_requests(MAX_REQUESTS),
        )
    }

    async fn send(
        &self,
        method: &str,
        session: Option<&str>,
        more: &Headers,
        body: Option<&[u8]>,
    ) -> Result<Reply, Failure> {
        let mut headers = vec![("accept", "application/json, text/event-stream")];
        headers.extend(body.map(|_| ("content-type", "application/json")));
        headers.extend(session.map(|session| ("mcp-session-id", session)));
        headers.extend(
            more.iter()
                .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
        );
        let ask = |exchange| self.broker.send(ToolRequest::Http(exchange));
        let Remote { origin, target } = &*self.remote;
        let reply = request::send(ask, method, origin, target, &headers, body).await;
        match reply.map_err(cause)? {
            reply if reply.status == 404 && session.is_some() => Err(Failure::SessionExpired),
            reply => Ok(reply),
        }
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let body = serde_json::to_vec(&message)?;
        let reply = self
            .send("POST", session.as_deref(), &headers, Some(&body))
            .await?;
        let (status, session) = (reply.status, reply.header("mcp-session-id"));
        let is_success = (200..300).contains(&status);
        let JsonRpcMessage::Request(asked) = message else {
            return match is_success {
                true => Ok(StreamableHttpPostResponse::Accepted),
                false => Err(refusal(&reply, b"").into()),
            };
        };
        if is_success && has_events(&reply) {
            return Ok(StreamableHttpPostResponse::Sse(events(reply), session));
        }
        let body = reply.body(MAX_MESSAGE_BYTES).await.map_err(cause)?;
        // An older server turns away the question of what it speaks, in any of many ways.
        let is_older = matches!(asked.request, ClientRequest::DiscoverRequest(_))
            && (400..500).contains(&status);
        let error = match serde_json::from_slice::<ServerJsonRpcMessage>(&body) {
            _ if [401, 403].contains(&status) => return Err(refusal(&reply, &body).into()),
            // It may have been turned away before its id was read.
            Ok(JsonRpcMessage::Error(answer)) => answer.error,
            Ok(answer) if is_success => {
                return Ok(StreamableHttpPostResponse::Json(answer, session));
            }
            Err(error) if is_success => {
                return Err(io::Error::other(format!("its answer is not MCP: {error}")).into());
            }
            _ if is_older => ErrorData::invalid_request(refusal(&reply, &body).to_string(), None),
            _ => return Err(refusal(&reply, &body).into()),
        };
        let answer = JsonRpcMessage::error(error, Some(asked.id));
        Ok(StreamableHttpPostResponse::Json(answer, session))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.send("DELETE", Some(&session), &headers, None)
            .await
            .map(drop)
    }

    /// Only to resume a stream. Nothing is done with what a server sends unasked.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<Events, Failure> {
        let last_event = last_event.ok_or(Failure::ServerDoesNotSupportSse)?;
        let last_event = HeaderValue::try_from(last_event).map_err(io::Error::other)?;
        headers.insert(HeaderName::from_static("last-event-id"), last_event);
        match self.send("GET", session.as_deref(), &headers, None).await? {
            reply if reply.status == 200 && has_events(&reply) => Ok(events(reply)),
            reply if reply.status == 405 => Err(Failure::ServerDoesNotSupportSse),
            reply => Err(refusal(&reply, b"").into()),
        }
    }
}

fn has_events(reply: &Reply) -> bool {
    let kind = reply.header("content-type").unwrap_or_default();
    kind.to_ascii_lowercase().starts_with(EVENTS)
}

fn events(reply: Reply) -> Events {
    let pieces = stream::try_unfold((reply, 0), async |(reply, length)| {
        let Some(piece) = reply.piece().await.map_err(cause)? else {
            return Ok(None);
        };
        match length + piece.len() {
            length @ ..=MAX_MESSAGE_BYTES => Ok(Some((Bytes::from(piece), (reply, length)))),
            _ => Err(io::Error::other(format!(
                "its answer is over the limit of {} MiB",
                MAX_MESSAGE_BYTES >> 20
            ))),
        }
    });
    SseStream::from_bytes_stream(pieces).boxed()
}

fn cause(trouble: Trouble) -> io::Error {
    io::Error::other(cofferdam_worker::Error::from(trouble).to_string())
}

fn refusal(reply: &Reply, body: &[u8]) -> io::Error {
    let said = String::from_utf8_lossy(body).trim().to_owned();
    let detail = match (reply.status, reply.header("location")) {
        (401, _) => format!("it wants a valid token, as a secret in the role's `secrets`. {said}"),
        (301..=308, Some(location)) => format!("it has moved to {location}; name that in `server`"),
        _ => said,
    };
    let detail = one_line(&shortened(&detail, 300)).into_owned();
    io::Error::other(format!("it answered {}: {detail}", reply.status))
}
