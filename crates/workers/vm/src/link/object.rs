//! One descriptor that the link carries. One thread reads it, and another writes to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use cofferdam_sys::descriptor::{self, Wait};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};

use super::frame::{MAX_ATTACHED, Tag};
use super::kind::Kind;
use super::{Link, Parcel, WINDOW};

const PIECE_BYTES: usize = 64 << 10;

pub struct Object {
    pub link: Link,
    pub number: u32,
    pub kind: Kind,
    pub descriptor: OwnedFd,
    /// Becomes readable when reading is to stop.
    pub stop: Arc<EventFd>,
}

impl Object {
    /// Sends what it reads, until that ends or the other side has had enough.
    pub fn read(&self) {
        let mut piece = vec![
            0;
            if self.kind == Kind::Channel {
                cofferdam_ipc::FRAME
            } else {
                PIECE_BYTES
            }
        ];
        // A sink is only watched, for its reader's leaving.
        let events = if self.kind == Kind::Sink {
            PollFlags::empty()
        } else {
            PollFlags::POLLIN
        };
        let ending = loop {
            let mut both = [
                PollFd::new(self.descriptor.as_fd(), events),
                PollFd::new(self.stop.as_fd(), PollFlags::POLLIN),
            ];
            _ = poll(&mut both, PollTimeout::NONE);
            if both[1].any() == Some(true) || self.kind == Kind::Sink {
                break Tag::End;
            }
            let read = match self.kind {
                Kind::Channel => descriptor::receive(self.descriptor.as_fd(), &mut piece, Wait::No)
                    .and_then(|datagram| {
                        let fits = !datagram.too_long
                            && !datagram.lost_descriptors
                            && datagram.descriptors.len() <= MAX_ATTACHED;
                        fits.then_some((datagram.length, datagram.descriptors))
                            .ok_or(io::ErrorKind::InvalidData.into())
                    }),
                _ => nix::unistd::read(&self.descriptor, &mut piece)
                    .map(|length| (length, Vec::new()))
                    .map_err(Into::into),
            };
            match read.map_err(|error| error.kind()) {
                Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                // A channel's peer left with something unread. Its last words come next.
                Err(io::ErrorKind::ConnectionReset) if self.kind == Kind::Channel => {}
                Err(_) => break Tag::Cut,
                Ok((0, _)) => break Tag::End,
                Ok((length, attached)) => {
                    if self
                        .link
                        .send_data(self.number, &piece[..length], attached)
                        .is_err()
                    {
                        break Tag::Cut;
                    }
                }
            }
        };
        self.link.send(ending, self.number);
    }

    /// Writes what arrives, until the other side has no more.
    pub fn write(&self, parcels: Receiver<Parcel>) {
        let (mut is_open, mut is_cut) = (self.kind != Kind::Source, true);
        for (index, parcel) in parcels.into_iter().enumerate() {
            if parcel.tag != Tag::Data {
                is_cut = parcel.tag == Tag::Cut;
                break;
            }
            if is_open && self.put(&parcel).is_err() {
                is_open = false;
                self.link.send(Tag::Stop, self.number);
            }
            drop(parcel);
            if (index + 1) % (WINDOW / 2) == 0 {
                self.link.send(Tag::Written, self.number);
            }
        }
        match self.kind {
            Kind::Stream if !is_cut => {
                _ = shutdown(self.descriptor.as_raw_fd(), Shutdown::Write);
                return;
            }
            // Passing a cut on as a clean end would make a truncated download look whole.
            Kind::Stream => {
                _ = setsockopt(
                    &self.descriptor,
                    sockopt::Linger,
                    &nix::libc::linger {
                        l_onoff: 1,
                        l_linger: 0,
                    },
                )
            }
            _ => {}
        }
        self.link.stop(self.number);
    }

    fn put(
        &self,
        Parcel {
            bytes, attached, ..
        }: &Parcel,
    ) -> io::Result<()> {
        if self.kind == Kind::Channel {
            let attached: Vec<_> = attached.iter().map(AsRawFd::as_raw_fd).collect();
            return descriptor::send(self.descriptor.as_fd(), bytes, &attached, Wait::Yes);
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match nix::unistd::write(&self.descriptor, rest) {
                // Another program may have made a shared descriptor non-blocking.
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    _ = poll(
                        &mut [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    )
                }
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }
}
