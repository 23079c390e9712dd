//! Whatever a guest may send to the host's end of a virtual machine's link.
//!
//! The input is frames, each a tag, a number and counted bytes. The tag `RAW` sends the bytes alone.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use cofferdam_sys::descriptor::{self, Wait};
use cofferdam_vm::link::frame::{self, MAX_ATTACHED, MAX_BYTES, Tag};
use cofferdam_vm::link::{Link, MAX_OBJECTS, Purpose, Side};

use crate::descriptors;
use crate::input::{Input, counted};

const RAW: u8 = 8;
const LINK_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let (stream, before) = (stream(Input(bytes)), descriptors::open());
    let (expected, is_malformed) = reading(&stream);
    let (guest, host) = UnixStream::pair().unwrap();
    let (link, root) = Link::start(host.into(), Side::Host, open).unwrap();
    thread::scope(|scope| {
        let replies = scope.spawn(|| replies(&guest));
        (&guest).write_all(&stream).unwrap();
        guest.shutdown(Shutdown::Write).unwrap();

        let delivered = datagrams(root);
        assert!(
            expected.starts_with(&delivered),
            "the broker got {delivered:?}, which was not sent"
        );
        assert!(link.objects() <= MAX_OBJECTS);
        eventually("a malformed frame is an offence", || {
            !is_malformed || link.offence().is_some()
        });
        eventually("every object ends with the link", || link.objects() == 0);
        drop(link);
        // The stream closes only once the last of the link's threads has gone.
        replies.join().unwrap();
    });
    drop(guest);
    eventually("every descriptor is closed", || {
        descriptors::open().is_subset(&before)
    });
}

fn stream(mut input: Input) -> Vec<u8> {
    let mut stream = Vec::new();
    while !input.0.is_empty() && stream.len() < 16 << 10 {
        let (tag, number, bytes) = (
            input.byte() % (RAW + 1),
            u32::from(input.byte()),
            input.bytes(),
        );
        if tag != RAW {
            stream.extend(
                [
                    &[tag][..],
                    &number.to_le_bytes(),
                    &(bytes.len() as u32).to_le_bytes(),
                ]
                .concat(),
            );
        }
        stream.extend(bytes);
    }
    stream
}

/// What `stream` has for the first channel, and whether it then comes to a frame that cannot be right.
fn reading(mut stream: &[u8]) -> (Vec<Vec<u8>>, bool) {
    let mut sent = Vec::new();
    while let Some(head) = stream.split_off(..9) {
        let word = |at: usize| u32::from_le_bytes(head[at..at + 4].try_into().unwrap()) as usize;
        if head[0] > Tag::Stop as u8 || word(5) > MAX_BYTES {
            return (sent, true);
        }
        let Some(bytes) = stream.split_off(..word(5)) else {
            break;
        };
        if head[0] == Tag::Data as u8 {
            let count = bytes
                .first()
                .map(|count| usize::from(*count))
                .filter(|count| *count <= MAX_ATTACHED);
            let Some(data) = count.and_then(|count| bytes.get(1 + 5 * count..)) else {
                return (sent, true);
            };
            sent.extend((word(1) == 0).then(|| data.to_vec()));
        }
    }
    (sent, false)
}

/// A peer that has already left, or a refusal. Nothing is connected to.
fn open(purpose: Purpose) -> io::Result<OwnedFd> {
    match purpose {
        Purpose::Connection(address) if address.port() % 2 == 1 => {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        _ => Ok(UnixStream::pair()?.0.into()),
    }
}

fn datagrams(channel: OwnedFd) -> Vec<Vec<u8>> {
    let mut room = [0; 32 << 10];
    let next = || {
        let datagram = descriptor::receive(channel.as_fd(), &mut room, Wait::Yes).unwrap();
        assert!(datagram.descriptors.len() <= MAX_ATTACHED);
        (datagram.length > 0).then(|| room[..datagram.length].to_vec())
    };
    std::iter::from_fn(next).collect()
}

/// The host has nothing of its own to say, so it may only acknowledge and end things.
fn replies(mut guest: &UnixStream) {
    guest.set_read_timeout(Some(LINK_TIMEOUT)).unwrap();
    let mut all = Vec::new();
    match guest.read_to_end(&mut all) {
        Err(error) if error.kind() != io::ErrorKind::ConnectionReset => {
            panic!("the link stays: {error}")
        }
        _ => {}
    }
    let mut rest = &all[..];
    while !rest.is_empty() {
        let (tag, _, bytes) = frame::read(&mut rest).unwrap();
        assert!(
            matches!(tag, Tag::Written | Tag::End | Tag::Cut | Tag::Stop) && bytes.is_empty(),
            "{tag:?}"
        );
    }
}

fn eventually(claim: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LINK_TIMEOUT, "it is not so that {claim}");
        thread::sleep(Duration::from_micros(100));
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let frame =
        |tag: Tag, number: u8, bytes: &[u8]| [vec![tag as u8, number], counted(bytes)].concat();
    let attaching = |kinds: &[u8]| {
        let notes = kinds
            .iter()
            .zip((3..).step_by(2))
            .flat_map(|(kind, number)| [*kind, number, 0, 0, 0]);
        frame(
            Tag::Data,
            0,
            &[kinds.len() as u8]
                .into_iter()
                .chain(notes)
                .chain(*b"call")
                .collect::<Vec<_>>(),
        )
    };
    let data = |number| frame(Tag::Data, number, b"\0some bytes");
    let opening =
        |purpose: &[u8], end| [frame(Tag::Open, 1, purpose), data(1), frame(end, 1, b"")].concat();
    vec![
        [
            data(0),
            data(0),
            frame(Tag::Written, 0, b""),
            frame(Tag::End, 0, b""),
        ]
        .concat(),
        data(0).repeat(12),
        opening(b"terminal", Tag::End),
        opening(b"call", Tag::Stop),
        opening(b"127.0.0.1:80", Tag::Cut),
        [frame(Tag::Blob, 3, b"a large message"), attaching(&[4])].concat(),
        [
            attaching(&[0, 1, 2, 3, 5]),
            data(3),
            data(5),
            data(7),
            data(9),
        ]
        .concat(),
        [
            vec![RAW, 0],
            counted(&[1, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]),
        ]
        .concat(),
    ]
}
