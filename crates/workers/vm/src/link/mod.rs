//! Descriptors across one byte stream.
//!
//! Each side keeps its own descriptor for an *object*, and copies between the two. A channel's
//! datagrams bring further objects with them, so a worker's messages cross unread. Both sides run
//! this code, and the host's believes nothing: every count and size has a limit.

pub mod frame;
mod kind;
mod object;
mod receive;

use std::collections::HashMap;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};

use self::frame::Tag;
use self::kind::Kind;
use self::object::Object;

/// How many frames of one object may be on their way.
pub const WINDOW: usize = 8;

/// The host refuses any more at once. Each has two threads.
pub const MAX_OBJECTS: usize = 1024;

/// The most that a side holds for its objects' readers, in all.
pub const MAX_HELD_BYTES: usize = 1 << 30;

const STACK_BYTES: usize = 128 << 10;

/// Which end this is. The host numbers its objects evenly, and the guest oddly.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Side {
    Host = 0,
    Guest = 1,
}

/// What the guest wants an object joined to.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// The monitor's own terminal.
    Terminal,
    /// The socket at which command roles are called.
    Call,
    /// The gateway, at this address.
    Connection(SocketAddr),
}

type Opener = dyn Fn(Purpose) -> io::Result<OwnedFd> + Send + Sync;

/// One end of a link.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    side: Side,
    open: Box<Opener>,
    /// Held for the whole of a datagram and its blobs. It also numbers this side's objects.
    sending: Mutex<(File, u32)>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    objects: HashMap<u32, Entry>,
    /// The parcels that have yet to be written, not counting those for connections.
    unwritten: usize,
    held_bytes: usize,
    offence: Option<String>,
    is_over: bool,
}

struct Entry {
    /// Gone once the other side has ended.
    parcels: Option<SyncSender<Parcel>>,
    stop: Arc<EventFd>,
    is_stopped: bool,
    room: usize,
    is_connection: bool,
    /// The worker holds its other end, and it has yet to be read to its end.
    is_output: bool,
}

/// A frame that waits for its object's writer.
struct Parcel {
    tag: Tag,
    bytes: Vec<u8>,
    attached: Vec<OwnedFd>,
    /// What it counts for, until it is dropped: in bytes, and among the unwritten.
    charge: (Link, usize, usize),
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let (link, bytes, count) = &self.charge;
        link.change(|state| {
            (state.held_bytes, state.unwritten) =
                (state.held_bytes - bytes, state.unwritten - count)
        });
    }
}

/// How an object came about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The link was given its descriptor.
    Given,
    /// Its other end was handed on in a datagram, or it is the worker's terminal.
    Output,
    Connection,
}

impl Link {
    /// Starts on `stream`. Returns the link, and this side's end of its first channel. `open` finds
    /// what the other side's new objects are joined to.
    pub fn start(
        stream: OwnedFd,
        side: Side,
        open: impl Fn(Purpose) -> io::Result<OwnedFd> + Send + Sync + 'static,
    ) -> io::Result<(Self, OwnedFd)> {
        let (incoming, sending) = (
            File::from(stream.try_clone()?),
            Mutex::new((stream.into(), side as u32)),
        );
        let link = Self(Arc::new(Shared {
            side,
            open: Box::new(open),
            sending,
            state: Mutex::default(),
            changed: Condvar::new(),
        }));
        let (near, kind, root) = Kind::Channel.stand_in()?;
        link.add(0, kind, Origin::Given, || Ok(near))?;
        let receiving = link.clone();
        thread::Builder::new().spawn(move || receiving.receive(incoming))?;
        Ok((link, root))
    }

    /// Joins `descriptor` to what the other side has for `purpose`.
    pub fn open(&self, purpose: Purpose, descriptor: OwnedFd) -> io::Result<()> {
        let (text, kind, origin) = match purpose {
            Purpose::Terminal => ("terminal".into(), Kind::Stream, Origin::Output),
            Purpose::Call => ("call".into(), Kind::Channel, Origin::Given),
            Purpose::Connection(address) => (address.to_string(), Kind::Stream, Origin::Connection),
        };
        let (stream, last) = &mut *lock(&self.0.sending);
        *last = last.wrapping_add(2);
        self.add(*last, kind, origin, || Ok(descriptor))?;
        frame::write(stream, Tag::Open, *last, text.as_bytes())
    }

    /// Waits until further objects would be well within the host's limit.
    pub fn wait_for_room(&self) {
        drop(self.wait_until(|state| state.objects.len() < MAX_OBJECTS / 2));
    }

    /// Waits until all that a worker which has ended had written is on its way.
    pub fn finish_reading(&self) {
        drop(self.wait_until(|state| !state.objects.values().any(|entry| entry.is_output)));
    }

