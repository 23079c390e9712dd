//! Connecting to the origin, and sending it one request.

use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::ask;
use cofferdam_net::load::{self, ShortReads};
use cofferdam_net::pieces::Body;
use cofferdam_net::{MAX_HEADER_BYTES, MAX_HEADERS, SameThread, explain, tcp_stream};
use cofferdam_protocol::http::{self, Request};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::worker::{self, CourierRequest};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::pool::{Connection, Lease, Needs, Pool, Sender};
use crate::rebuild::{Credentials, credential, rebuild};
use crate::{Courier, Failure};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP/2 origin that is silent for the first of these is pinged, and has the second to answer.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// A stream whose reader has stalled holds its own window, and not the whole connection's.
const WIDE_WINDOW: u32 = 2 << 20;
const NARROW_WINDOW: u32 = 64 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A request that goes unanswered casts doubt on every connection, so a client's next try gets a new one.
struct Unanswered<'a>(Option<&'a Pool>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|pool| pool.clear());
    }
}

pub fn needs(request: &Request, is_wide: bool) -> Needs {
    let is_grpc = request.headers.iter().any(|(name, value)| {
        name.eq_ignore_ascii_case("content-type") && value.starts_with(b"application/grpc")
    });
    Needs {
        allows_http2: request.body != http::Body::WebSocket,
        is_wide,
        allows_pings: !is_grpc,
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
        needs: Needs,
        secrets: &[Option<SecretValue>],
        mut body: impl FnMut() -> Option<Body>,
    ) -> Result<(hyper::Response<Incoming>, Lease), Failure> {
        let credentials = &self.credentials(secrets);
        let is_harmless = matches!(typed.method.as_str(), "GET" | "HEAD" | "OPTIONS");
        let (mut reused, mut next_body, mut turn) = (self.pool.take(needs), body(), None);
        if reused.is_none() && self.tls.is_some() && needs.allows_http2 {
            turn = self.pool.wait_to_open().await;
            reused = self.pool.take(needs);
        }
        loop {
            let was_reused = reused.is_some();
            let mut connection = match reused.take() {
                Some(connection) => connection,
                None => self.connect(needs).await?,
            };
            drop(turn.take());
            let lease = connection.lease();
            let is_http2 = matches!(connection.sender, Sender::Two(..));
            let content = next_body.ok_or(io::Error::other("the connection was lost"))?;
            let request = rebuild(typed, &self.origin, credentials, is_http2, content)?;
            let mut unanswered = Unanswered(Some(&self.pool));
            let sent = match &mut connection.sender {
                Sender::One(sender) => sender.try_send_request(request).await,
                Sender::Two(sender, _) => sender.try_send_request(request).await,
            };
            unanswered.0 = None;
            let mut error = match sent {
                Ok(response) => {
                    if !is_http2 {
                        self.pool.keep(connection);
                    }
                    return Ok((response, lease));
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

    async fn connect(&self, needs: Needs) -> Result<Connection, Failure> {
        let connection = Connection::new(self.shake_hands(needs).await?, needs);
        if let Some(shared) = connection.share() {
            self.pool.keep(shared);
        }
        Ok(connection)
    }

    async fn shake_hands(&self, needs: Needs) -> Result<Sender, Failure> {
        let worker::Connection(socket) =
            ask(&self.broker, |reply_to| CourierRequest::Dial { reply_to }).await?;
        let socket = tcp_stream(socket.map_err(Failure::NotSent)?)?;
        let Some(mut config) = self.tls.clone() else {
            return Ok(speak_http1(socket).await?);
        };
        config.alpn_protocols = needs
            .allows_http2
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
        let read_ahead = if load::is_heavy() { 4 << 10 } else { 64 << 10 };
        let socket = tokio::io::BufReader::with_capacity(read_ahead, socket);
        let handshake = async {
            timeout(
                HANDSHAKE_TIMEOUT,
                TlsConnector::from(Arc::new(config)).connect_with(name, socket, |session| {
                    if load::is_heavy() {
                        session.set_buffer_limit(Some(load::SMALL_BYTES));
                    }
                }),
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
            if needs.allows_http2 {
                self.pool.stop_waiting_to_open();
            }
            return Ok(speak_http1(secured).await?);
        }
        Ok(speak_http2(secured, needs).await?)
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
    client.title_case_headers(true).max_headers(MAX_HEADERS);
    // Old servers write these, and the worker gets them mended.
    client
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    let (sender, connection) = client
        .handshake(TokioIo::new(ShortReads(socket)))
        .await
        .map_err(io::Error::other)?;
    spawn_local(connection.with_upgrades());
    Ok(Sender::One(sender))
}

async fn speak_http2(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    needs: Needs,
) -> io::Result<Sender> {
    let window = if needs.is_wide {
        WIDE_WINDOW
    } else {
        NARROW_WINDOW
    };
    let mut client = http2::Builder::new(SameThread);
    client
        .initial_stream_window_size(window)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(window as usize / 2)
        .max_frame_size(window.min(256 << 10))
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        // Until the origin has named its limit.
        .initial_max_send_streams(1)
        .timer(TokioTimer::new())
        .keep_alive_interval(needs.allows_pings.then_some(PING_INTERVAL))
        .keep_alive_timeout(PING_TIMEOUT);
    let (sender, connection) = client
        .handshake(TokioIo::new(socket))
        .await
        .map_err(io::Error::other)?;
    let connection = Rc::new(RefCell::new(connection));
    let asked = Rc::downgrade(&connection);
    spawn_local(poll_fn(move |context| {
        Pin::new(&mut *connection.borrow_mut()).poll(context)
    }));
    let max_streams = move || {
        let connection = asked.upgrade();
        connection.map_or(0, |connection| {
            connection.borrow().current_max_send_streams()
        })
    };
    Ok(Sender::Two(sender, Rc::new(max_streams)))
}
