//! How far an image may grow as it is unpacked.

use std::cell::Cell;
use std::io::{self, Read};

use cofferdam_policy::units::show_size;
use cofferdam_protocol::image::{MAX_BYTES, MAX_ENTRIES};

use crate::refusal;

/// Real layers unpack to three or four times their size, and runs of zeroes to a thousand.
const MAX_RATIO: u64 = 100;
/// A small image may well hold one empty database or log.
const ALLOWANCE: u64 = 256 << 20;
/// What even an empty file takes.
const BYTES_PER_ENTRY: u64 = 4096;

/// Counts what has come in, and what that has turned into.
pub struct Budget {
    allowance: u64,
    arrived: Cell<u64>,
    decompressed: Cell<u64>,
    written: Cell<u64>,
    entries: Cell<u64>,
}

impl Default for Budget {
    fn default() -> Self {
        Self::with_allowance(ALLOWANCE)
    }
}

impl Budget {
    /// One that takes anything of up to `allowance` bytes.
    pub fn with_allowance(allowance: u64) -> Self {
        Self {
            allowance,
            arrived: Cell::new(0),
            decompressed: Cell::new(0),
            written: Cell::new(0),
            entries: Cell::new(0),
        }
    }

    /// Counts bytes as they were downloaded or stored.
    pub(crate) fn earn(&self, bytes: u64) {
        self.arrived.set(self.arrived.get().saturating_add(bytes));
    }

    fn spend(&self, counter: &Cell<u64>, bytes: u64) -> io::Result<()> {
        counter.set(counter.get().saturating_add(bytes));
        let by_ratio = self.arrived.get().saturating_mul(MAX_RATIO);
        if counter.get() > MAX_BYTES {
            let limit = show_size(MAX_BYTES);
            Err(refusal(format!(
                "it unpacks to more than the limit of {limit}"
            )))
        } else if counter.get() > by_ratio.saturating_add(self.allowance) {
            Err(refusal(format!(
                "it unpacks to more than the limit of {MAX_RATIO} times its size, as a decompression bomb does"
            )))
        } else {
            Ok(())
        }
    }

    /// Counts one entry, before its `bytes` are written.
    pub(crate) fn spend_on_entry(&self, bytes: u64) -> io::Result<()> {
        if self.entries.replace(self.entries.get() + 1) >= MAX_ENTRIES {
            return Err(refusal(format!(
                "it has more than the limit of {MAX_ENTRIES} files"
            )));
        }
        self.spend(&self.written, bytes.max(BYTES_PER_ENTRY))
    }

    /// Counts what comes out of a decompressor, since a header can be as large as a file.
    pub(crate) fn spending(&self, source: impl Read) -> impl Read {
        Counted(source, |bytes| self.spend(&self.decompressed, bytes))
    }

    pub(crate) fn earning(&self, source: impl Read) -> impl Read {
        Counted(source, |bytes| {
            self.earn(bytes);
            Ok(())
        })
    }

    /// Starts again, for the layers that were in an archive. Returns how much had been written.
    pub(crate) fn restart(&self) -> u64 {
        self.decompressed.take();
        self.entries.take();
        self.written.take()
    }
}

struct Counted<R, F>(R, F);

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1(length as u64).map(|()| length)
    }
}