    /// Waits until all that has arrived is written, but for what is bound for the network.
    pub fn finish_writing(&self) {
        drop(self.wait_until(|state| state.unwritten == 0));
    }

    /// What the other side did wrong, if that is why the link has ended.
    pub fn offence(&self) -> Option<String> {
        lock(&self.0.state).offence.clone()
    }

    /// How many objects there are.
    pub fn objects(&self) -> usize {
        lock(&self.0.state).objects.len()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.0.state));
        self.0.changed.notify_all();
        result
    }

    fn wait_until(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self
            .0
            .changed
            .wait_while(lock(&self.0.state), |state| !state.is_over && !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an object. Its descriptor is got on its own thread, since connecting may take a while.
    fn add(
        &self,
        number: u32,
        kind: Kind,
        origin: Origin,
        get: impl FnOnce() -> io::Result<OwnedFd> + Send + 'static,
    ) -> io::Result<()> {
        let (stop, (parcels, queue)) = (
            Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?),
            sync_channel(WINDOW + 1),
        );
        let (is_connection, is_output) = (
            origin == Origin::Connection,
            origin == Origin::Output && kind != Kind::Sink,
        );
        let entry = Entry {
            parcels: Some(parcels),
            stop: stop.clone(),
            is_stopped: false,
            room: WINDOW,
            is_connection,
            is_output,
        };
        let mut state = lock(&self.0.state);
        if state.is_over
            || state.objects.contains_key(&number)
            || (self.0.side == Side::Host && state.objects.len() >= MAX_OBJECTS)
        {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let link = self.clone();
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let served = get().and_then(|descriptor| {
                    let object = Object {
                        link: link.clone(),
                        number,
                        kind,
                        descriptor,
                        stop,
                    };
                    thread::scope(|scope| {
                        thread::Builder::new()
                            .stack_size(STACK_BYTES)
                            .spawn_scoped(scope, || object.write(queue))?;
                        object.read();
                        link.change(|state| {
                            state
                                .objects
                                .get_mut(&number)
                                .map(|entry| entry.is_output = false)
                        });
                        Ok(())
                    })
                });
                if served.is_err() {
                    link.send(Tag::Cut, number);
                }
                // Outside the lock, which its last parcels take as they are dropped.
                drop(link.change(|state| state.objects.remove(&number)));
            })?;
        state.objects.insert(number, entry);
        Ok(())
    }

    /// Has an object's reader stop.
    fn stop(&self, number: u32) {
        self.change(|state| state.objects.get_mut(&number).map(Entry::stop));
    }

    /// If the stream has failed, the thread that receives will end the link.
    fn send(&self, tag: Tag, number: u32) {
        _ = frame::write(&lock(&self.0.sending).0, tag, number, &[]);
    }

    /// Waits for room, and sends `bytes` with the descriptors that came with them.
    fn send_data(&self, number: u32, bytes: &[u8], attached: Vec<OwnedFd>) -> io::Result<()> {
        let mut state = self.wait_until(|state| {
            state
                .objects
                .get(&number)
                .is_none_or(|entry| entry.room > 0 || entry.is_stopped)
        });
        match state
            .objects
            .get_mut(&number)
            .filter(|entry| !entry.is_stopped)
        {
            Some(entry) => entry.room = entry.room.saturating_sub(1),
            None => return Ok(()),
        }
        drop(state);
        let kinds: Vec<Kind> = (0..attached.len())
            .map(|index| Kind::of(&attached, index))
            .collect();
        let ((stream, last), mut head) = (&mut *lock(&self.0.sending), vec![attached.len() as u8]);
        for (kind, descriptor) in kinds.into_iter().zip(attached) {
            *last = last.wrapping_add(2);
            head.extend([kind as u8].into_iter().chain(last.to_le_bytes()));
            match kind {
                Kind::Twin => {}
                Kind::Blob => send_blob(stream, *last, &descriptor.into())?,
                kind => self.add(*last, kind, Origin::Given, || Ok(descriptor))?,
            }
        }
        frame::write(stream, Tag::Data, number, &[&head, bytes].concat())
    }
}

impl Entry {
    fn stop(&mut self) {
        self.is_stopped = true;
        _ = self.stop.write(1);
    }
}

fn send_blob(stream: &File, number: u32, blob: &File) -> io::Result<()> {
    let (mut piece, mut sent) = (vec![0; cofferdam_ipc::FRAME], 0);
    // By offset, since the position is shared with its sender.
    while let length @ 1.. = blob.read_at(&mut piece, sent)? {
        frame::write(stream, Tag::Blob, number, &piece[..length])?;
        sent += length as u64;
    }
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
