//! An origin's body, or its WebSocket's frames, around a secret. The input is the size of a piece, and
//! then the bytes, in which 0xff stands for the secret.

use cofferdam_courier::frames::FrameMasker;
use cofferdam_courier::masking::{Masker, Scrubber, Spellings};
use cofferdam_policy::Injection;
use cofferdam_protocol::secret::SecretValue;

/// They are of one length, and differ in every byte.
const SECRET: &str = "made-up-key";
const OTHER: &str = "QWERTYUIOPZ";

fn masker(secret: &str) -> Masker {
    let spellings = Spellings::default();
    spellings.add(0, &Injection::bearer(), &SecretValue::from(secret));
    Masker::new(&spellings)
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes
        .windows(text.len())
        .any(|each| each == text.as_bytes())
}

fn scrubbed(secret: &str, body: &[u8], size: usize) -> Vec<Vec<u8>> {
    let mut scrubber = Scrubber::new(masker(secret), &mut http::HeaderMap::new(), true).unwrap();
    let mut pieces = Vec::new();
    for piece in body.chunks(size) {
        pieces.extend(scrubber.scrub(piece.into()).map(Result::unwrap));
    }
    pieces.push(scrubber.finish().unwrap());
    pieces
}

/// The payloads of the data frames in `frames`, joined.
fn payloads(mut frames: &[u8]) -> Vec<u8> {
    let mut joined = Vec::new();
    while let [first, second, rest @ ..] = frames {
        let (digits, rest) = rest.split_at([0, 2, 8][usize::from(second.saturating_sub(125))]);
        let long = digits
            .iter()
            .map(|digit| usize::from(*digit))
            .reduce(|sum, digit| sum << 8 | digit);
        let (payload, rest) = rest.split_at(long.unwrap_or(usize::from(*second)));
        joined.extend(payload.iter().filter(|_| first & 0x08 == 0));
        frames = rest;
    }
    joined
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Some((size, rest)) = bytes.split_first() else {
        return;
    };
    let parts = Vec::from_iter(rest.split(|byte| *byte == 0xff));
    let (size, sent) = (usize::from(*size) + 1, parts.join(SECRET.as_bytes()));

    let pieces = scrubbed(SECRET, &sent, size);
    let passed = pieces.concat();
    assert!(!has(&passed, SECRET) && passed.len() == sent.len());
    assert!(
        passed
            .iter()
            .zip(&sent)
            .all(|(now, was)| now == was || *now == b'*')
    );
    if !has(&sent, SECRET) && !has(&sent, OTHER) {
        assert_eq!(
            pieces,
            scrubbed(OTHER, &sent, size),
            "the cuts tell of the secret"
        );
    }

    let mut frames = FrameMasker::new(masker(SECRET));
    let passed = sent
        .chunks(size)
        .map_while(|piece| frames.feed(piece.into()).ok());
    assert!(!has(
        &payloads(&passed.collect::<Vec<_>>().concat()),
        SECRET
    ));
}

/// A body, one with only guesses, a message, and one in two frames with a ping between.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 4] = [
        b"\x04{\"key\": \"\xff\"}\n",
        b"\x09no page /made-up- made-",
        b"\x02\x81\x0b\xff",
        b"\x00\x01\x05made-\x89\x00\x80\x06up-key",
    ];
    seeds.map(Vec::from).into()
}
