//! Descriptors as fields of a message.
//!
//! serde has no side channel, so descriptors wait in a thread-local queue while a message is
//! encoded or decoded. They take no bytes: the order of the fields is the order in the queue.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

thread_local! {
    static OUTGOING: RefCell<Vec<RawFd>> = const { RefCell::new(Vec::new()) };
    static INCOMING: RefCell<VecDeque<OwnedFd>> = const { RefCell::new(VecDeque::new()) };
}

/// A descriptor that travels with a message. The receiver must not assume what it refers to.
#[derive(Debug)]
pub struct Fd(pub OwnedFd);

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        OUTGOING.with_borrow_mut(|queue| queue.push(self.0.as_raw_fd()));
        serializer.serialize_unit()
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <()>::deserialize(deserializer)?;
        let next = INCOMING.with_borrow_mut(VecDeque::pop_front);
        next.map(Fd)
            .ok_or_else(|| de::Error::custom("a descriptor is missing"))
    }
}

/// Runs `encode`, and returns the descriptors that it met.
pub fn collecting<T>(encode: impl FnOnce() -> T) -> (T, Vec<RawFd>) {
    OUTGOING.with_borrow_mut(Vec::clear);
    (encode(), OUTGOING.take())
}

/// Runs `decode` with `descriptors` at hand, and closes and counts those that it left.
pub fn supplying<T>(descriptors: Vec<OwnedFd>, decode: impl FnOnce() -> T) -> (T, usize) {
    INCOMING.set(descriptors.into());
    (decode(), INCOMING.take().len())
}
