//! Masking what a WebSocket's server sends (RFC 6455), wherever reads and frames divide a secret.

use std::io;

use crate::masking::Masker;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const IS_MASKED: u8 = 0x80;

/// A frame is passed on whole up to this size. A longer one becomes several.
const MAX_FRAME_BYTES: u64 = 256 << 10;

pub struct FrameMasker {
    masker: Masker,
    unread: Vec<u8>,
    /// The first byte of the frame in hand, and how much of its payload is to come.
    current: Option<(u8, u64)>,
}

impl FrameMasker {
    pub fn new(masker: Masker) -> Self {
        Self {
            masker,
            unread: Vec::new(),
            current: None,
        }
    }

    /// The frames that `bytes` completes. Nothing of a whole message is held back, since the server
    /// may be waiting for an answer to it.
    pub fn feed(&mut self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let all = [std::mem::take(&mut self.unread), bytes].concat();
        let (mut rest, mut out) = (&all[..], Vec::new());
        loop {
            if self.current.is_none() {
                self.current = read_header(&mut rest)?;
            }
            let Some((first, left)) = self.current else {
                break;
            };
            let Some(payload) = rest.split_off(..left.min(MAX_FRAME_BYTES) as usize) else {
                break;
            };
            let left = left - payload.len() as u64;
            // What follows continues this frame, so it has no opcode.
            self.current = (left > 0).then_some((first & !OPCODE, left));
            let first = if left > 0 { first & !FINAL } else { first };
            write_frame(first, &self.mask(first, payload.into()), &mut out);
        }
        self.unread = rest.into();
        Ok(out)
    }

    fn mask(&mut self, first: u8, payload: Vec<u8>) -> Vec<u8> {
        if first & CONTROL != 0 {
            return self.masker.whole(payload);
        }
        let mut masked = self.masker.piece(payload);
        if first & FINAL != 0 {
            masked.extend(self.masker.release());
        }
        masked
    }
}

/// Takes a frame's header from the start of `bytes`, if all of it is there.
fn read_header(bytes: &mut &[u8]) -> io::Result<Option<(u8, u64)>> {
    let [first, second, rest @ ..] = *bytes else {
        return Ok(None);
    };
    if first & RESERVED != 0 || second & IS_MASKED != 0 {
        return Err(io::Error::other(
            "its WebSocket frames are encoded, so they cannot be searched for the secret",
        ));
    }
    let width = match second {
        126 => 2,
        127 => 8,
        _ => 0,
    };
    let Some((digits, rest)) = rest.split_at_checked(width) else {
        return Ok(None);
    };
    let long = digits
        .iter()
        .fold(0, |length, digit| length << 8 | u64::from(*digit));
    *bytes = rest;
    Ok(Some((
        *first,
        if width == 0 { u64::from(*second) } else { long },
    )))
}

fn write_frame(first: u8, payload: &[u8], out: &mut Vec<u8>) {
    out.push(first);
    match payload.len() {
        length @ ..126 => out.push(length as u8),
        length @ 126..=0xffff => out.extend([126].into_iter().chain((length as u16).to_be_bytes())),
        length => out.extend([127].into_iter().chain((length as u64).to_be_bytes())),
    }
    out.extend(payload);
}

#[cfg(test)]
mod tests {
    use cofferdam_policy::Injection;
    use cofferdam_protocol::secret::SecretValue;

    use super::super::masking::Spellings;
    use super::*;

    const SECRET: &str = "made-made-up-key";

    fn masker() -> FrameMasker {
        let spellings = Spellings::default();
        spellings.add(0, &Injection::bearer(), &SecretValue::from(SECRET));
        FrameMasker::new(Masker::new(&spellings))
    }

    #[test]
    fn a_message_arrives_whole_and_masked_however_frames_and_reads_divide_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..300 {
            let padding = "x".repeat([0, 200, MAX_FRAME_BYTES as usize - 5][round % 3]);
            let words = (0..12).map(|_| random.choice([SECRET, "made-", "m", " "]).unwrap());
            let text = padding + &words.collect::<String>();
            let cut = text.len() - random.usize(..12);
            let mut sent = Vec::new();
            write_frame(1, &text.as_bytes()[..cut], &mut sent);
            write_frame(FINAL | 9, b"ping", &mut sent);
            write_frame(FINAL, &text.as_bytes()[cut..], &mut sent);

            let (mut masker, size) = (masker(), random.usize(1..20) + sent.len() / 40);
            let passed: Vec<u8> = sent
                .chunks(size)
                .flat_map(|piece| masker.feed(piece.into()).unwrap())
                .collect();
            let (mut rest, mut message, mut firsts) = (&passed[..], Vec::<u8>::new(), Vec::new());
            while let Some((first, length)) = read_header(&mut rest).unwrap() {
                let payload = rest.split_off(..length as usize).unwrap();
                message.extend(payload.iter().filter(|_| first & CONTROL == 0));
                firsts.extend((first != 0).then_some(first));
            }
            assert_eq!(firsts, [1, FINAL | 9, FINAL]);
            assert!(
                message == text.replace(SECRET, &"*".repeat(SECRET.len())).as_bytes(),
                "round {round}"
            );
        }
    }

    #[test]
    fn a_secret_that_spans_two_messages_loses_its_second_part() {
        let mut masker = masker();
        assert_eq!(
            masker.feed(b"\x81\x05made-".into()).unwrap(),
            b"\x81\x05made-"
        );
        assert_eq!(
            masker.feed(b"\x81\x0cmade-up-key!".into()).unwrap(),
            b"\x81\x0c***********!"
        );
    }
}
