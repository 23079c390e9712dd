//! The framing of a client's stream. The input is the size of a piece, and then the stream.

use cofferdam_web::envelope::{Position, Unwrapper, wrap};

/// The messages in `pieces`, and whether the stream was whole.
fn unwrapped<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> (Vec<Vec<u8>>, bool) {
    let (mut unwrapper, mut messages) = (Unwrapper::default(), Vec::new());
    for piece in pieces {
        unwrapper.add(piece);
        loop {
            match unwrapper.take() {
                Ok(Some(message)) => messages.push(message.to_vec()),
                Ok(None) => break,
                Err(_) => return (messages, false),
            }
        }
    }
    (messages, !unwrapper.is_cut())
}

fn wrapped(messages: &[Vec<u8>]) -> Vec<u8> {
    messages.iter().flat_map(|each| wrap(0, each)).collect()
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Some((size, stream)) = bytes.split_first() else {
        return;
    };
    let at_once = unwrapped([stream].into_iter());
    assert_eq!(
        unwrapped(stream.chunks(usize::from(*size) + 1)),
        at_once,
        "it matters how the stream is cut"
    );
    let (again, is_whole) = (wrapped(&at_once.0), at_once.1);
    assert!(stream.starts_with(&again), "a message was changed");
    assert_eq!(is_whole, again == stream, "bytes were lost in silence");

    let mut position = Position::default();
    again
        .chunks(usize::from(*size) + 1)
        .for_each(|piece| position.pass(piece));
    assert!(position.is_between_messages());
    for byte in &wrap(0, stream)[..stream.len() + 4] {
        position.pass(&[*byte]);
        assert!(!position.is_between_messages());
    }
}

/// Streams of none, one and several messages.
pub fn seeds() -> Vec<Vec<u8>> {
    let messages = [b"{}".to_vec(), Vec::new(), vec![b'a'; 300]];
    let seed = |count: usize| [vec![count as u8], wrapped(&messages[..count])].concat();
    (0..=messages.len()).map(seed).collect()
}
