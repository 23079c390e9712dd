//! The HTTP front of `cofferdam serve`. It has no files and no network but its listener, and holds
//! no key: it turns each request into a typed one, and the server decides that.
//!
//! Not public API: depend on `cofferdam`.

mod audit;
mod bodies;
mod control;
mod describe;
mod pages;
mod proxy;
mod streams;
pub mod target;
mod templates;
mod tls;

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_confine::{enter, process_kind};
use cofferdam_ipc::{AsyncChannel, Channel};
use cofferdam_protocol::service::{
    Answered, Fault, FrontCommand, FrontConfig, FrontRequest, Reply, ServiceError,
};
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::worker::Answer;
use cofferdam_web::{Problem, Request, Response};
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::target::Target;

const MAX_CONNECTIONS: u32 = 8192;
/// For a TLS handshake, a request's head, a JSON body, or the pause between two requests.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 128 << 10;

struct Front {
    server: AsyncChannel<FrontRequest, FrontCommand>,
    domain: String,
    tls: Option<TlsAcceptor>,
    /// How many requests each sandbox has in hand.
    in_hand: RefCell<HashMap<String, usize>>,
    draining: SetOnce<()>,
}

/// Why a request fails, with the kind that the server gave that.
struct Failure {
    problem: Problem,
    fault: Option<Fault>,
    /// The one that the request was for.
    sandbox: Option<String>,
}

/// A front that needs more ends, and the server starts another.
const MAX_MEMORY_BYTES: u64 = 4 << 30;

/// The front's whole life. `run_substitute` takes its place, once it is confined, if the server says so.
pub fn main(run_substitute: impl FnOnce(OwnedFd, Substitute) -> io::Result<()>) -> io::Result<()> {
    let server: Channel<FrontRequest, FrontCommand> = process_kind::begin("api")?;
    process_kind::raise_open_files()?;
    process_kind::limit_memory(MAX_MEMORY_BYTES)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let FrontCommand::Start(config) = server.receive()? else {
        return Ok(());
    };
    let FrontConfig {
        layers,
        listener,
        domain,
        tls,
        substitute,
    } = *config;
    let started = enter::alone(layers, Some(Signal::SIGKILL)).and_then(|()| {
        tls.map(|(chain, key)| tls::acceptor(&chain, &key))
            .transpose()
    });
    if let (Ok(_), Some(substitute)) = (&started, substitute) {
        return run_substitute(server.into(), substitute);
    }
    server.send(&FrontRequest::Started(
        started.as_ref().map(drop).map_err(Clone::clone),
    ))?;
    let tls = started.map_err(io::Error::other)?;
    LocalSet::new().block_on(&runtime, async {
        let listener = std::net::TcpListener::from(listener.0);
        listener.set_nonblocking(true)?;
        let front = Front {
            server: server.into_async()?,
            domain,
            tls,
            in_hand: RefCell::default(),
            draining: SetOnce::new(),
        };
        Rc::new(front).serve(TcpListener::from_std(listener)?).await;
        Ok(())
    })
}

impl Front {
    /// Returns once the server has gone, or has said to drain and nothing is in hand.
    async fn serve(self: Rc<Self>, listener: TcpListener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        tokio::select! {
            () = self.accept(listener, &room) => {}
            command = self.server.receive() => if command.is_err() { return },
        }
        // Nothing else sets it.
        _ = self.draining.set(());
        tokio::select! { _ = room.acquire_many(MAX_CONNECTIONS) => {}, _ = self.server.receive() => {} }
    }

    async fn accept(self: &Rc<Self>, listener: TcpListener, room: &Arc<Semaphore>) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // It is out of descriptors, and the listener stays readable.
                tokio::time::sleep(Duration::from_millis(5)).await;
                continue;
            };
            // Beyond the limit, the connection is closed at once.
            if let Ok(place) = room.clone().try_acquire_owned() {
                let front = self.clone();
                spawn_local(async move {
                    // A client may go at any time, or speak something else.
                    _ = front.attend(client).await;
                    drop(place);
                });
            }
        }
    }

    async fn attend(self: Rc<Self>, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        match self.tls.clone() {
            Some(tls) => {
                self.speak_http(timeout(CLIENT_TIMEOUT, tls.accept(client)).await??)
                    .await
            }
            None => self.speak_http(client).await,
        }
    }

    async fn speak_http(
        self: &Rc<Self>,
        client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<()> {
        let answer = |request| {
            let front = self.clone();
            async move { Ok::<_, Infallible>(front.answer(request).await) }
        };
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(CLIENT_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(
            builder
                .serve_connection(TokioIo::new(client), service_fn(answer))
                .with_upgrades()
        );
        tokio::select! {
            served = &mut connection => return served.map_err(io::Error::other),
            _ = self.draining.wait() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.map_err(io::Error::other)
    }

    async fn answer(self: Rc<Self>, request: Request) -> Response {
        let is_rpc = cofferdam_web::is_rpc(request.uri().path());
        let answered = match Target::of(request.method(), request.uri(), request.headers()) {
            Ok(Some(target)) => {
                let sandbox = target.sandbox.clone();
                self.forward(target, request)
                    .await
                    .map_err(|failure| Failure { sandbox, ..failure })
            }
            Ok(None) => self.control(request).await,
            Err(problem) => Err(problem.into()),
        };
        answered.unwrap_or_else(|failure| failure.response(is_rpc))
    }

    async fn ask(
        &self,
        request: impl FnOnce(Answer<Answered>) -> FrontRequest,
    ) -> Result<Reply, Failure> {
        let answer = cofferdam_net::ask(&self.server, request).await;
        Ok(answer.map_err(|_| Problem::new(503, "the server is too busy to answer"))??)
    }
}

/// For an answer that does not fit its request.
fn out_of_turn() -> Failure {
    Problem::new(500, "the server has answered another request").into()
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            fault: None,
            sandbox: None,
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(ServiceError { fault, message }: ServiceError) -> Self {
        let status = match fault {
            Fault::Invalid => 400,
            Fault::Unauthorized => 401,
            Fault::Forbidden => 403,
            Fault::NotFound | Fault::NoTemplate => 404,
            Fault::Conflict => 409,
            Fault::TooLarge => 413,
            Fault::TooFast | Fault::Full => 429,
            Fault::Failed => 500,
            Fault::NotRunning => 502,
            Fault::Draining => 503,
        };
        Self {
            problem: Problem { status, message },
            fault: Some(fault),
            sandbox: None,
        }
    }
}

impl Failure {
    fn json(&self) -> serde_json::Value {
        let mut body = json!({ "code": self.problem.status, "message": self.problem.message });
        if let Some(id) = &self.sandbox {
            body["sandboxId"] = id.as_str().into();
        }
        body
    }

    fn response(&self, is_rpc: bool) -> Response {
        let body = if is_rpc && self.problem.status != 502 {
            self.problem.for_rpc()
        } else {
            self.json()
        };
        let mut response = cofferdam_web::json(self.problem.status, &body);
        // The SDKs would otherwise wait, and try again in vain.
        let (name, value) = match self.fault {
            Some(Fault::TooFast) => ("retry-after", "1"),
            _ => ("should-retry", "false"),
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}
