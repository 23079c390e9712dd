//! Buffers that shrink as a process gets busy. Large ones make a few transfers fast, but a peer
//! that stalls leaves each of its own full.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With more requests than this in progress, buffers are small.
const MAX_ROOMY: usize = 16;

/// How much is read, or gathered into one piece, while buffers are small.
pub const SMALL_BYTES: usize = 8 << 10;

static IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// A request of this process's, which counts until this is dropped.
pub struct InProgress(());

impl InProgress {
    /// Counts one more.
    pub fn begin() -> Self {
        IN_PROGRESS.fetch_add(1, Relaxed);
        Self(())
    }

    /// How many there are.
    pub fn count() -> usize {
        IN_PROGRESS.load(Relaxed)
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        IN_PROGRESS.fetch_sub(1, Relaxed);
    }
}

/// Whether buffers should be small.
pub fn is_heavy() -> bool {
    InProgress::count() > MAX_ROOMY
}

/// A stream that gives only short reads under heavy load. hyper sizes its buffer by them.
pub struct ShortReads<T>(pub T);

impl<T: AsyncRead + Unpin> AsyncRead for ShortReads<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let stream = Pin::new(&mut self.0);
        if !is_heavy() {
            return stream.poll_read(context, buffer);
        }
        // One less, since hyper doubles a buffer that a read fills.
        let length = buffer.remaining().min(SMALL_BYTES - 1);
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(length));
        ready!(stream.poll_read(context, &mut part))?;
        let length = part.filled().len();
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ShortReads<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
