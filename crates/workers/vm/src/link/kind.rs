//! The kinds of descriptor that can cross, and what stands for each on the other side.

use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, getsockopt, socketpair, sockopt};
use nix::sys::stat::{Mode, fchmod, fstat};

/// What the link does with a descriptor of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Carries datagrams both ways, with their descriptors.
    Channel,
    /// Carries bytes both ways.
    Stream,
    /// Reads it.
    Source,
    /// Writes to it.
    Sink,
    /// Copies it whole.
    Blob,
    /// Nothing: it is the same as the one before it, so the two keep their order.
    Twin,
}

use Kind::*;

impl Kind {
    pub fn numbered(number: u8) -> Option<Self> {
        [Channel, Stream, Source, Sink, Blob, Twin]
            .get(usize::from(number))
            .copied()
    }

    /// The kind of `all[index]`, where `all` came with one datagram. Streams that come together are
    /// standard input and then outputs, and a terminal or a socket does not say which it is.
    pub fn of(all: &[OwnedFd], index: usize) -> Self {
        let one = |index: usize| {
            let descriptor = &all[index];
            let is_sealed = fcntl(descriptor, FcntlArg::F_GET_SEALS)
                .is_ok_and(|seals| seals & SealFlag::F_SEAL_WRITE.bits() != 0);
            let mode = fcntl(descriptor, FcntlArg::F_GETFL)
                .map(|flags| OFlag::from_bits_retain(flags) & OFlag::O_ACCMODE);
            match (getsockopt(descriptor, sockopt::SockType), mode) {
                (Ok(SockType::SeqPacket), _) => Channel,
                (Ok(_), _) if all.len() == 1 => Stream,
                _ if is_sealed => Blob,
                (_, Ok(OFlag::O_RDONLY)) => Source,
                (_, Ok(OFlag::O_RDWR)) if index == 0 => Source,
                _ => Sink,
            }
        };
        let identity = |index: usize| {
            fstat(&all[index])
                .map(|status| (status.st_dev, status.st_ino))
                .ok()
        };
        match one(index) {
            Sink if index > 0
                && one(index - 1) == Sink
                && identity(index) == identity(index - 1) =>
            {
                Twin
            }
            kind => kind,
        }
    }

    /// For a descriptor that has this kind on the other side: the link's end here and its kind, and
    /// the end to hand on.
    pub fn stand_in(self) -> io::Result<(OwnedFd, Self, OwnedFd)> {
        if let Channel | Stream = self {
            let kind = if self == Channel {
                SockType::SeqPacket
            } else {
                SockType::Stream
            };
            let (near, far) = socketpair(AddressFamily::Unix, kind, None, SockFlag::SOCK_CLOEXEC)?;
            return Ok((near, self, far));
        }
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        // The guest's root makes it, and the worker may open it again as /dev/stdout.
        fchmod(&reader, Mode::from_bits_truncate(0o666))?;
        Ok(if self == Source {
            (writer, Sink, reader)
        } else {
            (reader, Source, writer)
        })
    }
}
