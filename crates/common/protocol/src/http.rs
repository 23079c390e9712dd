//! HTTP in typed parts. A courier builds each request afresh from these, so no worker's bytes
//! reach an origin as framing.

use std::fmt;

use cofferdam_ipc::Channel;
use cofferdam_policy::ValueError;
use cofferdam_policy::net::{AddressRange, Host, Origin};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::refusal::Refusal;
use crate::secret::SecretValue;

crate::messages!(Piece, Response);

/// The most body bytes in one message.
pub const MAX_PER_PIECE: usize = cofferdam_ipc::FRAME - 64;

pub type Headers = Vec<(String, ByteBuf)>;

/// One request. Its body goes out on `reply_to`, and the response comes back there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub request: Request,
    pub reply_to: Channel<Response, Piece>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub method: String,
    pub origin: Origin,
    /// The path and the query, exactly as they will be sent.
    pub target: String,
    pub headers: Headers,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    Empty,
    Sized(u64),
    Streamed,
    /// None, but if the origin switches to WebSocket, pieces then flow both ways.
    WebSocket,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    Data(ByteBuf),
    /// The body is whole. A channel that closes without this was cut.
    End {
        trailers: Headers,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Head {
        status: u16,
        headers: Headers,
    },
    Body(Piece),
    /// The request was never sent.
    NotSent(Refusal),
    /// It may have been sent, but this went wrong.
    Broken(String),
}

/// An HTTP proxy that the host's traffic must go through.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proxy {
    pub host: Host,
    pub port: u16,
    /// `user:password`.
    pub credentials: Option<SecretValue>,
    /// What is reached directly: names with those beneath them, addresses, and ranges of addresses.
    pub exceptions: Vec<String>,
}

impl Proxy {
    /// Reads the usual values of `HTTPS_PROXY` and `NO_PROXY`. No error repeats a password.
    pub fn parse(url: &str, exceptions: &str) -> Result<Self, ValueError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(format!(
                "only an http:// proxy will do, not {scheme}://; network.proxy = \"\" turns it off"
            )
            .into());
        }
        let (credentials, place) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(user, place)| (Some(user), place));
        let (host, port) = Host::with_port(place.trim_end_matches('/'))?;
        let exceptions = exceptions
            .split([',', ' '])
            .filter(|entry| !entry.is_empty())
            .map(|entry| {
                let name = entry
                    .strip_prefix("*.")
                    .or(entry.strip_prefix('.'))
                    .unwrap_or(entry);
                Host::with_port(name).map_or(name.into(), |(host, _)| host.to_string())
            });
        let credentials = credentials.map(|text| {
            SecretValue::from(&*percent_encoding::percent_decode_str(text).decode_utf8_lossy())
        });
        Ok(Self {
            host,
            port: port.unwrap_or(80),
            credentials,
            exceptions: exceptions.collect(),
        })
    }

    /// Whether connections to `host` go through the proxy.
    pub fn serves(&self, host: &Host) -> bool {
        let name = host.to_string();
        let is_excepted = |exception: &String| {
            let rest = name.strip_suffix(exception.as_str());
            exception == "*"
                || rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                || (host.address().zip(exception.parse::<AddressRange>().ok()))
                    .is_some_and(|(address, range)| range.contains(address))
        };
        !self.exceptions.iter().any(is_excepted)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
