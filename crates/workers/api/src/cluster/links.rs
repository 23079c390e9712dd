//! Sending a request to a node, over a connection that is kept for the next one.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_net::explain;
use cofferdam_protocol::cluster::NodeRequest;
use cofferdam_protocol::service::{Fault, Reply};
use cofferdam_web::{Body, Problem, read_whole};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::RETRY_AFTER;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::{Cluster, Node, certificates};
use crate::{Failure, MAX_HEAD_BYTES};

/// For TLS, and for a question that a node answers from its memory.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// Well before the other end would close it.
const MAX_IDLE: Duration = Duration::from_secs(20);
const MAX_KEPT: usize = 32;
/// A page of sandboxes, each with as much metadata as it may have.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub type Request = hyper::Request<Body>;
pub type Response = hyper::Response<Incoming>;

pub struct Link {
    sender: SendRequest<Body>,
    used: Instant,
}

impl Cluster {
    /// With no `node`, to any that the operator's `--join` leads to.
    pub(super) async fn connect(&self, node: Option<&Rc<Node>>) -> io::Result<SendRequest<Body>> {
        let dial = node.map_or(NodeRequest::DialAny, |node| {
            NodeRequest::Dial(node.member.clone())
        });
        let dialed = self.ask(dial).await;
        let Reply::File(socket) =
            dialed.map_err(|failure| io::Error::other(failure.problem.message))?
        else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let name = certificates::name_of(node.map(|node| node.name())).map_err(io::Error::other)?;
        let securing = self
            .connector
            .connect(name, cofferdam_net::tcp_stream(socket)?);
        let stream = timeout(ANSWER_TIMEOUT, securing)
            .await?
            .map_err(naming_the_cause)?;
        let handshake = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let node = node.cloned();
        let lost = async move {
            match node {
                Some(node) => node.lost.notified().await,
                None => std::future::pending().await,
            }
        };
        spawn_local(async move {
            // Whoever has a request on it learns how it has ended.
            tokio::select! {
                _ = connection.with_upgrades() => {}
                () = lost => {}
            }
        });
        Ok(sender)
    }

    /// An error means that the node has not answered.
    pub(super) async fn send(&self, node: &Rc<Node>, mut request: Request) -> io::Result<Response> {
        loop {
            let kept = node.take_idle_link();
            let is_kept = kept.is_some();
            let mut sender = match kept {
                Some(sender) => sender,
                None => self.connect(Some(node)).await?,
            };
            match sender.try_send_request(request).await {
                Ok(response) => {
                    node.keep_link(sender);
                    return Ok(response);
                }
                // A kept one may have closed just now.
                Err(mut error) => match error.take_message().filter(|_| is_kept) {
                    Some(unsent) => request = unsent,
                    None => return Err(io::Error::other(explain(&error.into_error()))),
                },
            }
        }
    }
}

fn naming_the_cause(error: io::Error) -> io::Error {
    use rustls::CertificateError::{BadSignature, NotValidForNameContext};
    use rustls::Error::InvalidCertificate;
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(BadSignature)) => {
            io::Error::other("it has another COFFERDAM_CLUSTER_KEY")
        }
        Some(InvalidCertificate(NotValidForNameContext { .. })) => {
            io::Error::other("another node has its address now")
        }
        _ => error,
    }
}

impl Node {
    fn take_idle_link(&self) -> Option<SendRequest<Body>> {
        let mut links = self.links.borrow_mut();
        links.retain(|link| !link.sender.is_closed() && link.used.elapsed() < MAX_IDLE);
        let idle = links.iter().rposition(|link| link.sender.is_ready())?;
        Some(links.remove(idle).sender)
    }

    /// It is ready again once its response has been read. One that is not kept closes then.
    fn keep_link(&self, sender: SendRequest<Body>) {
        let mut links = self.links.borrow_mut();
        if links.len() == MAX_KEPT {
            links.remove(0);
        }
        links.push(Link {
            sender,
            used: Instant::now(),
        });
    }
}

/// The same, if it says that the request has succeeded.
pub async fn successful(response: Response) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let may_retry = response.headers().contains_key(RETRY_AFTER);
    let Refusal { message } = decode(response).await?;
    if may_retry {
        return Err(Fault::TooFast.because(message).into());
    }
    Err(Problem::new(status.as_u16(), message).into())
}

pub async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    decode(successful(response).await?).await
}

async fn decode<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let bytes = read_whole(response.into_body(), MAX_ANSWER_BYTES)
        .await
        .ok();
    let decoded = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    Ok(decoded.ok_or(Problem::new(503, "another node's answer cannot be read"))?)
}
