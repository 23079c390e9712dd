//! The front as a node of a cluster. It passes each client's request on to the node that is to answer.
//!
//! A node decides another's request just as a client's, by the key or the token in it. So being a
//! node gives no right to any tenant's sandboxes or templates. This node is reached in the same way
//! as the others, through its own listener.

mod certificates;
mod links;
mod members;
mod placing;
mod router;
mod routes;
mod versions;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cofferdam_protocol::cluster::{Load, Member, NodeRequest};
use cofferdam_protocol::service::{FrontRequest, Reply};
use cofferdam_protocol::setup::{SetupError, failure};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Failure, Server};

/// Starts the path of each route that only nodes have. The number is the version of those routes.
pub const PREFIX: &str = "cluster-1";

pub struct Cluster {
    server: Rc<Server>,
    own: Member,
    pub acceptor: TlsAcceptor,
    connector: TlsConnector,
    /// By their names, with this one.
    nodes: RefCell<BTreeMap<String, Rc<Node>>>,
    /// The node, the template and the version of each copy that is under way, or has just failed.
    copies: RefCell<BTreeSet<(String, String, u64)>>,
}

/// A node at one address.
pub struct Node {
    member: Member,
    /// Nothing, while it does not answer.
    load: Cell<Option<Load>>,
    /// When it last answered, or else when this node learned of it.
    heard: Cell<Instant>,
    links: RefCell<Vec<links::Link>>,
    /// Cuts its connections. A machine that has gone does not close them.
    lost: Notify,
}

/// This node's side of TLS.
pub struct Identity(Member, TlsAcceptor, TlsConnector);

impl Identity {
    pub fn new(own: Member, authority: &[u8; 32]) -> Result<Self, SetupError> {
        let made = certificates::make(authority, &own.node);
        let (acceptor, connector) =
            made.map_err(|why| failure("make the node's certificate", why))?;
        Ok(Self(own, acceptor, connector))
    }
}

impl Cluster {
    pub fn new(server: Rc<Server>, Identity(own, acceptor, connector): Identity) -> Self {
        let cluster = Self {
            server,
            own,
            acceptor,
            connector,
            nodes: RefCell::default(),
            copies: RefCell::default(),
        };
        cluster.learn_of(cluster.own.clone());
        cluster
    }

    async fn ask(&self, request: NodeRequest) -> Result<Reply, Failure> {
        self.server
            .ask(|reply_to| FrontRequest::Node(request, reply_to))
            .await
    }

    fn all(&self) -> Vec<Rc<Node>> {
        self.nodes.borrow().values().cloned().collect()
    }

    fn find(&self, name: &str) -> Option<Rc<Node>> {
        self.nodes.borrow().get(name).cloned()
    }
}

impl Node {
    fn new(member: Member) -> Rc<Self> {
        Rc::new(Self {
            member,
            load: Cell::new(None),
            heard: Cell::new(Instant::now()),
            links: RefCell::default(),
            lost: Notify::new(),
        })
    }

    fn name(&self) -> &str {
        &self.member.node
    }

    fn is_full(&self) -> bool {
        self.load
            .get()
            .is_none_or(|load| load.running >= load.limit)
    }

    fn is_up(&self) -> bool {
        self.load.get().is_some()
    }
}
