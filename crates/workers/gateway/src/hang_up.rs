//! Telling a client that has gone from one that has only finished sending.
//!
//! Both send a FIN, but only a socket that is closed answers further data with a reset. So this
//! sends one byte of urgent data, which is no part of the stream that a live client reads.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use cofferdam_sys::descriptor::watch;
use nix::sys::socket::{MsgFlags, send};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;

pub struct HangUp(AsyncFd<OwnedFd>);

impl HangUp {
    pub fn of(client: &TcpStream) -> io::Result<Self> {
        let socket = client.as_fd().try_clone_to_owned()?;
        watch(socket, Interest::READABLE | Interest::ERROR).map(Self)
    }

    /// Returns once nobody is left to read an answer.
    pub async fn wait(&self) -> io::Result<()> {
        loop {
            let mut readiness = self.0.readable().await?;
            if readiness.ready().is_read_closed() {
                break;
            }
            readiness.clear_ready();
        }
        let flags = MsgFlags::MSG_OOB | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        match send(self.0.as_raw_fd(), &[0], flags) {
            // A full buffer has data of its own with which to find out.
            Ok(_) | Err(nix::Error::EAGAIN) => self.0.ready(Interest::ERROR).await.map(drop),
            Err(_) => Ok(()),
        }
    }
}
