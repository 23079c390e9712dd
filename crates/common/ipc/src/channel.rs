//! The two ways to hold one end of a channel: blocking, and on an event loop.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use cofferdam_sys::descriptor::{Wait, watch};
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr, getsockopt, recv, shutdown,
    socket, socketpair, sockopt,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::frame::{self, Frame};
use crate::{Error, Fd, Message, Never};

/// One end of a channel, which sends `Out` and receives `In`. It can itself be sent.
#[derive(Debug)]
pub struct Channel<Out, In> {
    socket: Fd,
    types: PhantomData<fn(Out) -> In>,
}

/// Both ends of a new channel.
pub fn channel<A, B>() -> io::Result<(Channel<A, B>, Channel<B, A>)> {
    let (near, far) = socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )?;
    Ok((near.into(), far.into()))
}

/// One end of a channel to whatever listens at `path`.
pub fn connect<Out, In>(path: &str) -> io::Result<Channel<Out, In>> {
    let end = socket(
        AddressFamily::Unix,
        SockType::SeqPacket,
        SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    nix::sys::socket::connect(end.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(end.into())
}

/// Sends the request that `with_reply_to` makes, and waits for the answer on its reply channel.
pub async fn ask<Request: Message, Command: Message, Answer: Message>(
    peer: &AsyncChannel<Request, Command>,
    with_reply_to: impl FnOnce(Channel<Answer, Never>) -> Request,
) -> io::Result<Answer> {
    let (answer, reply_to) = channel()?;
    peer.send(with_reply_to(reply_to)).await?;
    Ok(answer.into_async()?.receive().await?)
}

impl<Out: Message, In: Message> Channel<Out, In> {
    /// Sends, and waits for room if need be.
    pub fn send(&self, message: &Out) -> Result<(), Error> {
        Ok(Frame::encode(message)?.send(self.as_fd(), Wait::Yes)?)
    }

    /// Sends without waiting, for a peer that may have stopped reading on purpose.
    pub fn offer(&self, message: &Out) -> Result<(), Error> {
        Ok(Frame::encode(message)?.send(self.as_fd(), Wait::No)?)
    }

    /// Waits for the next message.
    pub fn receive(&self) -> Result<In, Error> {
        frame::receive(self.as_fd(), Wait::Yes)?
    }

    /// Moves this end onto the current tokio runtime.
    pub fn into_async(self) -> io::Result<AsyncChannel<Out, In>> {
        Ok(AsyncChannel {
            socket: watch(self.socket.0, Interest::READABLE)?,
            types: PhantomData,
        })
    }

    /// A second handle on this end.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.socket.0.try_clone().map(Self::from)
    }
}

impl<Out, In> From<OwnedFd> for Channel<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self {
            socket: Fd(socket),
            types: PhantomData,
        }
    }
}

impl<Out, In> From<Channel<Out, In>> for OwnedFd {
    fn from(channel: Channel<Out, In>) -> Self {
        channel.socket.0
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<Out, In> Serialize for Channel<Out, In> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.socket.serialize(serializer)
    }
}

impl<'de, Out, In> Deserialize<'de> for Channel<Out, In> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let socket = Fd::deserialize(deserializer)?;
        match getsockopt(&socket, sockopt::SockType) {
            Ok(SockType::SeqPacket) => Ok(socket.0.into()),
            _ => Err(de::Error::custom("a descriptor is not a channel")),
        }
    }
}

/// A [`Channel`] on an event loop. A cancelled call has either happened whole or not at all.
#[derive(Debug)]
pub struct AsyncChannel<Out, In> {
    socket: AsyncFd<OwnedFd>,
    types: PhantomData<fn(Out) -> In>,
}

impl<Out: Message, In: Message> AsyncChannel<Out, In> {
    /// Sends, and waits for room if need be.
    pub async fn send(&self, message: Out) -> Result<(), Error> {
        let frame = Frame::encode(&message)?;
        let attempt = |socket: &OwnedFd| frame.send(socket.as_fd(), Wait::No);
        // There is nearly always room. Always watching for it would wake this process whenever its peer reads.
        match attempt(self.socket.get_ref()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let room = watch(self.socket.get_ref().try_clone()?, Interest::WRITABLE)?;
                Ok(room.async_io(Interest::WRITABLE, attempt).await?)
            }
            sent => Ok(sent?),
        }
    }

    /// Sends without waiting, for a peer that may have stopped reading on purpose.
    pub fn offer(&self, message: &Out) -> Result<(), Error> {
        Ok(Frame::encode(message)?.send(self.socket.as_fd(), Wait::No)?)
    }

    /// The next message, if it has already been sent. The event loop may not have noticed it yet.
    pub fn receive_now(&self) -> Option<Result<In, Error>> {
        frame::receive(self.socket.as_fd(), Wait::No).ok()
    }

    /// Whether the other end has hung up. Messages that it left unreceived may hide that.
    pub fn is_closed(&self) -> bool {
        let peeked = recv(
            self.socket.as_raw_fd(),
            &mut [0],
            MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT,
        );
        matches!(peeked, Ok(0) | Err(nix::Error::ECONNRESET))
    }

    /// Hangs up, however many handles there are on this end.
    pub fn close(&self) {
        _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }

    /// Waits for the next message.
    pub async fn receive(&self) -> Result<In, Error> {
        self.socket
            .async_io(Interest::READABLE, |socket| {
                frame::receive(socket.as_fd(), Wait::No)
            })
            .await?
    }
}
