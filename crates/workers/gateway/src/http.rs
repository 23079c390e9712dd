//! An inspected connection: the gateway plays the origin, and sends each request on in typed parts.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, channel};
use cofferdam_net::load::{self, InProgress, ShortReads};
use cofferdam_net::pieces::{self, Body, Gatherer};
use cofferdam_net::{MAX_HEADER_BYTES, MAX_HEADERS, SameThread, explain};
use cofferdam_policy::Denial;
use cofferdam_policy::net::Origin;
use cofferdam_protocol::capacity::{Capacity, MAX_CONNECTIONS, MAX_INSPECTED_REQUESTS};
use cofferdam_protocol::http::{self, Exchange, Piece, Response};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::one_line;
use cofferdam_protocol::worker::GatewayRequest;
use cofferdam_sys::descriptor::is_exhaustion;
use futures_util::{StreamExt, stream};
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, UPGRADE};
use hyper::http::uri::Authority;
use hyper::server::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::hang_up::HangUp;
use crate::{CLIENT_TIMEOUT, Destination, Gateway};

/// A client that is refused gets a 403 if it speaks HTTP within this time, and is otherwise cut off.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_TARGET_BYTES: usize = 32 << 10;

/// Beyond this many connections, a new one gets small buffers.
const MAX_ROOMY_CONNECTIONS: usize = 64;

/// Under heavy load, the most of an upload that waits here for the courier.
const SMALL_WINDOW: u32 = 64 << 10;

type Reply = hyper::Response<Body>;

/// A request's way to its courier.
struct ReplyChannel {
    channel: AsyncChannel<Piece, Response>,
    _in_progress: InProgress,
}

struct Session {
    gateway: Rc<Gateway>,
    to: Destination,
    is_secure: bool,
    /// The connection itself was denied, so this is the answer to every request.
    denial: Option<Denial>,
    hang_up: Option<HangUp>,
}

impl Gateway {
    /// A client may open all of its connections before it makes a request on any.
    fn is_busy(&self) -> bool {
        load::is_heavy() || MAX_CONNECTIONS - self.room.available_permits() > MAX_ROOMY_CONNECTIONS
    }

    pub(super) async fn inspect(
        self: Rc<Self>,
        to: Destination,
        client: TcpStream,
        denial: Option<Denial>,
    ) -> io::Result<()> {
        let mut opening = [0; 4];
        let time_limit = if denial.is_some() {
            REFUSAL_TIMEOUT
        } else {
            CLIENT_TIMEOUT
        };
        _ = timeout(time_limit, client.peek(&mut opening)).await;
        let mut session = Session {
            gateway: self.clone(),
            to,
            is_secure: false,
            denial,
            hang_up: Some(HangUp::of(&client)?),
        };
        let authority = match (opening, &self.authority) {
            ([b'A'..=b'Z', ..], _) => return session.serve(client, &opening == b"PRI ").await,
            ([0x16, ..], Some(authority)) => authority,
            _ => return client.set_zero_linger(),
        };
        let handshake = async {
            let started = LazyConfigAcceptor::new(Default::default(), client).await?;
            if let Some(named) = started.client_hello().server_name() {
                self.agree(&session.to, named, None).await?;
            }
            started
                .into_stream(authority.impersonate(&session.to.host)?)
                .await
        };
        let mut client = timeout(CLIENT_TIMEOUT, handshake).await??;
        if self.is_busy() {
            client.get_mut().1.set_buffer_limit(Some(load::SMALL_BYTES));
        }
        let is_http2 = client.get_ref().1.alpn_protocol() == Some(b"h2");
        session.is_secure = true;
        session.serve(client, is_http2).await
    }
}

