//! Between hyper's bodies and headers, and the typed pieces that cross a channel.

use std::io;

use bytes::Bytes;
use cofferdam_ipc::{AsyncChannel, Message};
use cofferdam_protocol::http::{Headers, MAX_PER_PIECE, Piece};
use futures_util::{FutureExt, Stream, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONNECTION, HeaderName, HeaderValue};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{MAX_HEADER_BYTES, load};

/// A body, as hyper sends it.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// These describe one connection, so each side writes its own.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];

/// A body that is all at hand.
pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

/// A body that fails unless `pieces` end with [`Piece::End`], so that a cut is never taken for the end.
pub fn streamed(pieces: impl Stream<Item = Piece> + Send + 'static) -> Body {
    use futures_util::StreamExt;
    let frames = stream::unfold(Some(Box::pin(pieces)), async |pieces| {
        let mut pieces = pieces?;
        match pieces.next().await {
            Some(Piece::Data(bytes)) => {
                Some((Ok(Frame::data(bytes.into_vec().into())), Some(pieces)))
            }
            Some(Piece::End { trailers }) if trailers.is_empty() => None,
            Some(Piece::End { trailers }) => {
                Some((header_map(trailers).map(Frame::trailers), None))
            }
            None => {
                // After an error hyper drops what it has not written yet, which may be the head.
                tokio::task::yield_now().await;
                Some((Err(io::Error::other("the body was cut short")), None))
            }
        }
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Reads a body as pieces, each with all that has already arrived, since crossing a channel has a cost.
pub struct Gatherer {
    body: Incoming,
    read_ahead: Option<Option<hyper::Result<Frame<Bytes>>>>,
}

impl Gatherer {
    /// One that reads `body`.
    pub fn new(body: Incoming) -> Self {
        Self {
            body,
            read_ahead: None,
        }
    }

    /// The next piece.
    pub async fn next(&mut self) -> io::Result<Piece> {
        let frame = match self.read_ahead.take() {
            Some(frame) => frame,
            None => self.body.frame().await,
        };
        let Some(frame) = frame else {
            return Ok(Piece::End {
                trailers: Vec::new(),
            });
        };
        let first = match frame.map_err(io::Error::other)?.into_data() {
            Ok(data) => data,
            Err(frame) => {
                return Ok(Piece::End {
                    trailers: typed(&frame.into_trailers().unwrap_or_default())?,
                });
            }
        };
        let (mut length, mut gathered) = (first.len(), vec![first]);
        let enough = if load::is_heavy() {
            load::SMALL_BYTES
        } else {
            MAX_PER_PIECE
        };
        while length < enough * 3 / 4
            && let Some(frame) = self.body.frame().now_or_never()
        {
            match frame
                .as_ref()
                .and_then(|frame| frame.as_ref().ok()?.data_ref())
            {
                Some(data) => {
                    length += data.len();
                    gathered.push(data.clone());
                }
                None => {
                    self.read_ahead = Some(frame);
                    break;
                }
            }
        }
        Ok(Piece::Data(gathered.concat().into()))
    }
}

/// The next piece of a WebSocket's bytes.
pub async fn read_piece(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Piece> {
    let mut bytes = Vec::with_capacity(16 << 10);
    Ok(match socket.read_buf(&mut bytes).await? {
        0 => Piece::End {
            trailers: Vec::new(),
        },
        _ => Piece::Data(bytes.into()),
    })
}

/// Sends `piece`, as several if it is too long for one.
pub async fn send<Out: Message, In: Message>(
    reply_to: &AsyncChannel<Out, In>,
    wrap: fn(Piece) -> Out,
    piece: Piece,
) -> io::Result<()> {
    match piece {
        Piece::Data(bytes) if bytes.is_empty() || bytes.len() > MAX_PER_PIECE => {
            for part in bytes.chunks(MAX_PER_PIECE) {
                reply_to
                    .send(wrap(Piece::Data(ByteBuf::from(part))))
                    .await?;
            }
            Ok(())
        }
        piece => Ok(reply_to.send(wrap(piece)).await?),
    }
}

/// The headers that are meant for the far end.
pub fn typed(map: &HeaderMap) -> io::Result<Headers> {
    if map
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4)
        .sum::<usize>()
        > MAX_HEADER_BYTES
    {
        return Err(io::Error::other(
            "the headers are longer than the limit of 64 KiB",
        ));
    }
    let is_onward = |name: &HeaderName| {
        !HOP_BY_HOP.contains(&name.as_str()) && !lists(map, CONNECTION, name.as_str())
    };
    Ok(map
        .iter()
        .filter(|(name, _)| is_onward(name))
        .map(|(name, value)| (name.to_string(), ByteBuf::from(value.as_bytes())))
        .collect())
}

/// Checks each header afresh, since the process that sent them is not trusted to have.
pub fn header_map(headers: Headers) -> io::Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let name = HeaderName::try_from(name).map_err(io::Error::other)?;
        if !HOP_BY_HOP.contains(&name.as_str()) {
            map.try_append(
                name,
                HeaderValue::try_from(value.into_vec()).map_err(io::Error::other)?,
            )
            .map_err(io::Error::other)?;
        }
    }
    Ok(map)
}

/// Whether the comma-separated header `name` has `word` in it.
pub fn lists(map: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let values = map
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values
        .flat_map(|value| value.split(','))
        .any(|listed| listed.trim().eq_ignore_ascii_case(word))
}

/// Adds the headers that ask for a WebSocket, or agree to one.
pub fn mark_as_websocket(map: &mut HeaderMap) {
    map.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    map.insert(
        hyper::header::UPGRADE,
        HeaderValue::from_static("websocket"),
    );
}
