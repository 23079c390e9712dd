//! The request that goes to the origin, built from typed parts.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_net::pieces::{self, Body};
use cofferdam_policy::Injection;
use cofferdam_policy::net::{OVERRIDING_HEADERS, Origin};
use cofferdam_protocol::http::{self, Request};
use cofferdam_protocol::secret::SecretValue;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, COOKIE, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Method, Uri};

/// The courier writes these itself.
const FRAMING: [&str; 3] = ["host", "content-length", "expect"];

/// Where there is a secret, a worker's own credential could send data to someone else's account.
const CREDENTIALS: [&str; 9] = [
    "authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "x-auth-token",
    "x-access-token",
];

/// The headers that carry secrets with one request. `None` if the origin has no secret at all.
pub type Credentials = Option<Vec<(String, String)>>;

/// The header that carries `secret`.
pub fn credential(injection: &Injection, secret: &SecretValue) -> (String, String) {
    match injection {
        Injection::Header { name, template } => {
            (name.clone(), template.replace("{}", secret.expose()))
        }
        Injection::Basic { user } => (
            "authorization".into(),
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{}", secret.expose()))
            ),
        ),
    }
}

/// Whether a worker's header or trailer goes on to the origin.
pub fn is_kept(name: &str, credentials: &Credentials) -> bool {
    // Some servers read `_` as `-`.
    let name = name.to_ascii_lowercase().replace('_', "-");
    let is_credential = CREDENTIALS.contains(&name.as_str())
        || credentials
            .iter()
            .flatten()
            .any(|(own, _)| own.eq_ignore_ascii_case(&name));
    let is_replaced = is_credential && credentials.is_some();
    !(is_replaced
        || FRAMING.contains(&name.as_str())
        || OVERRIDING_HEADERS.contains(&name.as_str()))
}

pub fn rebuild(
    typed: &Request,
    origin: &Origin,
    credentials: &Credentials,
    is_http2: bool,
    body: Body,
) -> io::Result<hyper::Request<Body>> {
    let mut request = hyper::Request::new(body);
    *request.method_mut() =
        Method::from_bytes(typed.method.as_bytes()).map_err(io::Error::other)?;
    let uri = Uri::builder().path_and_query(&typed.target);
    let uri = if is_http2 {
        uri.scheme("https").authority(origin.authority())
    } else {
        uri
    };
    *request.uri_mut() = uri.build().map_err(io::Error::other)?;

    let kept = typed
        .headers
        .iter()
        .filter(|(name, _)| is_kept(name, credentials));
    let mut headers = pieces::header_map(kept.cloned().collect())?;
    if headers.get(TE).is_some_and(|wanted| wanted != "trailers") {
        headers.remove(TE);
    }
    if !is_http2 {
        headers.insert(
            HOST,
            origin.authority().try_into().map_err(io::Error::other)?,
        );
        join_cookies(&mut headers)?;
    }
    match typed.body {
        http::Body::Sized(length) => _ = headers.insert(CONTENT_LENGTH, length.into()),
        http::Body::Empty if ["POST", "PUT", "PATCH"].contains(&typed.method.as_str()) => {
            _ = headers.insert(CONTENT_LENGTH, 0.into())
        }
        http::Body::Streamed if !is_http2 => {
            _ = headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))
        }
        http::Body::WebSocket => pieces::mark_as_websocket(&mut headers),
        http::Body::Empty | http::Body::Streamed => {}
    }
    for (name, value) in credentials.iter().flatten() {
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| io::Error::other("the secret cannot go in a header"))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(io::Error::other)?, value);
    }
    if credentials.is_some() {
        // An echo of the secret has to be legible to be masked.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove("sec-websocket-extensions");
    }
    *request.headers_mut() = headers;
    Ok(request)
}

/// An HTTP/2 client may send each cookie by itself, and an HTTP/1.1 server may read only one header.
fn join_cookies(headers: &mut HeaderMap) -> io::Result<()> {
    let cookies: Vec<&[u8]> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1 {
        headers.insert(
            COOKIE,
            cookies
                .join(&b"; "[..])
                .try_into()
                .map_err(io::Error::other)?,
        );
    }
    Ok(())
}
