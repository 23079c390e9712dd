//! One message as one datagram: a tag, then the encoding, unless that is in the last descriptor.

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use cofferdam_sys::descriptor as socket;
use cofferdam_sys::descriptor::{Datagram, Wait};

use crate::blob::SealedFile;
use crate::{Error, FRAME, Fd, Message, codec, descriptor};

const INLINE: u8 = 1;
const SPILLED: u8 = 2;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; FRAME]);
}

/// An encoded message. It borrows the message, which owns the descriptors.
pub struct Frame<'a> {
    bytes: Vec<u8>,
    descriptors: Vec<RawFd>,
    _spilled: Option<SealedFile>,
    _message: PhantomData<&'a ()>,
}

impl<'a> Frame<'a> {
    pub fn encode<T: Message>(message: &'a T) -> Result<Self, Error> {
        let mut bytes = vec![INLINE];
        let (encoded, mut descriptors) =
            descriptor::collecting(|| codec::encode(message, &mut bytes));
        encoded?;
        if bytes.len() - 1 > T::LIMIT {
            return Err(Error::Oversized { limit: T::LIMIT });
        }
        let spilled = (bytes.len() > FRAME)
            .then(|| SealedFile::fill(&bytes[1..]))
            .transpose()?;
        if let Some(file) = &spilled {
            bytes = vec![SPILLED];
            descriptors.push(file.descriptor.0.as_raw_fd());
        }
        Ok(Self {
            bytes,
            descriptors,
            _spilled: spilled,
            _message: PhantomData,
        })
    }

    pub fn send(&self, socket: BorrowedFd, wait: Wait) -> io::Result<()> {
        uninterrupted(|| socket::send(socket, &self.bytes, &self.descriptors, wait))
    }
}

/// The outer error is the socket's, so that an event loop can see `WouldBlock`.
pub fn receive<T: Message>(socket: BorrowedFd, wait: Wait) -> io::Result<Result<T, Error>> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut next = || uninterrupted(|| socket::receive(socket, buffer, wait));
        let datagram = match next() {
            // The peer left with something unread. That is reported once, ahead of its last words.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => next()?,
            other => other?,
        };
        Ok(decode(&buffer[..datagram.length], datagram))
    })
}

fn decode<T: Message>(bytes: &[u8], datagram: Datagram) -> Result<T, Error> {
    let malformed = |reason: &str| Error::Malformed(reason.into());
    let oversized = Error::Oversized { limit: T::LIMIT };
    if datagram.too_long {
        return Err(oversized);
    }
    if datagram.lost_descriptors {
        return Err(Error::Io(nix::Error::EMFILE.into()));
    }
    let mut descriptors = datagram.descriptors;
    let spilled;
    let body = match bytes {
        [] => return Err(Error::Closed),
        [INLINE, body @ ..] if body.len() > T::LIMIT => return Err(oversized),
        [INLINE, body @ ..] => body,
        [SPILLED] => {
            let last = descriptors
                .pop()
                .ok_or_else(|| malformed("its body is missing"))?;
            let file = SealedFile::check(Fd(last)).map_err(malformed)?;
            if file.length > T::LIMIT {
                return Err(oversized);
            }
            spilled = file.read(file.length)?;
            &spilled
        }
        _ => return Err(malformed("its tag is unknown")),
    };
    match descriptor::supplying(descriptors, || codec::decode(body)) {
        (Ok(_), 1..) => Err(malformed("it has a descriptor too many")),
        (message, _) => message,
    }
}

fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
