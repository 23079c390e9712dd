//! A program's standard streams. Each is handed over as it is, unless it has to be counted or kept.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use cofferdam_ipc::Fd;
use cofferdam_policy::Limit;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{SFlag, fstat};
use tokio::sync::oneshot;
use tokio::time::sleep;

const TAIL_BYTES: usize = 16 << 10;

/// How long a reader of the output is waited for, when the run ought to end.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Shared by the relays to the user's terminal. A prompt takes it whole, and a busy relay cannot starve it.
static SCREEN: RwLock<()> = RwLock::new(());

/// Runs `draw` while no worker's output can reach the terminal.
pub fn with_screen<T>(draw: impl FnOnce() -> T) -> T {
    let _screen = SCREEN.write().unwrap_or_else(PoisonError::into_inner);
    draw()
}

/// The end of a stream.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = kept.len().saturating_sub(TAIL_BYTES);
        kept.drain(..excess);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .copied()
            .collect()
    }
}

/// Bytes on their way from a worker to one of the user's descriptors.
pub struct Relay {
    pub from: OwnedFd,
    pub to: OwnedFd,
    pub read: Read,
    pub edit: Edit,
}

/// Reads a piece from the descriptor.
pub type Read = Box<dyn FnMut(BorrowedFd, &mut [u8]) -> nix::Result<usize> + Send>;

/// Adjusts a piece just before it is written to the descriptor.
pub type Edit = Box<dyn FnMut(BorrowedFd, &mut Vec<u8>) + Send>;

/// Relays that wait for their worker.
pub struct Pending {
    relays: Vec<(Relay, Option<Tail>)>,
    tail: Option<Tail>,
    limit: Option<u64>,
}

#[derive(Default)]
pub struct Relays {
    done: Vec<oneshot::Receiver<nix::Result<()>>>,
    passed: Arc<AtomicU64>,
    limit: Option<u64>,
}

type Streams = [Option<Fd>; 3];

/// The streams of the user's command. Any that is a terminal is replaced with the worker's own.
pub fn for_main(
    has_terminal: bool,
    limit: Option<u64>,
    tail: &Tail,
) -> io::Result<(Streams, Pending)> {
    let own = |stream: BorrowedFd| {
        (!(has_terminal && stream.is_terminal()))
            .then(|| stream.try_clone_to_owned())
            .transpose()
    };
    let streams = [
        own(io::stdin().as_fd())?,
        own(io::stdout().as_fd())?,
        own(io::stderr().as_fd())?,
    ];
    connect(streams, limit, Some(tail.clone()))
}

/// The pipes that the user's shell made for `<(...)` and `>(...)`, and that `command` names by
/// their numbers. No other descriptor is passed on, since one may have been left open by mistake.
pub fn pipes_named_in(command: &[OsString]) -> Vec<(i32, Fd)> {
    let mut numbers = BTreeSet::new();
    for word in command.iter().map(|word| word.to_string_lossy()) {
        for start in ["/dev/fd/", "/proc/self/fd/"] {
            let digits = word
                .split(start)
                .skip(1)
                .filter_map(|rest| rest.split(|next: char| !next.is_ascii_digit()).next());
            numbers.extend(digits.filter_map(|digits| digits.parse::<i32>().ok()));
        }
    }
    let is_pipe = |descriptor: &OwnedFd| {
        refuse_handle(descriptor).is_ok()
            && fstat(descriptor)
                .is_ok_and(|status| status.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits())
    };
    let pipe = |number: &i32| {
        Some((
            *number,
            Fd(cofferdam_sys::descriptor::inherited(*number).filter(is_pipe)?),
        ))
    };
    numbers.range(3..).filter_map(pipe).collect()
}

/// Standard input and output, for a worker that serves a program at their other ends.
pub fn for_client() -> io::Result<[Fd; 2]> {
    let both = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
    ];
    if both.iter().any(IsTerminal::is_terminal) {
        return Err(io::Error::other(
            "its standard streams are a terminal; an MCP client has to start it",
        ));
    }
    both.iter()
        .try_for_each(refuse_handle)
        .map(|()| both.map(Fd))
}

/// The streams of a command role, which are its caller's.
pub fn for_command(streams: [Fd; 3], limit: Option<u64>) -> io::Result<(Streams, Pending)> {
    connect(streams.map(|stream| Some(stream.0)), limit, None)
}

fn connect(
    streams: [Option<OwnedFd>; 3],
    limit: Option<u64>,
    tail: Option<Tail>,
) -> io::Result<(Streams, Pending)> {
    streams.iter().flatten().try_for_each(refuse_handle)?;
    let [input, output, errors] = streams;
    let mut relays = Vec::new();
    let mut through_pipe = |to: OwnedFd, tail: Option<Tail>| {
        if limit.is_none() && tail.is_none() {
            return Ok(to);
        }
        let (from, writer) = io::pipe()?;
        relays.push((
            Relay {
                from: from.into(),
                to,
                read: Box::new(|from, buffer| nix::unistd::read(from, buffer)),
                edit: Box::new(|_, _| {}),
            },
            tail,
        ));
        io::Result::Ok(OwnedFd::from(writer))
    };
    let is_shared = output
        .as_ref()
        .zip(errors.as_ref())
        .is_some_and(|(output, errors)| is_same_file(output, errors));
    let errors = errors
        .map(|errors| through_pipe(errors, tail.clone()))
        .transpose()?;
    let output = match &errors {
        // Through two pipes, the lines would lose their order.
        Some(errors) if is_shared => Some(errors.try_clone()?),
        _ => output
            .map(|output| through_pipe(output, None))
            .transpose()?,
    };
    Ok((
        [input, output, errors].map(|stream| stream.map(Fd)),
        Pending {
            relays,
            tail,
            limit,
        },
    ))
}

