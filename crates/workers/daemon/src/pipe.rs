//! This process's end of a program's stream, or of its terminal.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cofferdam_sys::descriptor::watch;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const READ_BYTES: usize = 64 << 10;

pub struct Pipe(AsyncFd<OwnedFd>);

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Pipe {
    pub fn new(end: impl Into<OwnedFd>) -> io::Result<Self> {
        let end = end.into();
        rustix::io::ioctl_fionbio(&end, true)?;
        watch(end, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    /// One to read, and the end that a program writes to.
    pub fn from_program() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self::new(reader)?, writer.into()))
    }

    /// One to write to, and the end that a program reads.
    pub fn to_program() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self::new(writer)?, reader.into()))
    }

    /// The next bytes, or none at the end.
    pub async fn read(&self) -> Vec<u8> {
        self.0
            .async_io(Interest::READABLE, read)
            .await
            .unwrap_or_default()
    }

    /// What has been written already, and no more than a pipe can hold.
    pub fn read_waiting(&self) -> Vec<u8> {
        let pieces = std::iter::repeat_with(|| read(self.0.get_ref()).unwrap_or_default());
        pieces
            .take_while(|piece| !piece.is_empty())
            .take(16)
            .flatten()
            .collect()
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = |end: &OwnedFd| Ok(rustix::io::write(end, bytes)?);
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }
}

fn read(end: &OwnedFd) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES);
    match rustix::io::read(end, rustix::buffer::spare_capacity(&mut bytes)) {
        // The second is how a terminal says that its programs have gone.
        Ok(_) | Err(Errno::IO) => Ok(bytes),
        Err(error) => Err(error.into()),
    }
}

/// The next bytes from any of `pipes`, with its name. One that has ended is removed, and with none left, this never returns.
pub async fn read_any<T: Copy>(pipes: &mut Vec<(T, Pipe)>) -> (T, Vec<u8>) {
    if pipes.is_empty() {
        return std::future::pending().await;
    }
    let reads = pipes.iter().map(|(_, pipe)| Box::pin(pipe.read()));
    let (bytes, index, others) = futures_util::future::select_all(reads).await;
    drop(others);
    // To the back, so that one which never pauses does not starve the others.
    let (name, pipe) = pipes.remove(index);
    pipes.extend((!bytes.is_empty()).then_some((name, pipe)));
    (name, bytes)
}
