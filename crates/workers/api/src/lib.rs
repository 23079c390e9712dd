//! The HTTP front of `cofferdam serve`. It has no files and no network but its listener, and holds
//! no key: it turns each request into a typed one, and the server decides that.
//!
//! Not public API: depend on `cofferdam`.

mod audit;
mod bodies;
mod cluster;
mod control;
mod describe;
mod failure;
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
use cofferdam_ipc::{AsyncChannel, Channel, Fd};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Answered, Call, FrontCommand, FrontConfig, FrontRequest, Reply};
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::worker::Answer;
use cofferdam_web::{Problem, Request, RequestBody, Response};
use futures_util::future::join_all;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::signal::Signal;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::cluster::{Cluster, Identity};
use crate::failure::{Failure, out_of_turn};
use crate::target::Target;

const MAX_CONNECTIONS: u32 = 8192;
/// For a TLS handshake, a request's head, a JSON body, or the pause between two requests.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 128 << 10;

struct Front {
    server: Rc<Server>,
    domain: String,
    tls: Option<TlsAcceptor>,
    cluster: Option<Rc<Cluster>>,
    /// How many requests each sandbox has in hand.
    in_hand: RefCell<HashMap<String, usize>>,
    draining: SetOnce<()>,
}

struct Server(AsyncChannel<FrontRequest, FrontCommand>);

/// Which listener a request has come through.
#[derive(Clone, Copy)]
enum Caller {
    Client,
    /// Its request is never passed on again.
    Node,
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
        node,
        substitute,
    } = *config;
    let started = enter::alone(layers, Some(Signal::SIGKILL)).and_then(|()| {
        let tls = tls.map(|(chain, key)| tls::acceptor(&chain, &key));
        let identity = node
            .as_ref()
            .map(|node| Identity::new(node.own.clone(), &node.authority));
        Ok((tls.transpose()?, identity.transpose()?))
    });
    if let (Ok(_), Some(substitute)) = (&started, substitute) {
        return run_substitute(server.into(), substitute);
    }
    server.send(&FrontRequest::Started(
        started.as_ref().map(drop).map_err(Clone::clone),
    ))?;
    let (tls, identity) = started.map_err(io::Error::other)?;
    LocalSet::new().block_on(&runtime, async {
        let server = Rc::new(Server(server.into_async()?));
        let front = Front {
            cluster: identity.map(|identity| Rc::new(Cluster::new(server.clone(), identity))),
            server,
            domain,
            tls,
            in_hand: RefCell::default(),
            draining: SetOnce::new(),
        };
        let nodes = node.map(|node| tcp_listener(node.listener)).transpose()?;
        Rc::new(front).serve(tcp_listener(listener)?, nodes).await;
        Ok(())
    })
}

fn tcp_listener(socket: Fd) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(socket.0);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

impl Front {
    /// Returns once the server has gone, or has said to drain and nothing is in hand.
    async fn serve(self: Rc<Self>, clients: TcpListener, nodes: Option<TcpListener>) {
        // Apart, so that this node's clients cannot keep the other nodes out.
        let rooms = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)));
        let accepting = async {
            let clients = self.accept(clients, &rooms[0], Caller::Client);
            let Some((cluster, nodes)) = self.cluster.as_ref().zip(nodes) else {
                return clients.await;
            };
            // Clients wait in the listener's queue until the other nodes are known.
            let joined = async {
                cluster.join().await;
                tokio::join!(clients, cluster.keep_in_touch())
            };
            tokio::join!(self.accept(nodes, &rooms[1], Caller::Node), joined);
        };
        tokio::select! {
            () = accepting => {}
            command = self.server.0.receive() => if command.is_err() { return },
        }
        // Nothing else sets it.
        _ = self.draining.set(());
        let emptied = join_all(rooms.iter().map(|room| room.acquire_many(MAX_CONNECTIONS)));
        tokio::select! { _ = emptied => {}, _ = self.server.0.receive() => {} }
    }

    async fn accept(self: &Rc<Self>, listener: TcpListener, room: &Arc<Semaphore>, caller: Caller) {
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
                    _ = front.attend(client, caller).await;
                    drop(place);
                });
            }
        }
    }

    async fn attend(self: Rc<Self>, client: TcpStream, caller: Caller) -> io::Result<()> {
        client.set_nodelay(true)?;
        let tls = match caller {
            Caller::Client => self.tls.clone(),
            Caller::Node => Some(
                self.cluster
                    .as_ref()
                    .ok_or(io::ErrorKind::Unsupported)?
                    .acceptor
                    .clone(),
            ),
        };
        match tls {
            Some(tls) => {
                let client = timeout(CLIENT_TIMEOUT, tls.accept(client)).await??;
                self.speak_http(client, caller).await
            }
            None => self.speak_http(client, caller).await,
        }
    }

    async fn speak_http(
        self: &Rc<Self>,
        client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        caller: Caller,
    ) -> io::Result<()> {
        let answer = |request: hyper::Request<Incoming>| {
            let (front, request) = (self.clone(), request.map(RequestBody::from));
            async move { Ok::<_, Infallible>(front.answer(request, caller).await) }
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

    async fn answer(self: Rc<Self>, request: Request, caller: Caller) -> Response {
        let is_rpc = cofferdam_web::is_rpc(request.uri().path());
        let answered = match Target::of(request.method(), request.uri(), request.headers()) {
            Ok(target) => {
                let sandbox = target.as_ref().and_then(|target| target.sandbox.clone());
                let answered = self.dispatch(target, request, caller).await;
                answered.map_err(|failure| Failure { sandbox, ..failure })
            }
            Err(problem) => Err(problem.into()),
        };
        answered.unwrap_or_else(|failure| failure.response(is_rpc))
    }

    async fn dispatch(
        self: &Rc<Self>,
        target: Option<Target>,
        request: Request,
        caller: Caller,
    ) -> Result<Response, Failure> {
        if let (Some(cluster), Caller::Client) = (&self.cluster, caller) {
            let owner = match &target {
                Some(target) => cluster.owner_of_target(target).await?,
                None => cluster.owner_of_path(&request).await?,
            };
            if let Some(node) = owner {
                return cluster.relay(&node, target.as_ref(), request).await;
            }
        }
        match target {
            Some(target) => self.forward(target, request).await,
            None => self.control(request, caller).await,
        }
    }
}

impl Server {
    async fn ask(
        &self,
        request: impl FnOnce(Answer<Answered>) -> FrontRequest,
    ) -> Result<Reply, Failure> {
        let answer = cofferdam_ipc::ask(&self.0, request).await;
        Ok(answer.map_err(|_| Problem::new(503, "the server is too busy to answer"))??)
    }

    async fn call(&self, key: &SecretValue, call: Call) -> Result<Reply, Failure> {
        let (key, call) = (key.clone(), Box::new(call));
        self.ask(|reply_to| FrontRequest::Call {
            key,
            call,
            reply_to,
        })
        .await
    }
}