/// A directory would be a way out of the worker's view, not a stream.
fn refuse_handle(stream: &OwnedFd) -> io::Result<()> {
    let is_directory =
        SFlag::from_bits_truncate(fstat(stream)?.st_mode) & SFlag::S_IFMT == SFlag::S_IFDIR;
    match is_directory
        || OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL)?).contains(OFlag::O_PATH)
    {
        true => Err(io::Error::other(
            "a standard stream is a directory, or a handle on a path",
        )),
        false => Ok(()),
    }
}

fn is_same_file(one: &OwnedFd, other: &OwnedFd) -> bool {
    let identity = |file| fstat(file).map(|status| (status.st_dev, status.st_ino));
    identity(one).is_ok_and(|one| identity(other) == Ok(one))
}

impl Pending {
    /// Starts a thread for each relay. `worker` is killed if they pass more than the limit.
    pub fn start(mut self, terminal: Option<Relay>, worker: &OwnedFd) -> io::Result<Relays> {
        self.relays.extend(terminal.map(|relay| (relay, self.tail)));
        let mut started = Relays {
            limit: self.limit,
            ..Relays::default()
        };
        for (relay, tail) in self.relays {
            let (passed, worker, (done, finished)) = (
                started.passed.clone(),
                worker.try_clone()?,
                oneshot::channel(),
            );
            started.done.push(finished);
            std::thread::Builder::new().spawn(move || {
                let limit = self.limit.unwrap_or(u64::MAX);
                let relayed = relay.run(tail, &passed, limit);
                if passed.load(Ordering::Relaxed) > limit {
                    // It fails only if the worker has ended.
                    _ = cofferdam_sys::process::kill(worker);
                }
                _ = done.send(relayed);
            })?;
        }
        Ok(started)
    }
}

impl Relay {
    /// Copies until either end closes or the limit is passed. An error means that output was lost.
    fn run(mut self, tail: Option<Tail>, passed: &AtomicU64, limit: u64) -> nix::Result<()> {
        let (mut piece, is_screen) = (vec![0; 64 << 10], self.to.is_terminal());
        loop {
            piece.resize(64 << 10, 0);
            let read = patiently(self.from.as_fd(), PollFlags::POLLIN, || {
                (self.read)(self.from.as_fd(), &mut piece)
            });
            let Ok(length @ 1..) = read else {
                return Ok(());
            };
            let room = limit.saturating_sub(passed.fetch_add(length as u64, Ordering::Relaxed));
            piece.truncate(length.min(room.try_into().unwrap_or(usize::MAX)));
            tail.iter().for_each(|tail| tail.add(&piece));
            let _screen = is_screen.then(|| SCREEN.read());
            (self.edit)(self.to.as_fd(), &mut piece);
            match write_all(self.to.as_fd(), &piece) {
                // The reader has gone, which the worker will hear of as it would have outside.
                Err(Errno::EPIPE | Errno::ECONNRESET) => return Ok(()),
                Err(Errno::EIO) if is_screen => return Ok(()),
                Ok(()) if length as u64 <= room => {}
                last => return last,
            }
        }
    }
}

impl Relays {
    /// Waits for the last bytes, but only briefly once `is_urgent`. An error says why some were lost.
    pub async fn finish(&mut self, is_urgent: impl Fn() -> bool) -> io::Result<()> {
        let relayed = async {
            for done in std::mem::take(&mut self.done) {
                done.await.unwrap_or(Ok(()))?;
            }
            Ok(())
        };
        let given_up = async {
            while !is_urgent() {
                sleep(STALL_TIMEOUT / 10).await;
            }
            sleep(STALL_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            relayed = relayed => relayed,
            () = given_up => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// The limit, if the worker went over it.
    pub fn reached(&self) -> Option<Limit> {
        self.limit
            .filter(|limit| self.passed.load(Ordering::Relaxed) > *limit)
            .map(Limit::Output)
    }
}

pub(crate) fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(to, PollFlags::POLLOUT, || nix::unistd::write(to, bytes))?..];
    }
    Ok(())
}

/// Another program may have made a shared descriptor non-blocking.
fn patiently(
    descriptor: BorrowedFd,
    ready: PollFlags,
    mut attempt: impl FnMut() -> nix::Result<usize>,
) -> nix::Result<usize> {
    loop {
        match attempt() {
            Err(Errno::EAGAIN | Errno::EINTR) => {
                _ = poll(&mut [PollFd::new(descriptor, ready)], PollTimeout::NONE)
            }
            done => return done,
        }
    }
}
