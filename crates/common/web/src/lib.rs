//! What the two processes that serve E2B's protocol share: the HTTP front, and a sandbox's daemon.
//!
//! Not public API: depend on `cofferdam`.

pub mod envelope;
mod request_body;

use std::io;
use std::pin::Pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::request_body::RequestBody;

/// The body of a response.
pub type Body = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = io::Error>>>;
#[expect(missing_docs)]
pub type Request = hyper::Request<RequestBody>;
#[expect(missing_docs)]
pub type Response = hyper::Response<Body>;

/// Why a request fails.
#[derive(Debug)]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// For the person who made the request.
    pub message: String,
}

impl Problem {
    /// One with this status.
    pub fn new(status: u16, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { status, message }
    }

    /// The request is malformed.
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(400, message)
    }

    /// The request is for a part of E2B's protocol that Cofferdam lacks.
    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(501, format!("Cofferdam does not support {what}"))
    }

    /// What the Connect protocol calls its status.
    pub fn rpc_code(&self) -> &'static str {
        match self.status {
            400 => "invalid_argument",
            401 => "unauthenticated",
            403 => "permission_denied",
            404 => "not_found",
            409 => "already_exists",
            412 => "failed_precondition",
            413 | 429 | 507 => "resource_exhausted",
            501 => "unimplemented",
            502 | 503 => "unavailable",
            504 => "deadline_exceeded",
            _ => "internal",
        }
    }

    /// As the answer to a call by the Connect protocol.
    pub fn for_rpc(&self) -> Value {
        json!({ "code": self.rpc_code(), "message": self.message })
    }

    /// As the answer to any other request.
    pub fn response(&self) -> Response {
        json(
            self.status,
            &json!({ "code": self.status, "message": self.message }),
        )
    }
}

/// Whether `path` is that of a call by the Connect protocol.
pub fn is_rpc(path: &str) -> bool {
    path.starts_with("/process.Process/") || path.starts_with("/filesystem.Filesystem/")
}

/// A body that is at hand.
pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Box::pin(Full::new(bytes.into()).map_err(|never| match never {}))
}

/// A body that is sent as it comes.
pub fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + 'static) -> Body {
    Box::pin(StreamBody::new(pieces.map(|piece| piece.map(Frame::data))))
}

/// A body that is read from `source`, which must not wait for anything but the disk.
pub fn read_from(mut source: impl io::Read + 'static) -> Body {
    let pieces = std::iter::from_fn(move || {
        let mut piece = vec![0; 128 << 10];
        let length = source.read(&mut piece).map(|length| piece.truncate(length));
        (length.is_err() || !piece.is_empty()).then(|| length.map(|()| piece.into()))
    });
    streamed(futures_util::stream::iter(pieces))
}

/// A response with no body.
pub fn empty(status: u16) -> Response {
    let mut response = Response::new(whole(""));
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

/// A response whose body is of `media_type`.
pub fn typed(status: u16, media_type: &'static str, body: Body) -> Response {
    let mut response = empty(status).map(|_| body);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// A response with `value` as its body.
pub fn json(status: u16, value: &Value) -> Response {
    typed(status, "application/json", whole(value.to_string()))
}

/// The first header of this name, if it is text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// All of `body`, unless it is longer than `most` bytes.
pub async fn read_whole(
    body: impl hyper::body::Body<Error = hyper::Error>,
    most: usize,
) -> Result<Bytes, Problem> {
    match Limited::new(body, most).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_long(most)),
        Err(_) => Err(Problem::invalid("the request's body was cut short")),
    }
}

/// For a body of more than `most` bytes.
pub fn too_long(most: usize) -> Problem {
    Problem::new(
        413,
        format!("the request is longer than the limit of {} MiB", most >> 20),
    )
}

/// No bytes at all are an object with no fields.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let parsed = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
    parsed.map_err(|error| Problem::invalid(format!("the request's JSON is wrong: {error}")))
}

/// The pairs of a query string.
pub struct Query(pub Vec<(String, String)>);

impl Query {
    /// Decodes `text`.
    pub fn parse(text: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(text.unwrap_or_default().as_bytes());
        Self(pairs.into_owned().collect())
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Each value of `name`.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let pairs = self.0.iter().filter(move |(key, _)| key == name);
        pairs.map(|(_, value)| value.as_str())
    }

    /// The first value of `name`, as a number or the like.
    pub fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        let wrong = |_| Problem::invalid(format!("`{name}` has a value that it cannot take"));
        self.get(name)
            .map(|value| value.parse().map_err(wrong))
            .transpose()
    }
}

/// A time in milliseconds since 1970, as RFC 3339 writes it.
pub fn timestamp(milliseconds: u64) -> String {
    let time = i64::try_from(milliseconds)
        .ok()
        .and_then(|time| jiff::Timestamp::from_millisecond(time).ok());
    format!("{:.3}", time.unwrap_or_default())
}

/// The reverse.
pub fn parse_timestamp(text: &str) -> Option<u64> {
    let time: jiff::Timestamp = text.parse().ok()?;
    Some(time.as_millisecond().max(0) as u64)
}
