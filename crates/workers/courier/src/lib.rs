//! A courier: one role's connections to one origin, and the secrets for it.
//!
//! It never sees a worker's HTTP, only typed parts that the broker has allowed. It follows no
//! redirect, so a secret goes nowhere that the policy did not name.
//!
//! Not public API: depend on `cofferdam`.

#[doc(hidden)]
pub mod frames;
#[doc(hidden)]
pub mod masking;
mod origin;
mod pool;
#[doc(hidden)]
pub mod push;
mod rebuild;
mod response;
mod verifier;

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use cofferdam_ipc::{AsyncChannel, Blob, Channel, ask};
use cofferdam_net::load::InProgress;
use cofferdam_net::pieces;
use cofferdam_net::{block_on, explain};
use cofferdam_policy::Injection;
use cofferdam_policy::net::Origin;
use cofferdam_protocol::http::{self, Exchange, Piece, Request, Response};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::worker::{CourierCommand, CourierRequest, Renewed};
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, timeout_at};

use self::masking::{Masker, Spellings};
use self::pool::{IDLE_TIMEOUT, Pool};
use self::response::{download, websocket};

/// How long an origin may say nothing. Models and long polls do so for minutes.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A body up to this size is held, so that it can be sent again with a renewed secret.
const MAX_HELD_BYTES: u64 = 4 << 20;

/// While this much is held, further bodies are streamed, and a 401 is their answer.
const MAX_HELD_IN_ALL: usize = 8 << 20;

type Broker = AsyncChannel<CourierRequest, CourierCommand>;
type ReplyChannel = AsyncChannel<Response, Piece>;
type Upload = mpsc::Receiver<Piece>;
/// The value of each of the courier's secrets, if it goes with a request.
type Values = Vec<Option<SecretValue>>;

struct Courier {
    broker: Broker,
    origin: Origin,
    injections: Vec<Injection>,
    spellings: Spellings,
    tls: Option<rustls::ClientConfig>,
    pool: Pool,
    /// Counts bytes.
    room_to_hold: Semaphore,
}

/// What the broker says of a request's body.
struct Content {
    reviewed: Option<Blob>,
    is_push: bool,
}

enum Failure {
    NotSent(Refusal),
    Broken(io::Error),
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

/// A courier's whole life.
pub fn main(broker: OwnedFd) -> io::Result<()> {
    block_on(async {
        let broker: Broker = Channel::from(broker).into_async()?;
        let CourierCommand::Serve {
            origin,
            roots,
            secrets,
        } = broker.receive().await?
        else {
            return Ok(());
        };
        let spellings = Spellings::default();
        for (index, (injection, values)) in secrets.iter().enumerate() {
            values
                .iter()
                .for_each(|value| spellings.add(index, injection, value));
        }
        let injections = secrets
            .into_iter()
            .map(|(injection, _)| injection)
            .collect();
        let tls = || verifier::client_config(&roots.to_vec()?).map_err(io::Error::other);
        let courier = Rc::new(Courier {
            tls: origin.secure.then(tls).transpose()?,
            pool: Pool::new(),
            room_to_hold: Semaphore::new(MAX_HELD_IN_ALL),
            broker,
            origin,
            injections,
            spellings,
        });
        spawn_local(courier.clone().close_idle_connections());
        let mut in_hand = JoinSet::new();
        loop {
            while in_hand.try_join_next().is_some() {}
            match courier.broker.receive().await {
                Ok(CourierCommand::Carry {
                    exchange,
                    secrets,
                    reviewed,
                    is_push,
                }) => {
                    let content = Content { reviewed, is_push };
                    in_hand.spawn_local(courier.clone().carry(exchange, secrets, content));
                }
                Ok(CourierCommand::Retire | CourierCommand::Serve { .. }) => break,
                // That request's reply channel has closed, and the others go on.
                Err(error) if error.is_out_of_descriptors() => {}
                Err(error) => return Err(error.into()),
            }
        }
        in_hand.join_all().await;
        Ok(())
    })
}

impl Courier {
    async fn close_idle_connections(self: Rc<Self>) {
        loop {
            sleep(IDLE_TIMEOUT).await;
            self.pool.drop_stale();
        }
    }

    fn remember(&self, secrets: &Values) {
        for (index, (injection, value)) in self.injections.iter().zip(secrets).enumerate() {
            value
                .iter()
                .for_each(|value| self.spellings.add(index, injection, value));
        }
    }

