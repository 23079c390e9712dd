//! Passing an origin's response on to the worker, with any secret in it masked.

use std::io;
use std::time::Duration;

use cofferdam_net::pieces::{self, Gatherer};
use cofferdam_protocol::http::{Piece, Response};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::frames::FrameMasker;
use crate::masking::{Masker, Scrubber};
use crate::{Failure, ReplyChannel, SILENCE_TIMEOUT, Upload};

/// How long the last word of what has come waits for the rest, in case it is the start of a secret.
const HOLD_TIME: Duration = Duration::from_secs(1);

/// A gRPC message does not end its line, and its sender may be waiting for an answer to it.
const GRPC_HOLD_TIME: Duration = Duration::from_millis(2);

pub(crate) async fn download(
    response: hyper::Response<Incoming>,
    masker: Masker,
    reply_to: &ReplyChannel,
) -> Result<(), Failure> {
    let (mut head, body) = response.into_parts();
    let has_body = !hyper::body::Body::is_end_stream(&body);
    let kind = head.headers.get(CONTENT_TYPE);
    let hold_time = match kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        true => GRPC_HOLD_TIME,
        false => HOLD_TIME,
    };
    let mut scrubber = Scrubber::new(masker, &mut head.headers, has_body)?;
    let mut head = Some(Response::Head {
        status: head.status.as_u16(),
        headers: scrubber.masker.headers(pieces::typed(&head.headers)?),
    });
    // A compressed body may turn out to be unreadable, and only before the head can that be said.
    if let Some(head) = head.take_if(|_| !scrubber.is_decoding()) {
        reply_to.send(head).await?;
    }
    let mut pass_on = async |piece| {
        if let Some(head) = head.take() {
            reply_to.send(head).await?;
        }
        pieces::send(reply_to, Response::Body, piece).await
    };
    let mut body = Gatherer::new(body);
    loop {
        let is_holding = scrubber.masker.is_holding();
        let time_limit = if is_holding {
            hold_time
        } else {
            SILENCE_TIMEOUT
        };
        let next = timeout(time_limit, body.next()).await;
        if next.is_err() && is_holding {
            pass_on(Piece::Data(scrubber.masker.release().into())).await?;
            continue;
        }
        match next?? {
            Piece::Data(bytes) => {
                for clean in scrubber.scrub(bytes.into_vec()) {
                    pass_on(Piece::Data(clean?.into())).await?;
                }
            }
            Piece::End { trailers } => {
                let trailers = scrubber.masker.headers(trailers);
                pass_on(Piece::Data(scrubber.finish()?.into())).await?;
                return Ok(pass_on(Piece::End { trailers }).await?);
            }
        }
    }
}

pub(crate) async fn websocket(
    response: hyper::Response<Incoming>,
    masker: Masker,
    has_secrets: bool,
    mut upload: Upload,
    reply_to: &ReplyChannel,
) -> Result<(), Failure> {
    reply_to
        .send(Response::Head {
            status: 101,
            headers: masker.headers(pieces::typed(response.headers())?),
        })
        .await?;
    let (mut reader, mut writer) = tokio::io::split(TokioIo::new(
        hyper::upgrade::on(response)
            .await
            .map_err(io::Error::other)?,
    ));
    let outward = async {
        while let Some(Piece::Data(bytes)) = upload.recv().await {
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        writer.shutdown().await
    };
    let inward = async {
        // Decided once, since a secret may first be read in the middle of a frame.
        let mut frames = has_secrets.then(|| FrameMasker::new(masker));
        while let Piece::Data(bytes) = pieces::read_piece(&mut reader).await? {
            let bytes = match &mut frames {
                Some(frames) => frames.feed(bytes.into_vec())?.into(),
                None => bytes,
            };
            pieces::send(reply_to, Response::Body, Piece::Data(bytes)).await?;
        }
        Ok(reply_to
            .send(Response::Body(Piece::End {
                trailers: Vec::new(),
            }))
            .await?)
    };
    tokio::select! { done = inward => done, Err(error) = outward => Err(error.into()) }
}
