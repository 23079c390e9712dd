//! What the three processes between a worker and the network share. None of them has two of these:
//! a worker's bytes, a secret, the host's network.
//!
//! - The gateway speaks DNS, TLS and HTTP with one worker, and turns them into typed requests.
//! - A courier rebuilds allowed requests for one origin, and adds its secret.
//! - The dialer looks names up, checks their addresses, and connects.
//!
//! Not public API: depend on `cofferdam`.

pub mod load;
pub mod pieces;

use std::io;

use tokio::task::{LocalSet, spawn_local};

/// The most that a request's or a response's headers may add up to.
pub const MAX_HEADER_BYTES: usize = 64 << 10;

/// The most headers that an HTTP/1.1 request or response may have.
pub const MAX_HEADERS: usize = 4096;

/// These processes may not start threads.
#[derive(Clone, Copy)]
pub struct SameThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for SameThread {
    fn execute(&self, task: F) {
        spawn_local(task);
    }
}

/// The algorithms for TLS.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in seconds and needs no files"
)]
pub fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Runs `work` on this thread.
pub fn block_on(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    cofferdam_sys::process::keep_freed_memory(4 << 20);
    LocalSet::new().block_on(
        &tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?,
        work,
    )
}

/// A connection that arrived in a message.
pub fn tcp_stream(socket: cofferdam_ipc::Fd) -> io::Result<tokio::net::TcpStream> {
    let socket = std::net::TcpStream::from(socket.0);
    socket.set_nonblocking(true)?;
    // One from a virtual machine is a Unix socket.
    _ = socket.set_nodelay(true);
    tokio::net::TcpStream::from_std(socket)
}

/// An error with its causes, which is where hyper and rustls keep what is worth knowing.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let mut causes: Vec<String> = causes
        .map(|cause| cause.to_string().split(" (os error").take(1).collect())
        .collect();
    causes.dedup();
    causes.join(": ")
}
