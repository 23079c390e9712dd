//! What crosses a channel, and what a hostile peer cannot make the other end do.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd};

use cofferdam_ipc::{Blob, Channel, Error, FRAME, Fd, LARGE, Message, Never, channel};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
enum Small {
    Words(Vec<String>),
    Body(Blob),
    Line(Channel<Never, Never>),
    Descriptor(Fd),
}

impl Message for Small {}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Large(String);

impl Message for Large {
    const LIMIT: usize = LARGE;
}

/// Sends `message`, and lets `change` alter its bytes on the way. Its descriptors become `stand_ins`.
fn tampered(message: &Small, stand_ins: &[i32], change: impl FnOnce(&mut Vec<u8>)) -> Result<Small, Error> {
    let (near, far) = channel::<Small, Never>().unwrap();
    near.send(message).unwrap();
    let mut bytes = vec![0; FRAME];
    let length = nix::unistd::read(&far, &mut bytes).unwrap();
    bytes.truncate(length);
    change(&mut bytes);
    let rights = [ControlMessage::ScmRights(stand_ins)];
    sendmsg::<()>(near.as_fd().as_raw_fd(), &[IoSlice::new(&bytes)], &rights, MsgFlags::empty(), None).unwrap();
    far.receive()
}

#[test]
fn messages_and_bodies_of_any_size_arrive_whole() {
    let ((near, far), (large_near, large_far)) = (channel::<Small, Never>().unwrap(), channel::<Large, Never>().unwrap());
    for length in (FRAME - 20..FRAME + 20).chain([0, 1, 3_000_000]) {
        let text = "x".repeat(length);
        large_near.send(&Large(text.clone())).unwrap();
        assert_eq!(large_far.receive().unwrap().0, text);
        near.send(&Small::Body(Blob::new(text.as_bytes()).unwrap())).unwrap();
        assert!(matches!(far.receive().unwrap(), Small::Body(body) if body.to_vec().unwrap() == text.as_bytes()));
    }
}

#[test]
fn a_message_over_its_types_limit_is_refused_at_both_ends() {
    let (near, far) = channel::<Small, Never>().unwrap();
    assert!(matches!(near.send(&Small::Words(vec!["x".repeat(FRAME)])), Err(Error::Oversized { .. })));
    Channel::<Large, Never>::from(std::os::fd::OwnedFd::from(near)).send(&Large("x".repeat(FRAME))).unwrap();
    assert!(matches!(far.receive(), Err(Error::Oversized { .. })));
}

#[test]
fn a_descriptor_must_be_what_its_field_says_and_none_may_be_left_over() {
    let file = std::fs::File::open("/dev/null").unwrap();
    let (body, line) = (Small::Body(Blob::new(&[0; FRAME]).unwrap()), Small::Line(channel().unwrap().0));
    for message in [body, line, Small::Words(Vec::new())] {
        assert!(matches!(tampered(&message, &[file.as_raw_fd()], |_| {}), Err(Error::Malformed(_))), "{message:?}");
    }
    let plain = Small::Descriptor(Fd(file.try_clone().unwrap().into()));
    assert!(tampered(&plain, &[file.as_raw_fd()], |_| {}).is_ok() && tampered(&plain, &[], |_| {}).is_err());
}

#[test]
fn a_damaged_frame_is_an_error_or_a_message_no_longer_than_itself() {
    let (mut random, message) = (fastrand::Rng::with_seed(1), Small::Words(vec!["one".into(), "two".into()]));
    let mut refused = 0;
    for _ in 0..3000 {
        let damage = |bytes: &mut Vec<u8>| {
            let at = random.usize(..bytes.len());
            bytes.splice(at..=at, std::iter::repeat_with(|| random.choice([0, 1, 0xfc, 0xfd, 0xff]).unwrap()).take(9).collect::<Vec<u8>>());
        };
        match tampered(&message, &[], damage) {
            Ok(Small::Words(words)) => assert!(words.len() + words.concat().len() < 20),
            Ok(other) => assert!(matches!(other, Small::Body(_)), "{other:?}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 2000);
}
