//! Channels whose near end never waits, since the broker is on the same thread.

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};

use cofferdam_ipc::{Blob, Channel, Error, Fd, Message, channel};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

pub fn adopt<A, B>(socket: impl Into<OwnedFd>) -> Channel<A, B> {
    let socket = socket.into();
    fcntl(socket.as_fd(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    socket.into()
}

pub fn new_channel<A, B>() -> (Channel<A, B>, Channel<B, A>) {
    let (near, far) = channel::<A, B>().unwrap();
    (adopt(near), far)
}

pub enum Heard<T> {
    Message(T),
    Nothing,
    HangUp,
}

pub fn hear<A: Message, B: Message>(channel: &Channel<A, B>) -> Heard<B> {
    match channel.receive() {
        Ok(message) => Heard::Message(message),
        Err(Error::Closed) => Heard::HangUp,
        Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => Heard::Nothing,
        Err(error) => panic!("the broker sent {error}"),
    }
}

/// Stands for a socket that the broker only passes on.
pub fn inert() -> Fd {
    Fd(crate::descriptors::memory_file().into())
}

/// Arguments, results and queries are numbers, by which the oracle knows them again.
pub fn numbered(number: usize) -> Blob {
    Blob::new(number.to_string().as_bytes()).unwrap()
}

pub fn number_in(blob: &Blob) -> Option<usize> {
    String::from_utf8(blob.to_vec().unwrap()).ok()?.parse().ok()
}
