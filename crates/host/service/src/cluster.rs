//! This server as a node of a cluster. Its front talks to the other nodes, and the server opens
//! the connections for that: only to an address that the operator has named, or that a node has signed.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use cofferdam_ipc::Fd;
use cofferdam_protocol::cluster::{Member, NodeConfig, NodeRequest};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Answered, Fault, Reply};
use cofferdam_protocol::setup::{SetupError, Step, describe, failure};
use cofferdam_state::HostEnv;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use tokio::net::{TcpStream, lookup_host};

use crate::Server;
use crate::store::random;

pub const KEY_VARIABLE: &str = "COFFERDAM_CLUSTER_KEY";
/// Whoever can connect to a node can test guesses at the key on a machine of their own.
const MIN_KEY_BYTES: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// What the operator has chosen for a node.
pub struct NodeOptions {
    /// Where it listens for the other nodes, and they reach it.
    pub address: SocketAddr,
    /// Each is `HOST:PORT`, and leads to one or more of the nodes.
    pub join: Vec<String>,
}

pub struct Node {
    key: SecretValue,
    /// Nothing, once the server is stopping.
    listener: RefCell<Option<TcpListener>>,
    pub own: Member,
    join: Vec<String>,
}

fn keyed(key: &SecretValue, text: &str) -> Hmac<Sha256> {
    let hmac = Hmac::<Sha256>::new_from_slice(key.expose().as_bytes());
    hmac.expect("HMAC takes a key of any length")
        .chain_update(text)
}

fn signing(key: &SecretValue, node: &str, address: SocketAddr) -> Hmac<Sha256> {
    keyed(key, &format!("member 1 {address} {node}"))
}

impl Node {
    pub fn open(options: &NodeOptions, name: &str, host_env: &HostEnv) -> Result<Self, SetupError> {
        let key = host_env
            .variable(KEY_VARIABLE)
            .and_then(OsStr::to_str)
            .map(str::trim);
        let Some(key) = key
            .filter(|key| key.len() >= MIN_KEY_BYTES)
            .map(SecretValue::from)
        else {
            return Err(failure(
                "join the cluster",
                format_args!(
                    "every node needs the same secret of {MIN_KEY_BYTES} characters or more in {KEY_VARIABLE}\n  to make one: openssl rand -hex 32"
                ),
            ));
        };
        let step = format!("listen for other nodes on {}", options.address);
        if options.address.ip().is_unspecified() {
            return Err(failure(
                step,
                "give the address by which they reach this one",
            ));
        }
        let listener = TcpListener::bind(options.address).step(&step)?;
        let address = listener.local_addr().step(&step)?;
        let own = Member {
            node: name.into(),
            address,
            signature: signing(&key, name, address).finalize().into_bytes().into(),
        };
        Ok(Self {
            key,
            listener: Some(listener).into(),
            own,
            join: options.join.clone(),
        })
    }

    pub fn config(&self) -> io::Result<NodeConfig> {
        let listener = self.listener.borrow();
        let listener = listener.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        Ok(NodeConfig {
            listener: Fd(listener.try_clone()?.into()),
            own: self.own.clone(),
            authority: keyed(&self.key, "authority 1")
                .finalize()
                .into_bytes()
                .into(),
        })
    }

    /// Once the front lets go too, other nodes are refused at once and do not wait.
    pub fn close_listener(&self) {
        self.listener.take();
    }

    async fn dial(&self, member: Member) -> io::Result<TcpStream> {
        match signing(&self.key, &member.node, member.address).verify_slice(&member.signature) {
            Ok(()) => TcpStream::connect(member.address).await,
            Err(_) => Err(io::Error::other("no node has signed that address")),
        }
    }

    /// Chosen at random, so that in time every address is tried.
    async fn dial_any(&self) -> io::Result<TcpStream> {
        let Some(name) = pick(&self.join) else {
            return TcpStream::connect(self.own.address).await;
        };
        let addresses = Vec::from_iter(lookup_host(name).await?);
        TcpStream::connect(pick(&addresses).ok_or(io::ErrorKind::NotFound)?).await
    }
}

fn pick<T>(items: &[T]) -> Option<&T> {
    items.get(usize::from_ne_bytes(random()).checked_rem(items.len())?)
}

async fn connection(dialing: impl Future<Output = io::Result<TcpStream>>) -> Answered {
    let connect = async {
        tokio::time::timeout(CONNECT_TIMEOUT, dialing)
            .await??
            .into_std()
    };
    match connect.await {
        Ok(socket) => Ok(Reply::File(Fd(socket.into()))),
        Err(error) => Err(Fault::Failed.because(describe(&error))),
    }
}

impl Server {
    pub async fn answer_as_node(&self, request: NodeRequest) -> Answered {
        let node = self.node.as_ref();
        let node = node.ok_or_else(|| Fault::Forbidden.because("the server is in no cluster"))?;
        match request {
            NodeRequest::Dial(member) => connection(node.dial(member)).await,
            NodeRequest::DialAny => connection(node.dial_any()).await,
            NodeRequest::Load => Ok(Reply::Load(self.load())),
            NodeRequest::FindSigner(signed) => {
                Ok(Reply::Text(self.find_signer(&signed)?.id.clone()))
            }
            NodeRequest::Note(node, answers) => {
                match answers {
                    Ok(()) => self.log.info("node up", json!({ "node": node })),
                    Err(why) => self
                        .log
                        .warn("node down", json!({ "node": node, "text": why })),
                }
                Ok(Reply::Done)
            }
        }
    }
}
