//! Typed, bounded channels between processes that do not trust each other.
//!
//! A message is one `SOCK_SEQPACKET` datagram, so it arrives whole or not at all, and no peer can
//! stall its reader in mid-frame. Messages may carry descriptors ([`Fd`]), bulk bytes ([`Blob`])
//! and the ends of other channels.
//!
//! Not public API: depend on `cofferdam`.

mod blob;
mod channel;
pub mod codec;
mod descriptor;
mod frame;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use blob::Blob;
pub use channel::{AsyncChannel, Channel, ask, channel, connect};
pub use descriptor::Fd;

/// The most that one datagram holds. A longer message travels in a sealed memfd.
pub const FRAME: usize = 128 << 10;

/// The limit for messages that carry a conversation, a document's text or a whole policy.
pub const LARGE: usize = 128 << 20;

/// A type that may cross a channel.
pub trait Message: Serialize + DeserializeOwned {
    /// The most bytes that a receiver will decode, at most [`LARGE`].
    const LIMIT: usize = FRAME - 1;
}

/// The messages of a direction in which nothing may be sent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Never {}

impl Message for Never {}

impl<T: Message, E: Serialize + DeserializeOwned> Message for Result<T, E> {
    const LIMIT: usize = T::LIMIT;
}

impl Message for () {}

/// Why a message did not get across.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The other end is gone.
    #[error("the channel was closed")]
    Closed,
    /// The message is longer than its type allows.
    #[error("an oversized message (the limit is {limit} bytes)")]
    Oversized {
        /// What the type allows.
        limit: usize,
    },
    /// The bytes are no message of the expected type.
    #[error("a malformed message ({0})")]
    Malformed(String),
    /// The system refused.
    #[error(transparent)]
    Io(std::io::Error),
}

impl Error {
    /// Whether a message was lost because there was no room for its descriptors.
    pub fn is_out_of_descriptors(&self) -> bool {
        matches!(self, Self::Io(error) if cofferdam_sys::descriptor::is_exhaustion(error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
        if matches!(error.kind(), BrokenPipe | ConnectionReset) {
            Self::Closed
        } else {
            Self::Io(error)
        }
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            other => Self::other(other),
        }
    }
}
