//! A courier's connections to its origin.

use std::cell::RefCell;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::Blob;
use cofferdam_net::pieces::Body;
use cofferdam_net::{MAX_HEADER_BYTES, SameThread, ask, explain, tcp_stream};
use cofferdam_policy::net::Origin;
use cofferdam_protocol::http::{self, Request};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::worker::{Connection, CourierRequest};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::rebuild::{Credentials, credential, rebuild};
use crate::{Courier, Failure, verifier};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_KEPT: usize = 256;

/// A stream whose reader has stalled holds its own window, and not the whole connection's.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;

enum Sender {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

pub struct Pool {
    tls: Option<ClientConfig>,
    shared: RefCell<Option<http2::SendRequest<Body>>>,
    kept: RefCell<Vec<http1::SendRequest<Body>>>,
}

impl Pool {
    pub fn new(origin: &Origin, roots: &Blob) -> io::Result<Self> {
        let tls = origin
            .secure
            .then(|| verifier::client_config(&roots.to_vec()?).map_err(io::Error::other))
            .transpose()?;
        Ok(Self {
            tls,
            shared: RefCell::default(),
            kept: RefCell::default(),
        })
    }

    fn take(&self, allows_http2: bool) -> Option<Sender> {
        if let Some(shared) = self
            .shared
            .borrow()
            .as_ref()
            .filter(|shared| allows_http2 && !shared.is_closed())
        {
            return Some(Sender::Two(shared.clone()));
        }
        let mut kept = self.kept.borrow_mut();
        kept.retain(|sender| !sender.is_closed());
        kept.iter()
            .rposition(|sender| sender.is_ready())
            .map(|index| Sender::One(kept.remove(index)))
    }

    fn keep(&self, sender: Sender) {
        match sender {
            Sender::One(sender) if self.kept.borrow().len() < MAX_KEPT => {
                self.kept.borrow_mut().push(sender)
            }
            _ => {}
        }
    }
}

impl Courier {
    /// The headers that carry `secrets`, if the origin has any.
    pub(super) fn credentials(&self, secrets: &[Option<SecretValue>]) -> Credentials {
        let values = self.injections.iter().zip(secrets);
        let headers =
            values.filter_map(|(injection, secret)| Some(credential(injection, secret.as_ref()?)));
        (!self.injections.is_empty()).then(|| headers.collect())
    }

    /// Sends the request, and waits for the head of the response. `body` gives a body each time
    /// that it can.
    pub(super) async fn send(
        &self,
        typed: &Request,
        secrets: &[Option<SecretValue>],
        mut body: impl FnMut() -> Option<Body>,
    ) -> Result<hyper::Response<Incoming>, Failure> {
        let credentials = &self.credentials(secrets);
        let allows_http2 = !matches!(typed.body, http::Body::WebSocket);
        let is_harmless = matches!(typed.method.as_str(), "GET" | "HEAD" | "OPTIONS");
        let (mut reused, mut next_body) = (self.pool.take(allows_http2), body());
        loop {
            let was_reused = reused.is_some();
            let mut sender = match reused.take() {
                Some(sender) => sender,
                None => self.connect(allows_http2).await?,
            };
            let content = next_body.ok_or(io::Error::other("the connection was lost"))?;
            let request = rebuild(
                typed,
                &self.origin,
                credentials,
                matches!(sender, Sender::Two(_)),
                content,
            )?;
            let sent = match &mut sender {
                Sender::One(sender) => sender.try_send_request(request).await,
                Sender::Two(sender) => sender.try_send_request(request).await,
            };
            let mut error = match sent {
                Ok(response) => {
                    self.pool.keep(sender);
                    return Ok(response);
                }
                Err(error) => error,
            };
            // An origin may close an idle connection just as it is used again.
            let may_repeat = is_harmless || was_not_processed(error.error());
            next_body = error
                .take_message()
                .map(hyper::Request::into_body)
                .or_else(|| may_repeat.then(&mut body)?);
            if !was_reused || next_body.is_none() {
                return Err(io::Error::other(error.into_error()).into());
            }
        }
    }

    async fn connect(&self, allows_http2: bool) -> Result<Sender, Failure> {
        let Connection(socket) =
            ask(&self.broker, |reply_to| CourierRequest::Dial { reply_to }).await?;
        let socket = tcp_stream(socket.map_err(Failure::NotSent)?)?;
        let Some(mut config) = self.pool.tls.clone() else {
            return Ok(speak_http1(socket).await?);
        };
        config.alpn_protocols = allows_http2
            .then(|| b"h2".into())
            .into_iter()
            .chain([b"http/1.1".into()])
            .collect();
        let name = ServerName::try_from(
            self.origin
                .host
                .to_string()
                .trim_matches(['[', ']'])
                .to_owned(),
        )
        .map_err(io::Error::other)?;
        // rustls would ask the kernel for 4 KiB at a time.
        let socket = tokio::io::BufReader::with_capacity(64 << 10, socket);
        let handshake = async {
            timeout(
                HANDSHAKE_TIMEOUT,
                TlsConnector::from(Arc::new(config)).connect(name, socket),
            )
            .await?
        };
        let secured = handshake.await.map_err(|error: io::Error| {
            let cure = if error.to_string().contains("UnknownIssuer") {
                "; to trust its authority, add it to network.roots"
            } else {
                ""
            };
            Failure::NotSent(
                format!(
                    "cannot secure the connection to {}: {}{cure}",
                    self.origin,
                    explain(&error)
                )
                .into(),
            )
        })?;
        if secured.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Ok(speak_http1(secured).await?);
        }

        let mut client = http2::Builder::new(SameThread);
        client
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        client
            .max_header_list_size(MAX_HEADER_BYTES as u32)
            .max_frame_size(256 << 10);
        let (sender, connection) = client
            .handshake(TokioIo::new(secured))
            .await
            .map_err(io::Error::other)?;
        spawn_local(connection);
        self.pool.shared.replace(Some(sender.clone()));
        Ok(Sender::Two(sender))
    }
}

/// HTTP/2 has two ways to promise that: a GOAWAY that leaves the request out, and REFUSED_STREAM.
/// A stream that is reset with no error may have been acted on. hyper tells them apart only in words.
fn was_not_processed(error: &hyper::Error) -> bool {
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    cause.starts_with("connection error received: not a result of an error")
        || cause.starts_with("stream error received: refused stream")
}

async fn speak_http1(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<Sender> {
    let mut client = http1::Builder::new();
    client.title_case_headers(true).max_headers(256);
    // Old servers write these, and the worker gets them mended.
    client
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    let (sender, connection) = client
        .handshake(TokioIo::new(socket))
        .await
        .map_err(io::Error::other)?;
    spawn_local(connection.with_upgrades());
    Ok(Sender::One(sender))
}
