//! Passing a request on to a sandbox. What comes back is as untrusted as the sandbox's programs.

use std::io;
use std::rc::Rc;

use cofferdam_ipc::Fd;
use cofferdam_protocol::daemon::ENVD_PORT;
use cofferdam_protocol::service::{Fault, FrontRequest, Reply};
use cofferdam_web::{Body, Problem, Request, Response, envelope, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{
    CONNECTION, CONTENT_SECURITY_POLICY, EXPECT, HOST, HeaderValue, UPGRADE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::task::spawn_local;

use crate::streams::Completed;
use crate::target::{ACCESS_TOKEN, ID, PORT, TRAFFIC_TOKEN, Target};
use crate::{Failure, Front, MAX_HEAD_BYTES, out_of_turn};

/// So that one sandbox cannot take all of the front's connections.
const MAX_PER_SANDBOX: usize = 256;

/// Counts one request to a sandbox, until it is dropped.
struct InHand(Rc<Front>, String);

impl Drop for InHand {
    fn drop(&mut self) {
        let mut counts = self.0.in_hand.borrow_mut();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}

impl Front {
    pub(crate) async fn forward(
        self: &Rc<Self>,
        target: Target,
        mut request: Request,
    ) -> Result<Response, Failure> {
        let (port, has_own_origin) = (target.port, target.has_own_origin);
        let forwarding = Forwarding::of(&mut request, Some(&target));
        if request.method() == Method::CONNECT {
            return Err(Problem::unsupported("CONNECT").into());
        }
        let connect = |reply_to| FrontRequest::Connect {
            sandbox: target.sandbox,
            port,
            proof: target.proof,
            may_resume: !target.is_probe,
            reply_to,
        };
        let connected = self.server.ask(connect).await?;
        let Reply::Connection {
            socket,
            sandbox,
            host,
        } = connected
        else {
            return Err(out_of_turn());
        };
        let in_hand = self.count(sandbox)?;
        prepare(&mut request, host);
        let unanswered = |_| {
            Problem::new(
                502,
                format!("The sandbox was not found, or gave no answer in HTTP on port {port}"),
            )
        };
        let mut response = send(socket, request).await.map_err(unanswered)?;
        if !has_own_origin || port == ENVD_PORT {
            // In a browser, a page of one sandbox could otherwise read another's.
            let headers = response.headers_mut();
            headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        }
        forwarding.back(response, in_hand)
    }

    fn count(self: &Rc<Self>, sandbox: String) -> Result<InHand, Failure> {
        let mut counts = self.in_hand.borrow_mut();
        let count = counts.entry(sandbox.clone()).or_default();
        if *count == MAX_PER_SANDBOX {
            return Err(Fault::TooFast
                .because(format!(
                    "the sandbox has reached its limit of {MAX_PER_SANDBOX} requests at once"
                ))
                .into());
        }
        *count += 1;
        Ok(InHand(self.clone(), sandbox))
    }
}

/// What must be kept of a request that is passed on, to pass its response back.
pub(crate) struct Forwarding {
    /// The client's connection, if it has asked to change protocols.
    upgrade: Option<OnUpgrade>,
    /// The sandbox, if the request is for its daemon.
    daemon_of: Option<String>,
}

impl Forwarding {
    pub fn of(request: &mut Request, target: Option<&Target>) -> Self {
        let is_upgrade = request.headers().contains_key(UPGRADE);
        let target = target.filter(|target| target.port == ENVD_PORT);
        Self {
            upgrade: is_upgrade.then(|| hyper::upgrade::on(request)),
            daemon_of: target.and_then(|target| target.sandbox.clone()),
        }
    }

    /// `kept` is dropped when the response has ended.
    pub fn back(
        self,
        mut response: hyper::Response<Incoming>,
        kept: impl Sized + 'static,
    ) -> Result<Response, Failure> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = Problem::new(502, "the sandbox has changed protocols unasked");
            let (clients, sandboxes) = (
                self.upgrade.ok_or(unasked)?,
                hyper::upgrade::on(&mut response),
            );
            spawn_local(async move { (join(clients, sandboxes).await, kept) });
            return Ok(response.map(|_| cofferdam_web::whole("")));
        }
        response.headers_mut().remove(CONNECTION);
        response.headers_mut().remove("keep-alive");
        *response.version_mut() = hyper::Version::HTTP_11;
        let is_stream = header(response.headers(), "content-type") == Some(envelope::MEDIA_TYPE);
        Ok(response.map(|body| -> Body {
            let body = Box::pin(body.map_err(move |error| {
                let _kept_until_now = &kept;
                io::Error::other(error)
            }));
            match self.daemon_of.filter(|_| is_stream) {
                Some(sandbox) => Box::pin(Completed::new(body, sandbox)),
                None => body,
            }
        }))
    }
}

/// Removes what was meant for the front, and gives it the `host` that the sandbox's client has chosen.
fn prepare(request: &mut Request, host: Option<String>) {
    *request.uri_mut() = request
        .uri()
        .path_and_query()
        .cloned()
        .map(Into::into)
        .unwrap_or_default();
    let headers = request.headers_mut();
    for name in [ID, PORT, ACCESS_TOKEN, TRAFFIC_TOKEN, EXPECT.as_str()] {
        headers.remove(name);
    }
    // One of another shape is the sandbox's own application's.
    for (name, start) in [("x-api-key", "e2b_"), ("authorization", "Bearer e2b_")] {
        if header(headers, name).is_some_and(|key| key.starts_with(start)) {
            headers.remove(name);
        }
    }
    headers.extend(host.and_then(|host| Some((HOST, host.try_into().ok()?))));
}

pub(crate) fn unix_stream(socket: Fd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket.0);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

async fn send(socket: Fd, request: Request) -> io::Result<hyper::Response<Incoming>> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder
        .max_buf_size(MAX_HEAD_BYTES)
        .handshake(TokioIo::new(unix_stream(socket)?));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    spawn_local(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}

async fn join(client: OnUpgrade, sandbox: OnUpgrade) -> io::Result<()> {
    let (client, sandbox) = tokio::try_join!(client, sandbox).map_err(io::Error::other)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(sandbox))
        .await
        .map(drop)
}
