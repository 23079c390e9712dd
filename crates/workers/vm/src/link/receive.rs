//! Reading the other side's frames. Nothing here waits for an object, so one that is stuck holds up
//! no other.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::TrySendError;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::frame::{self, ATTACHMENT_BYTES, MAX_ATTACHED, Tag, offence};
use super::kind::Kind;
use super::{Entry, Link, MAX_HELD_BYTES, Origin, Parcel, Purpose, WINDOW, lock};

/// The blobs that the next datagram will attach.
#[derive(Default)]
struct Blobs {
    files: HashMap<u32, File>,
    bytes: usize,
}

impl Link {
    /// Returns when the stream ends or the other side breaks a rule, and ends every object.
    pub(super) fn receive(&self, stream: File) {
        let (mut stream, mut blobs) = (
            BufReader::with_capacity(frame::MAX_BYTES, stream),
            Blobs::default(),
        );
        let error = loop {
            if let Err(error) = frame::read(&mut stream)
                .and_then(|(tag, number, bytes)| self.obey(tag, number, bytes, &mut blobs))
            {
                break error;
            }
        };
        let _queues: Vec<_> = self.change(|state| {
            state.is_over = true;
            state.offence = (error.kind() == io::ErrorKind::InvalidData)
                .then(|| format!("the guest sent {error}"));
            state.objects.values_mut().for_each(Entry::stop);
            state
                .objects
                .values_mut()
                .map(|entry| entry.parcels.take())
                .collect()
        });
    }

    fn obey(&self, tag: Tag, number: u32, bytes: Vec<u8>, blobs: &mut Blobs) -> io::Result<()> {
        match tag {
            Tag::Open => {
                let (purpose, kind, origin) = match str::from_utf8(&bytes).unwrap_or_default() {
                    "terminal" => (Purpose::Terminal, Kind::Stream, Origin::Given),
                    "call" => (Purpose::Call, Kind::Channel, Origin::Given),
                    address => {
                        let address = address
                            .parse()
                            .map_err(|_| offence("a purpose that is not known"))?;
                        (
                            Purpose::Connection(address),
                            Kind::Stream,
                            Origin::Connection,
                        )
                    }
                };
                let link = self.clone();
                self.adopt(number, kind, origin, move || (link.0.open)(purpose))
            }
            Tag::Blob => {
                blobs.bytes += bytes.len();
                if blobs.bytes + lock(&self.0.state).held_bytes > MAX_HELD_BYTES {
                    return Err(offence("more than can be held"));
                }
                let file = blobs.files.remove(&number).map_or_else(new_blob, Ok)?;
                (&file).write_all(&bytes)?;
                blobs.files.insert(number, file);
                if blobs.files.len() > MAX_ATTACHED {
                    Err(offence("too many blobs"))
                } else {
                    Ok(())
                }
            }
            Tag::Data => {
                let (&count, rest) = bytes
                    .split_first()
                    .ok_or_else(|| offence("an empty frame"))?;
                let split = rest
                    .split_at_checked(usize::from(count) * ATTACHMENT_BYTES)
                    .filter(|_| usize::from(count) <= MAX_ATTACHED);
                let (notes, data) = split.ok_or_else(|| offence("too many descriptors"))?;
                let (mut blobs, mut attached) = (std::mem::take(blobs), Vec::new());
                for &[kind, number @ ..] in notes.as_chunks::<ATTACHMENT_BYTES>().0 {
                    attached.push(self.attachment(
                        kind,
                        u32::from_le_bytes(number),
                        attached.last(),
                        &mut blobs,
                    )?);
                }
                self.queue(number, tag, data.into(), attached, blobs.bytes)
            }
            Tag::End | Tag::Cut => self.queue(number, tag, Vec::new(), Vec::new(), 0),
            Tag::Written => {
                self.change(|state| {
                    state
                        .objects
                        .get_mut(&number)
                        .map(|entry| entry.room = WINDOW.min(entry.room + WINDOW / 2))
                });
                Ok(())
            }
            Tag::Stop => {
                self.stop(number);
                Ok(())
            }
        }
    }

    fn attachment(
        &self,
        kind: u8,
        number: u32,
        before: Option<&OwnedFd>,
        blobs: &mut Blobs,
    ) -> io::Result<OwnedFd> {
        match Kind::numbered(kind).ok_or_else(|| offence("a descriptor of an unknown kind"))? {
            Kind::Twin => before
                .ok_or_else(|| offence("a copy of no descriptor"))?
                .try_clone(),
            Kind::Blob => {
                let mut file = blobs.files.remove(&number).map_or_else(new_blob, Ok)?;
                fcntl(
                    &file,
                    FcntlArg::F_ADD_SEALS(
                        SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW,
                    ),
                )?;
                file.rewind().map(|()| file.into())
            }
            kind => {
                let (near, kind, far) = kind.stand_in()?;
                self.adopt(number, kind, Origin::Output, || Ok(near))
                    .map(|()| far)
            }
        }
    }

    /// Starts an object that the other side has numbered. One too many is cut at once.
    fn adopt(
        &self,
        number: u32,
        kind: Kind,
        origin: Origin,
        get: impl FnOnce() -> io::Result<OwnedFd> + Send + 'static,
    ) -> io::Result<()> {
        if number == 0
            || number % 2 == self.0.side as u32
            || lock(&self.0.state).objects.contains_key(&number)
        {
            return Err(offence("a number that is not its to give"));
        }
        if self.add(number, kind, origin, get).is_err() {
            self.send(Tag::Cut, number);
        }
        Ok(())
    }

    /// What is for an object that has ended is dropped.
    fn queue(
        &self,
        number: u32,
        tag: Tag,
        bytes: Vec<u8>,
        attached: Vec<OwnedFd>,
        blob_bytes: usize,
    ) -> io::Result<()> {
        let (mut state, size) = (lock(&self.0.state), bytes.len() + blob_bytes);
        let Some(entry) = state.objects.get_mut(&number) else {
            return Ok(());
        };
        let parcels = if tag == Tag::Data {
            entry.parcels.clone()
        } else {
            entry.parcels.take()
        };
        let count = usize::from(!entry.is_connection);
        (state.held_bytes, state.unwritten) = (state.held_bytes + size, state.unwritten + count);
        let is_too_much = state.held_bytes > MAX_HELD_BYTES;
        drop(state);
        let parcel = Parcel {
            tag,
            bytes,
            attached,
            charge: (self.clone(), size, count),
        };
        match parcels.map(|parcels| parcels.try_send(parcel)) {
            _ if is_too_much => Err(offence("more than can be held")),
            Some(Err(TrySendError::Full(_))) => Err(offence("more than it had room for")),
            _ => Ok(()),
        }
    }
}

fn new_blob() -> io::Result<File> {
    Ok(memfd_create(
        c"cofferdam",
        MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
    )?
    .into())
}
