//! Making a request from a worker that has no network: typed parts go to the broker.

use cofferdam_ipc::{AsyncChannel, channel};
use cofferdam_policy::net::Origin;
use cofferdam_protocol::http::{Body, Exchange, Headers, MAX_PER_PIECE, Piece, Request, Response};
use cofferdam_protocol::refusal::Refusal;

const USER_AGENT: &str = concat!("cofferdam/", env!("CARGO_PKG_VERSION"));

/// Why there is no whole response.
pub enum Trouble {
    /// The request never left.
    NotSent(Refusal),
    /// It may have been sent, but its response failed.
    Broken(String),
}

impl From<Trouble> for crate::Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::NotSent(refusal) => Self::refused(refusal),
            Trouble::Broken(why) => Self::new(why),
        }
    }
}

fn broken(error: impl ToString) -> Trouble {
    Trouble::Broken(error.to_string())
}

/// A response whose body is still to be read.
pub struct Reply {
    /// Its status code.
    pub status: u16,
    headers: Headers,
    reply_to: AsyncChannel<Piece, Response>,
}

/// Sends a request. `ask` hands the exchange to the broker.
pub async fn send<Asked: Future<Output = Result<(), cofferdam_ipc::Error>>>(
    ask: impl FnOnce(Exchange) -> Asked,
    method: &str,
    origin: &Origin,
    target: &str,
    headers: &[(&str, &str)],
    body: Option<&[u8]>,
) -> Result<Reply, Trouble> {
    let usual = [("user-agent", USER_AGENT), ("accept-encoding", "identity")];
    let request = Request {
        method: method.into(),
        origin: origin.clone(),
        target: target.into(),
        headers: usual
            .iter()
            .chain(headers)
            .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec().into()))
            .collect(),
        body: body.map_or(Body::Empty, |body| Body::Sized(body.len() as u64)),
    };
    let (near, reply_to) = channel().map_err(broken)?;
    ask(Exchange { request, reply_to }).await.map_err(broken)?;
    let reply_to = near.into_async().map_err(broken)?;

    let upload = async {
        let pieces = body
            .unwrap_or_default()
            .chunks(MAX_PER_PIECE)
            .map(|piece| Piece::Data(piece.to_vec().into()));
        for piece in pieces.chain(body.map(|_| Piece::End {
            trailers: Vec::new(),
        })) {
            // If the reply channel has closed, the reason is waiting on it.
            _ = reply_to.send(piece).await;
        }
        std::future::pending().await
    };
    let first = tokio::select! { first = reply_to.receive() => first, never = upload => never };
    match first.map_err(|_| broken("the courier has gone"))? {
        Response::Head { status, headers } => Ok(Reply {
            status,
            headers,
            reply_to,
        }),
        Response::NotSent(refusal) => Err(Trouble::NotSent(refusal)),
        Response::Broken(why) => Err(Trouble::Broken(why)),
        Response::Body(_) => Err(broken("the courier sent a body before a head")),
    }
}

impl Reply {
    /// The value of the header `name`, which is in lower case.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| String::from_utf8_lossy(value).trim().into())
    }

    /// More of the body, or nothing at its end.
    pub async fn piece(&self) -> Result<Option<Vec<u8>>, Trouble> {
        match self.reply_to.receive().await {
            Ok(Response::Body(Piece::Data(bytes))) => Ok(Some(bytes.into_vec())),
            Ok(Response::Body(Piece::End { .. })) => Ok(None),
            Ok(Response::Broken(why)) => Err(Trouble::Broken(why)),
            _ => Err(broken("the response was cut short")),
        }
    }

    /// The whole body, unless it is longer than `most` bytes.
    pub async fn body(&self, most: usize) -> Result<Vec<u8>, Trouble> {
        let mut body = Vec::new();
        while let Some(piece) = self.piece().await? {
            body.extend(piece);
            if body.len() > most {
                return Err(broken(format!(
                    "the response is longer than the limit of {}",
                    cofferdam_policy::units::show_size(most as u64)
                )));
            }
        }
        Ok(body)
    }
}
