//! Which sandbox and port a request is for, and what it presents to be let in.

use cofferdam_protocol::daemon::ENVD_PORT;
use cofferdam_protocol::service::{Proof, Signed};
use cofferdam_web::{Problem, Query, header};
use hyper::{HeaderMap, Method, Uri};

pub(crate) const ID: &str = "e2b-sandbox-id";
pub(crate) const PORT: &str = "e2b-sandbox-port";
pub(crate) const ACCESS_TOKEN: &str = "x-access-token";
pub(crate) const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";
const MAX_ID_BYTES: usize = 63;
/// So that a server whose own name is like `1-api.example.com` is not taken for a sandbox.
const MIN_ID_BYTES_IN_HOST: usize = 16;

/// Where a request for a sandbox is to go.
#[derive(Debug)]
pub struct Target {
    /// Nothing, if only a signature names it.
    pub sandbox: Option<String>,
    /// The port inside.
    pub port: u16,
    /// What the request presents.
    pub proof: Proof,
    /// The host's name has said all that, so a browser keeps the answer apart from any other.
    pub has_own_origin: bool,
    /// It only asks whether the sandbox is alive, as an SDK does when a pause breaks its stream.
    pub is_probe: bool,
}

fn is_id(text: &str) -> bool {
    let is_letter = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    (1..=MAX_ID_BYTES).contains(&text.len()) && text.bytes().all(is_letter)
}

fn port(text: &str) -> Option<u16> {
    text.parse()
        .ok()
        .filter(|port| *port > 0 && !text.starts_with('+'))
}

/// The port and the id in `PORT-ID.DOMAIN`.
fn in_host(host: &str) -> Option<(u16, String)> {
    let (number, id) = host.split_once('.')?.0.split_once('-')?;
    let id = id.to_ascii_lowercase();
    port(number).zip((is_id(&id) && id.len() >= MIN_ID_BYTES_IN_HOST).then_some(id))
}

/// A signature is good for one path, and for nothing but reading or writing that.
fn signed(method: &Method, uri: &Uri) -> Result<Option<Signed>, Problem> {
    let query = Query::parse(uri.query());
    let is_transfer = uri.path() == "/files" && [Method::GET, Method::POST].contains(method);
    let Some(signature) = query.get("signature").filter(|_| is_transfer) else {
        return Ok(None);
    };
    let (path, user) = (
        query.get("path").unwrap_or_default(),
        query.get("username").unwrap_or_default(),
    );
    // The signed text is joined by colons, so with one here it could be split in another way.
    if user.contains(':') {
        return Err(Problem::invalid("a user's name has no colon"));
    }
    Ok(Some(Signed {
        path: path.into(),
        writes: method == Method::POST,
        user: user.into(),
        expires: query.parsed("signature_expiration")?,
        signature: signature.into(),
    }))
}

impl Target {
    /// Nothing, for a request to the server itself.
    pub fn of(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<Option<Self>, Problem> {
        let by_host = uri.host().or(header(headers, "host")).and_then(in_host);
        let has_own_origin = by_host.is_some();
        let (port, sandbox) = match (by_host, header(headers, ID)) {
            (Some((port, id)), _) => (port, Some(id)),
            (None, Some(id)) if is_id(id) => {
                let number = header(headers, PORT).map_or(Some(ENVD_PORT), port);
                (
                    number.ok_or(Problem::invalid("E2b-Sandbox-Port is not a port"))?,
                    Some(id.into()),
                )
            }
            (None, Some(_)) => return Err(Problem::new(502, "The sandbox was not found")),
            (None, None) if uri.path() == "/files" => (ENVD_PORT, None),
            (None, None) => return Ok(None),
        };
        let proof = Proof {
            access_token: header(headers, ACCESS_TOKEN).map(Into::into),
            traffic_token: header(headers, TRAFFIC_TOKEN).map(Into::into),
            signed: if port == ENVD_PORT {
                signed(method, uri)?
            } else {
                None
            },
        };
        Ok(Some(Self {
            sandbox,
            port,
            proof,
            has_own_origin,
            is_probe: port == ENVD_PORT && uri.path() == "/health",
        }))
    }
}