impl Session {
    async fn serve(
        mut self,
        client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
    ) -> io::Result<()> {
        // HTTP/2 has no use for a half-closed connection.
        let hang_up = self.hang_up.take().filter(|_| !is_http2);
        let (is_busy, session) = (self.gateway.is_busy(), Rc::new(self));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (session, is_head) = (session.clone(), request.method() == Method::HEAD);
            async move {
                let reply = session.answer(request).await;
                Ok::<_, Infallible>(
                    reply.unwrap_or_else(|(status, why)| complaint(status, &why, is_head)),
                )
            }
        });
        let client = TokioIo::new(ShortReads(client));
        let Some(hang_up) = hang_up else {
            let mut server = http2::Builder::new(SameThread);
            server
                .auto_date_header(false)
                .max_header_list_size(MAX_HEADER_BYTES as u32)
                .max_send_buf_size(SMALL_WINDOW as usize);
            if is_busy {
                server
                    .initial_stream_window_size(SMALL_WINDOW)
                    .max_send_buf_size(load::SMALL_BYTES);
            }
            let served = server.serve_connection(client, service).await;
            return served.map_err(io::Error::other);
        };
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(CLIENT_TIMEOUT)
            .max_headers(MAX_HEADERS)
            .auto_date_header(false)
            .half_close(true)
            .title_case_headers(true);
        if is_busy {
            server.max_buf_size(MAX_TARGET_BYTES + MAX_HEADER_BYTES + load::SMALL_BYTES);
        }
        tokio::select! {
            biased;
            served = server.serve_connection(client, service).with_upgrades() => served.map_err(io::Error::other),
            gone = hang_up.wait() => gone,
        }
    }

    /// Hands the request to the broker.
    async fn submit(&self, request: http::Request) -> io::Result<ReplyChannel> {
        let (in_progress, (near, reply_to)) = (InProgress::begin(), channel()?);
        let exchange = Exchange { request, reply_to };
        self.gateway
            .broker
            .send(GatewayRequest::Http(exchange))
            .await?;
        Ok(ReplyChannel {
            channel: near.into_async()?,
            _in_progress: in_progress,
        })
    }

    fn overloaded(&self, limit: Capacity) -> (StatusCode, String) {
        self.gateway.report(limit);
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("this sandbox has reached {limit}"),
        )
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Result<Reply, (StatusCode, String)> {
        let failed = |error: io::Error| (StatusCode::BAD_GATEWAY, explain(&error));
        let typed = self.read(&request).await?;
        let (kind, upgrade) = (typed.body, hyper::upgrade::on(&mut request));
        if InProgress::count() >= MAX_INSPECTED_REQUESTS {
            return Err(self.overloaded(Capacity::InspectedRequests));
        }
        let reply_to = match self.submit(typed).await {
            Err(error) if is_exhaustion(&error) => {
                return Err(self.overloaded(Capacity::Descriptors));
            }
            submitted => Arc::new(submitted.map_err(failed)?),
        };
        if matches!(kind, http::Body::Sized(_) | http::Body::Streamed) {
            spawn_local(upload(request.into_body(), reply_to.clone()));
        }

        let (status, headers) = match reply_to.channel.receive().await.map_err(|_| {
            failed(io::Error::other(
                "the courier has gone, or has too many open files",
            ))
        })? {
            Response::Head { status, headers } => (status, headers),
            Response::NotSent(Refusal::Denied(denial)) => return Err(forbidden(&denial)),
            Response::NotSent(Refusal::Failed(why)) | Response::Broken(why) => {
                return Err((StatusCode::BAD_GATEWAY, why));
            }
            Response::Body(_) => {
                return Err((
                    StatusCode::BAD_GATEWAY,
                    "the courier sent a body before a head".into(),
                ));
            }
        };
        let mut reply = Reply::new(pieces::whole(""));
        *reply.status_mut() =
            StatusCode::from_u16(status).map_err(|error| failed(io::Error::other(error)))?;
        *reply.headers_mut() = pieces::header_map(headers).map_err(failed)?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            pieces::mark_as_websocket(reply.headers_mut());
            spawn_local(websocket(upgrade, reply_to));
        } else {
            *reply.body_mut() =
                download(reply_to, reply.headers().contains_key("grpc-status")).await;
        }
        Ok(reply)
    }

    async fn read(
        &self,
        request: &Request<Incoming>,
    ) -> Result<http::Request, (StatusCode, String)> {
        if let Some(denial) = &self.denial {
            return Err(forbidden(denial));
        }
        let hosts = request
            .headers()
            .get_all(HOST)
            .iter()
            .map(|host| Authority::try_from(host.as_bytes()));
        for named in hosts.chain(request.uri().authority().cloned().map(Ok)) {
            let named = named.map_err(|_| {
                (
                    StatusCode::BAD_REQUEST,
                    "the Host header is not a host".into(),
                )
            })?;
            let agreed = self
                .gateway
                .agree(&self.to, named.host(), named.port_u16())
                .await;
            agreed.map_err(|error| (StatusCode::FORBIDDEN, format!("denied: {error}")))?;
        }
        let target = request
            .uri()
            .path_and_query()
            .map_or("/", |target| target.as_str());
        if request.method() == Method::CONNECT {
            return Err((
                StatusCode::METHOD_NOT_ALLOWED,
                "this is not a proxy: connect to the host itself".into(),
            ));
        } else if target.len() > MAX_TARGET_BYTES {
            return Err((
                StatusCode::URI_TOO_LONG,
                "the URL is longer than the limit of 32 KiB".into(),
            ));
        }
        let headers = pieces::typed(request.headers()).map_err(|error| {
            (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                error.to_string(),
            )
        })?;
        let body = match request.body().size_hint().exact() {
            _ if request.method() == Method::GET
                && pieces::lists(request.headers(), UPGRADE, "websocket") =>
            {
                http::Body::WebSocket
            }
            Some(0) => http::Body::Empty,
            Some(length) => http::Body::Sized(length),
            None => http::Body::Streamed,
        };
        let origin = Origin {
            secure: self.is_secure,
            host: self.to.host.clone(),
            port: self.to.port,
        };
        Ok(http::Request {
            method: request.method().to_string(),
            origin,
            target: target.into(),
            headers,
            body,
        })
    }
}

