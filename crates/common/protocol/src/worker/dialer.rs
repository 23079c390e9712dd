//! The dialer, which may ask nothing.

use std::net::IpAddr;

use cofferdam_ipc::Fd;
use cofferdam_policy::net::Host;
use serde::{Deserialize, Serialize};

use super::{Answer, Records};

#[derive(Debug, Serialize, Deserialize)]
pub struct DialerCommand {
    pub role: String,
    pub host: Host,
    pub wanted: Wanted,
    pub reply_to: Answer<Dialed>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Wanted {
    /// A connection to this port.
    Connection(u16),
    /// The DNS records of this type.
    Records(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Dialed {
    Connected(Fd),
    /// The proxy refuses a tunnel. The dialer passes it the HTTP requests that are written to this.
    HttpOnly(Fd),
    Records(Records),
    /// The name has only addresses such as this, which is not public.
    NotPublic(IpAddr),
    /// It may not be reached, for this reason.
    Closed(String),
    Failed(String),
}
