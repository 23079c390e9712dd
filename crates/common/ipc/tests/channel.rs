//! What a channel accepts and refuses.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use cofferdam_ipc::{Blob, Channel, Error, FRAME, Fd, LARGE, Message, Never, channel};
use cofferdam_sys::descriptor::{Wait, send};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
enum Small {
    Words(Vec<String>),
    Bulk(Blob),
    Line(Channel<(), Never>),
    Descriptor(Fd),
}

impl Message for Small {}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Large(String);

impl Message for Large {
    const LIMIT: usize = LARGE;
}

fn received(bytes: &[u8], descriptors: &[RawFd]) -> Result<Small, Error> {
    let (sender, receiver) = channel::<Small, Never>().unwrap();
    send(sender.as_fd(), bytes, descriptors, Wait::No).unwrap();
    receiver.receive()
}

fn refusal(bytes: &[u8], descriptors: &[RawFd]) -> String {
    received(bytes, descriptors).unwrap_err().to_string()
}

#[test]
fn messages_of_every_length_around_a_frame_arrive_whole() {
    let (sender, receiver) = channel::<Large, Never>().unwrap();
    for length in (FRAME - 12..FRAME + 4).chain([0, 5 << 20]) {
        let message = Large("x".repeat(length));
        sender.send(&message).unwrap();
        assert_eq!(receiver.receive().unwrap(), message);
    }
}

#[test]
fn blobs_and_channels_travel_inside_messages() {
    let (sender, receiver) = channel::<Small, Never>().unwrap();
    let bytes = vec![7; 1 << 20];
    sender
        .send(&Small::Bulk(Blob::new(&bytes).unwrap()))
        .unwrap();
    let Ok(Small::Bulk(blob)) = receiver.receive() else {
        panic!("no blob")
    };
    assert_eq!(blob.to_vec().unwrap(), bytes);

    let (far, near) = channel().unwrap();
    sender.send(&Small::Line(far)).unwrap();
    let Ok(Small::Line(reply_to)) = receiver.receive() else {
        panic!("no line")
    };
    reply_to.send(&()).unwrap();
    near.receive().unwrap();
}

#[test]
fn last_words_arrive_from_a_peer_that_left_something_unread() {
    let (near, far) = channel::<(), ()>().unwrap();
    near.send(&()).unwrap();
    far.send(&()).unwrap();
    drop(far);
    near.receive().unwrap();
    assert!(matches!(near.receive(), Err(Error::Closed)));
}

#[test]
fn a_message_over_its_limit_is_refused_at_both_ends() {
    let (sender, receiver) = channel::<Small, Never>().unwrap();
    assert!(matches!(
        sender.send(&Small::Words(vec!["x".repeat(FRAME)])),
        Err(Error::Oversized { .. })
    ));

    let liar = Channel::<Large, Never>::from(std::os::fd::OwnedFd::from(sender));
    liar.send(&Large("x".repeat(2 * FRAME))).unwrap();
    assert!(matches!(receiver.receive(), Err(Error::Oversized { .. })));
    assert!(matches!(
        received(&vec![1; FRAME + 1], &[]),
        Err(Error::Oversized { .. })
    ));
}

#[test]
fn descriptors_must_be_the_ones_that_the_type_names() {
    let (pipe, _writer) = std::io::pipe().unwrap();
    let pipe = [pipe.as_raw_fd()];
    assert!(matches!(received(&[1, 3], &pipe), Ok(Small::Descriptor(_))));
    assert!(refusal(&[1, 3], &[]).contains("a descriptor is missing"));
    assert!(refusal(&[1, 0, 0], &pipe).contains("a descriptor too many"));
    assert!(refusal(&[1, 2], &pipe).contains("not a channel"));
    assert!(refusal(&[1, 1, 1], &pipe).contains("not a sealed memfd"));
    assert!(refusal(&[2], &pipe).contains("not a sealed memfd"));
}

#[test]
fn a_declared_length_is_not_believed() {
    let one_huge_word = [&[1, 0, 1, 253][..], &(1u64 << 40).to_le_bytes()].concat();
    assert!(refusal(&one_huge_word, &[]).contains("too great a length"));
}

#[test]
fn every_cut_or_extension_of_a_message_is_malformed() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut frame = vec![1, 0, random.u8(0..5)];
        for _ in 0..frame[2] {
            let length = random.u8(0..20);
            frame.push(length);
            frame.extend((0..length).map(|_| random.alphabetic() as u8));
        }
        assert!(
            matches!(received(&frame, &[]), Ok(Small::Words(words)) if words.len() == frame[2].into())
        );
        assert!(matches!(
            received(&frame[..random.usize(1..frame.len())], &[]),
            Err(Error::Malformed(_))
        ));
        frame.push(random.u8(..));
        assert!(matches!(received(&frame, &[]), Err(Error::Malformed(_))));
    }
}
