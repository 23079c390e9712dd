//! Each connection from the server: to the daemon's own two ports, or to a program's.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::time::Duration;

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_protocol::daemon::{ENVD_PORT, INTERPRETER_PORT, Scope};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::worker::{Connection, Inbound};
use cofferdam_web::{Problem, Query, Request, RequestBody, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpStream, UnixStream};

use crate::Daemon;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

async fn connect(port: u16) -> io::Result<TcpStream> {
    let either = [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ];
    let socket = tokio::time::timeout(
        CONNECT_TIMEOUT,
        TcpStream::connect::<&[std::net::SocketAddr]>(&either),
    )
    .await??;
    socket.set_nodelay(true).map(|()| socket)
}

/// Connects for the gateway, to a port that the operator has published with `cofferdam allow`.
pub async fn publish(gateway: Channel<Never, Inbound>) -> io::Result<()> {
    let gateway = gateway.into_async()?;
    loop {
        let Inbound { port, reply_to } = gateway.receive().await?;
        let socket = connect(port).await.and_then(TcpStream::into_std);
        let socket = socket
            .map(|socket| Fd(socket.into()))
            .map_err(|error| describe(&error).into());
        // It fails only if the client has gone.
        _ = reply_to.offer(&Connection(socket));
    }
}

/// Checked here, so that not even the front can put a signed URL or a token to another use.
fn is_within(scope: &Scope, request: &Request) -> bool {
    let uri = request.uri();
    match scope {
        Scope::All => true,
        Scope::Contexts => uri.path().split('/').nth(1) == Some("contexts"),
        Scope::File { path, user, writes } => {
            let query = Query::parse(uri.query());
            let field = |name| query.get(name).unwrap_or_default();
            request.method() == if *writes { "POST" } else { "GET" }
                && uri.path() == "/files"
                && (field("path"), field("username")) == (path, user)
        }
    }
}

impl Daemon {
    pub async fn accept(self: &Rc<Self>, port: u16, scope: Scope, socket: Fd) -> io::Result<()> {
        let socket = std::os::unix::net::UnixStream::from(socket.0);
        socket.set_nonblocking(true)?;
        let mut client = UnixStream::from_std(socket)?;
        if ![ENVD_PORT, INTERPRETER_PORT].contains(&port)
            && let Ok(mut program) = connect(port).await
        {
            return tokio::io::copy_bidirectional(&mut client, &mut program)
                .await
                .map(drop);
        }
        let answer = |request: hyper::Request<Incoming>| {
            let request = request.map(RequestBody::from);
            let (daemon, is_allowed) = (self.clone(), is_within(&scope, &request));
            async move {
                Ok::<_, Infallible>(if is_allowed {
                    daemon.answer(port, request).await
                } else {
                    Problem::new(401, "the sandbox's access token is missing or wrong").response()
                })
            }
        };
        let served =
            http1::Builder::new().serve_connection(TokioIo::new(client), service_fn(answer));
        served.await.map_err(io::Error::other)
    }

    async fn answer(self: Rc<Self>, port: u16, request: Request) -> Response {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let answered = match (port, method.as_str(), path.as_str()) {
            (ENVD_PORT, "POST", path) if cofferdam_web::is_rpc(path) => {
                return self.call(path, request).await;
            }
            (ENVD_PORT, "GET", "/health") => Ok(cofferdam_web::empty(204)),
            (ENVD_PORT, "GET", "/files") => self.download(&request),
            (ENVD_PORT, "POST", "/files") => self.upload(request).await,
            (ENVD_PORT, "GET", "/envs") => Ok(cofferdam_web::json(
                200,
                &json!(self.defaults.borrow().environment),
            )),
            (ENVD_PORT, ..) => Err(Problem::unsupported(format_args!(
                "{method} {path} in a sandbox"
            ))),
            (INTERPRETER_PORT, method, path) => self.interpret(method, path, request).await,
            _ => {
                let message = "The sandbox is running but port is not open";
                let id = self
                    .defaults
                    .borrow()
                    .environment
                    .get("E2B_SANDBOX_ID")
                    .cloned();
                Ok(cofferdam_web::json(
                    502,
                    &json!({ "code": 502, "message": message, "port": port, "sandboxId": id }),
                ))
            }
        };
        answered.unwrap_or_else(|problem| problem.response())
    }
}
