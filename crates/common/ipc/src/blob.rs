//! Bulk bytes that pass through a process without being copied into it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Fd;

const MAX_INLINE: usize = 16 << 10;
const SEALS: SealFlag = SealFlag::F_SEAL_WRITE
    .union(SealFlag::F_SEAL_SHRINK)
    .union(SealFlag::F_SEAL_GROW);

/// Bytes that their sender can no longer change: inline when short, a sealed memfd otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub struct Blob(Storage);

#[derive(Debug, Serialize, Deserialize)]
enum Storage {
    Inline(#[serde(with = "serde_bytes")] Vec<u8>),
    Sealed(SealedFile),
}

impl Blob {
    /// The longest blob that is sent or accepted.
    pub const LIMIT: usize = 256 << 20;

    /// A copy of `bytes`.
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        match bytes.len() {
            ..=MAX_INLINE => Ok(Self(Storage::Inline(bytes.to_vec()))),
            _ => Self::read_from(bytes),
        }
    }

    /// Everything that `source` yields. More than [`Self::LIMIT`] is a `FileTooLarge` error.
    pub fn read_from(source: impl Read) -> io::Result<Self> {
        SealedFile::fill(source).map(Storage::Sealed).map(Self)
    }

    /// A second handle on the same bytes.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(match &self.0 {
            Storage::Inline(bytes) => Storage::Inline(bytes.clone()),
            Storage::Sealed(file) => Storage::Sealed(SealedFile {
                descriptor: Fd(file.descriptor.0.try_clone()?),
                length: file.length,
            }),
        }))
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        match &self.0 {
            Storage::Inline(bytes) => bytes.len(),
            Storage::Sealed(file) => file.length,
        }
    }

    /// All of the bytes.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        self.start(usize::MAX)
    }

    /// The first `most` bytes.
    pub fn start(&self, most: usize) -> io::Result<Vec<u8>> {
        match &self.0 {
            Storage::Inline(bytes) => Ok(bytes[..bytes.len().min(most)].to_vec()),
            Storage::Sealed(file) => file.read(most),
        }
    }
}

/// A memfd that is known to be sealed and of a bounded length.
#[derive(Debug)]
pub(crate) struct SealedFile {
    pub descriptor: Fd,
    pub length: usize,
}

impl SealedFile {
    pub fn fill(source: impl Read) -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let mut file = File::from(memfd_create(c"cofferdam", flags)?);
        let length = io::copy(&mut source.take(Blob::LIMIT as u64 + 1), &mut file)? as usize;
        if length > Blob::LIMIT {
            let message = format!("it is larger than the limit of {} MiB", Blob::LIMIT >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        fcntl(&file, FcntlArg::F_ADD_SEALS(SEALS))?;
        Ok(Self {
            descriptor: Fd(file.into()),
            length,
        })
    }

    /// Without the seals, a sender could pass a pipe that never ends, or rewrite checked bytes.
    pub fn check(descriptor: Fd) -> Result<Self, &'static str> {
        let seals = fcntl(&descriptor, FcntlArg::F_GET_SEALS).map(SealFlag::from_bits_truncate);
        if !seals.is_ok_and(|seals| seals.contains(SEALS)) {
            return Err("its body is not a sealed memfd");
        }
        match nix::sys::stat::fstat(&descriptor).map(|status| status.st_size as usize) {
            Ok(length @ ..=Blob::LIMIT) => Ok(Self { descriptor, length }),
            _ => Err("its body is too long"),
        }
    }

    pub fn read(&self, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.min(most)];
        // By offset, since the position is shared with the sender.
        File::from(self.descriptor.0.try_clone()?).read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }
}

impl Serialize for SealedFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.descriptor.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SealedFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::check(Fd::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
