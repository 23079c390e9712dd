//! A connection that is relayed unread, apart from the name in a TLS hello.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use cofferdam_policy::net::Host;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::sys::socket::{Shutdown, shutdown};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::hello::{Hello, Opening};
use crate::{CLIENT_TIMEOUT, Destination, Gateway};

const PIPE_BYTES: usize = 1 << 20;

/// A stream that has carried this much is given a pipe, and no longer copied.
const BULK_BYTES: usize = 256 << 10;

/// Pipes count against a limit of the user's, beyond which all of their new ones are tiny, on the
/// host too. So few streams have one, and only while they are busy.
static PIPES: Semaphore = Semaphore::const_new(4);
const PIPE_IDLE_TIMEOUT: Duration = Duration::from_millis(200);

impl Gateway {
    pub(super) async fn tunnel(
        &self,
        to: &Destination,
        client: TcpStream,
        server: TcpStream,
    ) -> io::Result<()> {
        // One address often serves many sites, and the hello chooses among them.
        let check = async {
            if let Host::Name(_) = to.host {
                let (opening, named) = read_hello(&client).await?;
                if let Some(named) = named {
                    self.agree(to, &named, None).await?;
                }
                write_all(&server, &opening).await?;
            }
            Ok(())
        };
        join(&client, &server, check).await
    }
}

/// Relays both ways. The client's bytes wait for `check`; the server may be the first to speak.
pub async fn join(
    client: &TcpStream,
    server: &TcpStream,
    check: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let outward = async {
        check.await?;
        // A server may answer and hang up before it has read everything, and its answer still counts.
        match relay(client, server).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            relayed => relayed,
        }
    };
    let relayed = tokio::try_join!(outward, relay(server, client));
    // Passing a cut on as a clean end would make a truncated download look whole.
    relayed
        .map(drop)
        .or_else(|_| client.set_zero_linger().and(server.set_zero_linger()))
}

/// What the client opens with, and the name in it if that is a TLS hello.
async fn read_hello(client: &TcpStream) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut opening, mut hello) = (Vec::new(), Hello::default());
    let mut has_ended = read_more(client, &mut opening).await? == 0;
    let rest = async {
        loop {
            match hello.read(&opening, has_ended)? {
                Opening::Unfinished => has_ended = read_more(client, &mut opening).await? == 0,
                Opening::Nameless => return io::Result::Ok(None),
                Opening::Names(name) => return Ok(Some(name)),
            }
        }
    };
    let named = timeout(CLIENT_TIMEOUT, rest).await??;
    Ok((opening, named))
}

/// Allocates only once there is something to read, so that an idle connection costs little.
async fn read_more(from: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        from.readable().await?;
        bytes.reserve(32 << 10);
        match from.try_read_buf(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => bytes.shrink_to_fit(),
            read => return read,
        }
    }
}

async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to
            .async_io(Interest::WRITABLE, || Ok(nix::unistd::write(to, bytes)?))
            .await?..];
    }
    Ok(())
}

async fn relay(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let mut copied = 0;
    loop {
        let mut bytes = Vec::new();
        if read_more(from, &mut bytes).await? == 0 {
            return finish(to);
        }
        write_all(to, &bytes).await?;
        copied += std::mem::take(&mut bytes).len();
        if copied >= BULK_BYTES
            && let Ok(_place) = PIPES.try_acquire()
            && let Ok(pipe) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
        {
            splice_while_busy(from, to, pipe).await?;
            copied = 0;
        }
    }
}

/// Returns with the pipe empty, when `from` pauses or ends.
async fn splice_while_busy(
    from: &TcpStream,
    to: &TcpStream,
    (reader, writer): (OwnedFd, OwnedFd),
) -> io::Result<()> {
    // A small pipe is only slower.
    _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    let flags = SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE;
    loop {
        let filled = from.async_io(Interest::READABLE, || {
            Ok(splice(from, None, &writer, None, PIPE_BYTES, flags)?)
        });
        let mut held = timeout(PIPE_IDLE_TIMEOUT, filled).await.unwrap_or(Ok(0))?;
        if held == 0 {
            return Ok(());
        }
        while held > 0 {
            held -= to
                .async_io(Interest::WRITABLE, || {
                    Ok(splice(&reader, None, to, None, held, flags)?)
                })
                .await?;
        }
    }
}

fn finish(to: &TcpStream) -> io::Result<()> {
    // It fails only if the peer has already gone.
    _ = shutdown(to.as_raw_fd(), Shutdown::Write);
    Ok(())
}