    async fn carry(
        self: Rc<Self>,
        Exchange { request, reply_to }: Exchange,
        secrets: Values,
        content: Content,
    ) {
        let _in_progress = InProgress::begin();
        self.remember(&secrets);
        let Ok(reply_to) = reply_to.into_async() else {
            return;
        };
        let ((uploading, upload), progress) = (mpsc::channel(1), Cell::new(Instant::now()));
        let until_hung_up = async {
            while let Ok(mut piece) = reply_to.receive().await {
                // Some servers merge trailers into the headers.
                if let Piece::End { trailers } = &mut piece {
                    let credentials = self.credentials(&secrets);
                    trailers.retain(|(name, _)| rebuild::is_kept(name, &credentials));
                }
                _ = uploading.send(piece).await;
                progress.set(Instant::now());
            }
        };
        let last_word = tokio::select! {
            biased;
            done = self.exchange(&request, secrets.clone(), content, upload, &progress, &reply_to) => match done {
                Ok(()) => return,
                Err(Failure::NotSent(refusal)) => Response::NotSent(refusal),
                Err(Failure::Broken(error)) => {
                    let why = format!("{}: {}", self.origin, explain(&error));
                    Response::Broken(String::from_utf8_lossy(&Masker::new(&self.spellings).whole(why.into())).into())
                }
            },
            () = until_hung_up => return,
        };
        _ = reply_to.send(last_word).await;
    }

    async fn exchange(
        &self,
        request: &Request,
        secrets: Values,
        Content { reviewed, is_push }: Content,
        mut upload: Upload,
        progress: &Cell<Instant>,
        reply_to: &ReplyChannel,
    ) -> Result<(), Failure> {
        let has_secret = secrets.iter().any(Option::is_some);
        let room = match request.body {
            http::Body::Sized(length @ ..=MAX_HELD_BYTES) if has_secret => {
                self.room_to_hold.try_acquire_many(length as u32).ok()
            }
            _ => None,
        };
        let held: Option<Bytes> = match request.body {
            _ if let Some(body) = reviewed => Some(body.to_vec()?.into()),
            http::Body::Empty | http::Body::WebSocket => Some(Bytes::new()),
            http::Body::Sized(length) if room.is_some() => Some(hold(&mut upload, length).await?),
            _ => None,
        };
        let mut taken = if is_push {
            self.check_push(request, held.as_deref(), &mut upload)
                .await?
        } else {
            Vec::new()
        };
        let (mut upload, wide_window) = (Some(upload), self.pool.take_wide_window());
        let needs = origin::needs(request, wide_window.is_some());
        let mut send = async |secrets: &Values| {
            let body = || match &held {
                Some(bytes) => Some(pieces::whole(bytes.clone())),
                None => upload.take().map(|mut upload| {
                    let rest = stream::poll_fn(move |context| upload.poll_recv(context));
                    pieces::streamed(stream::iter(std::mem::take(&mut taken)).chain(rest))
                }),
            };
            unless_stalled(
                SILENCE_TIMEOUT,
                progress,
                self.send(request, needs, secrets, body),
            )
            .await?
        };

        let (mut response, mut _lease) = send(&secrets).await?;
        if response.status() == StatusCode::UNAUTHORIZED && has_secret {
            let Renewed(fresh) =
                ask(&self.broker, |reply_to| CourierRequest::Renew { reply_to }).await?;
            let fresh: Values = secrets
                .iter()
                .zip(fresh)
                .map(|(old, new)| old.as_ref().map(|_| new))
                .collect();
            self.remember(&fresh);
            if held.is_some() && fresh != secrets && fresh.len() == secrets.len() {
                (response, _lease) = send(&fresh).await?;
            }
        }
        drop((held, room));
        let masker = Masker::new(&self.spellings);
        match (response.status(), request.body, upload) {
            (StatusCode::SWITCHING_PROTOCOLS, http::Body::WebSocket, Some(upload)) => {
                websocket(
                    response,
                    masker,
                    !self.injections.is_empty(),
                    upload,
                    reply_to,
                )
                .await
            }
            (StatusCode::SWITCHING_PROTOCOLS, ..) => {
                Err(io::Error::other("it switched protocols unasked").into())
            }
            _ => download(response, masker, reply_to).await,
        }
    }
}

/// A time limit that starts again with each piece that the origin takes, since it owes no answer yet.
async fn unless_stalled<T>(
    time_limit: Duration,
    progress: &Cell<Instant>,
    work: impl Future<Output = T>,
) -> Result<T, Elapsed> {
    let mut work = pin!(work);
    progress.set(Instant::now());
    loop {
        let since = progress.get();
        match timeout_at(since + time_limit, &mut work).await {
            Err(_) if progress.get() != since => {}
            done => return done,
        }
    }
}

async fn hold(upload: &mut Upload, length: u64) -> io::Result<Bytes> {
    let mut body = Vec::with_capacity(length as usize);
    while let Some(Piece::Data(bytes)) = upload.recv().await
        && body.len() as u64 <= length
    {
        body.extend_from_slice(&bytes);
    }
    if body.len() as u64 == length {
        Ok(body.into())
    } else {
        Err(io::Error::other(
            "the body is not of the length that was declared",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_upload_may_take_any_time_as_long_as_it_moves() {
        let (time_limit, progress) = (Duration::from_millis(20), Cell::new(Instant::now()));
        let mut end = pin!(tokio::time::sleep(time_limit * 3));
        let moving = std::future::poll_fn(|context| {
            progress.set(Instant::now());
            end.as_mut().poll(context)
        });
        assert!(unless_stalled(time_limit, &progress, moving).await.is_ok());
        assert!(
            unless_stalled(time_limit, &progress, std::future::pending::<()>())
                .await
                .is_err()
        );
    }
}
