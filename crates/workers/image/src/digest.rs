//! Digests, as OCI writes them.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

use crate::refusal;

/// The digest of all that has passed through it.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        let digits = self
            .0
            .finalize()
            .into_iter()
            .map(|byte| format!("{byte:02x}"));
        format!("sha256:{}", String::from_iter(digits))
    }

    pub fn check(self, expected: &str) -> io::Result<()> {
        match self.finish() {
            found if found == expected => Ok(()),
            found => Err(refusal(format!(
                "its digest is {found}, and not {expected}"
            ))),
        }
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::new_with_prefix(bytes))
    }
}

/// Hashes what is read or written.
pub struct Hashing<R>(pub R, pub Hasher);

impl<R: Read> Hashing<R> {
    /// Reads the rest, and checks the whole.
    pub fn check(mut self, expected: Option<&str>) -> io::Result<()> {
        io::copy(&mut self, &mut io::sink())?;
        expected.map_or(Ok(()), |expected| self.1.check(expected))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.add(&buffer[..length]);
        Ok(length)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.0.write(bytes)?;
        self.1.add(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
