//! The Connect protocol's framing of a stream: one byte of flags, a 32-bit length, and a message.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{Problem, too_long};

/// The longest message, or body of a call. Input for a program comes in Base64.
pub const MAX_BYTES: usize = 16 << 20;
/// What a stream's `Content-Type` is.
pub const MEDIA_TYPE: &str = "application/connect+json";
/// The flag on a stream's last message.
pub const END: u8 = 2;
const HEAD_BYTES: usize = 5;

/// One message, framed.
pub fn wrap(flags: u8, message: &[u8]) -> Bytes {
    let mut bytes = BytesMut::with_capacity(HEAD_BYTES + message.len());
    bytes.put_u8(flags);
    bytes.put_u32(message.len() as u32);
    bytes.put_slice(message);
    bytes.freeze()
}

/// Takes a client's stream apart, however it is cut into pieces.
#[derive(Default)]
pub struct Unwrapper(BytesMut);

impl Unwrapper {
    /// Adds the next piece.
    pub fn add(&mut self, piece: &[u8]) {
        self.0.extend_from_slice(piece);
    }

    /// The next message, if it is whole.
    pub fn take(&mut self) -> Result<Option<Bytes>, Problem> {
        let Some([flags, length @ ..]) = self.0.first_chunk::<HEAD_BYTES>().copied() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if flags != 0 {
            return Err(Problem::unsupported("compressed messages"));
        } else if length > MAX_BYTES {
            return Err(too_long(MAX_BYTES));
        } else if self.0.len() < HEAD_BYTES + length {
            return Ok(None);
        }
        self.0.advance(HEAD_BYTES);
        Ok(Some(self.0.split_to(length).freeze()))
    }

    /// Whether a message has begun, and is not whole.
    pub fn is_cut(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Follows a stream that is passed on, and keeps none of its messages.
#[derive(Default)]
pub struct Position {
    head: Vec<u8>,
    left_of_message: usize,
}

impl Position {
    /// Moves past the next piece.
    pub fn pass(&mut self, mut piece: &[u8]) {
        loop {
            let skipped = self.left_of_message.min(piece.len());
            self.left_of_message -= skipped;
            let Some((byte, rest)) = piece[skipped..].split_first() else {
                return;
            };
            piece = rest;
            self.head.push(*byte);
            if let Some([_, length @ ..]) = self.head.first_chunk::<HEAD_BYTES>() {
                self.left_of_message = u32::from_be_bytes(*length) as usize;
                self.head.clear();
            }
        }
    }

    /// Whether another message could be put in here.
    pub fn is_between_messages(&self) -> bool {
        self.head.is_empty() && self.left_of_message == 0
    }
}
