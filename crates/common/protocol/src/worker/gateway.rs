//! The gateway, which speaks DNS, TLS and HTTP with one worker.

use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::net::Host;
use serde::{Deserialize, Serialize};

use super::{Answer, Inbound, Verdict};
use crate::capacity::Capacity;
use crate::confinement::Sockets;
use crate::http::Exchange;
use crate::refusal::Refusal;
use crate::widen::Listeners;

#[derive(Debug, Serialize, Deserialize)]
pub struct GatewayCommand {
    pub sockets: Sockets,
    pub roots: Blob,
    pub published: Vec<(u16, Fd)>,
    pub inbound: Option<Channel<Inbound, Never>>,
    /// Where further listeners come, if the user widens the run.
    pub later: Option<Channel<Never, Listeners>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GatewayRequest {
    /// The trust files are written, so the worker may start.
    Ready,
    Resolve {
        host: Host,
        reply_to: Answer<Verdict>,
    },
    /// A DNS query for anything but an IPv4 address.
    Records {
        host: Host,
        record_type: u16,
        reply_to: Answer<Records>,
    },
    Connect {
        host: Host,
        port: u16,
        reply_to: Answer<Passage>,
    },
    Http(Exchange),
    /// The worker connected to `host`, but then named another in its TLS hello or `Host` header.
    Mismatch {
        host: Host,
        port: u16,
        named: String,
    },
    /// It has refused something for this reason.
    Reached(Capacity),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Records {
    /// A name server's whole reply.
    Found(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The name has none of that type.
    None,
    NoSuchName,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Passage {
    /// Relay bytes to this connected socket.
    Tunnel(Fd),
    /// Send each request as [`GatewayRequest::Http`].
    Inspect,
    /// It is to the gateway's own resolver.
    Resolver,
    Refused(Refusal),
}