async fn next_piece(reply_to: &ReplyChannel) -> Option<Piece> {
    match reply_to.channel.receive().await {
        Ok(Response::Body(piece)) => Some(piece),
        _ => None,
    }
}

/// A gRPC client believes a status in the head only if the head also ends the stream.
async fn download(courier: Arc<ReplyChannel>, has_grpc_status: bool) -> Body {
    let first = if has_grpc_status {
        next_piece(&courier).await
    } else {
        None
    };
    if matches!(&first, Some(Piece::End { trailers }) if trailers.is_empty()) {
        return pieces::whole("");
    }
    let rest = stream::unfold(courier, async |courier| {
        Some((next_piece(&courier).await?, courier))
    });
    pieces::streamed(stream::iter(first).chain(rest))
}

async fn upload(body: Incoming, courier: Arc<ReplyChannel>) {
    let (mut body, mut is_wanted) = (Gatherer::new(body), true);
    while let Ok(piece) = body.next().await {
        let is_last = matches!(piece, Piece::End { .. });
        // Many clients read no answer until they have sent everything, so the rest is still read.
        is_wanted = is_wanted
            && pieces::send(&courier.channel, |piece| piece, piece)
                .await
                .is_ok();
        if is_last {
            return;
        }
    }
    courier.channel.close();
}

async fn websocket(upgrade: OnUpgrade, reply_to: Arc<ReplyChannel>) -> io::Result<()> {
    let (mut reader, mut writer) =
        tokio::io::split(TokioIo::new(upgrade.await.map_err(io::Error::other)?));
    let outward = async {
        loop {
            let piece = pieces::read_piece(&mut reader).await?;
            let is_last = matches!(piece, Piece::End { .. });
            reply_to.channel.send(piece).await?;
            if is_last {
                // The origin may still answer a client that has only finished sending.
                tokio::time::sleep(CLIENT_TIMEOUT).await;
                return Ok(());
            }
        }
    };
    let inward = async {
        while let Some(Piece::Data(bytes)) = next_piece(&reply_to).await {
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };
    tokio::select! { done = inward => done, done = outward => done }
}

fn forbidden(denial: &Denial) -> (StatusCode, String) {
    let remedy = denial
        .remedy()
        .map(|remedy| format!("\n  to allow it: {}", one_line(&remedy)));
    (
        StatusCode::FORBIDDEN,
        format!(
            "{}{}",
            one_line(&denial.to_string()),
            remedy.unwrap_or_default()
        ),
    )
}

fn complaint(status: StatusCode, why: &str, is_head: bool) -> Reply {
    // Over HTTP/2, hyper would send the body even after a HEAD, which clients take for a broken stream.
    let text = if is_head {
        String::new()
    } else {
        format!("cofferdam: {why}\n")
    };
    let mut reply = Reply::new(pieces::whole(text));
    *reply.status_mut() = status;
    reply.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    reply.headers_mut().insert(
        "x-content-type-options",
        HeaderValue::from_static("nosniff"),
    );
    reply
}
