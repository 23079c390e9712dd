//! The Connect protocol's framing of a stream: one byte of flags, a 32-bit length, and a message.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use cofferdam_web::{Problem, too_long};

/// The longest message, or body of a call. Input for a program comes in Base64.
pub const MAX_BYTES: usize = 16 << 20;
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
