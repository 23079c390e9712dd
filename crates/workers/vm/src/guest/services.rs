//! Carrying what the worker opened for others to serve out to the same things in its monitor.

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::thread;

use cofferdam_ipc::Blob;
use cofferdam_protocol::confinement::{Sockets, WorkerEndpoints};
use cofferdam_protocol::vm::{GuestCommand, GuestReport, Modes};

use super::Monitor;
use crate::link::{Link, Purpose};
use crate::terminal;

pub fn start(
    link: &Link,
    monitor: &Monitor,
    endpoints: WorkerEndpoints,
    trust: [Option<Blob>; 2],
    modes: Option<Modes>,
) -> io::Result<()> {
    let master = endpoints.terminal.map(|master| master.0);
    if let Some((master, modes)) = master.as_ref().zip(modes) {
        terminal::take_over(master, modes)?;
        link.open(Purpose::Terminal, master.try_clone()?)?;
    }
    if let Some(calls) = endpoints.calls {
        let calls = UnixListener::from(calls.0);
        calls.set_nonblocking(false)?;
        accept(link, move || Ok((Purpose::Call, calls.accept()?.0.into())))?;
    }
    let resolver = endpoints
        .network
        .map(|sockets| network(link, monitor, sockets, trust))
        .transpose()?;
    let monitor = monitor.try_clone()?;
    spawn(move || match (monitor.receive()?, &master, &resolver) {
        (GuestCommand::Resize(size), Some(master), _) => {
            cofferdam_sys::terminal::resize(master, size)
        }
        (GuestCommand::Answer { asker, packet }, _, Some(resolver)) => {
            resolver.send_to(&packet, asker).map(drop).or(Ok(()))
        }
        _ => Ok(()),
    })
}

fn network(
    link: &Link,
    monitor: &Monitor,
    sockets: Sockets,
    trust: [Option<Blob>; 2],
) -> io::Result<UdpSocket> {
    let files = sockets
        .trust
        .into_iter()
        .flat_map(|files| [files.pem, files.java]);
    for (file, content) in files.zip(trust) {
        File::from(file.0).write_all(&content.ok_or(io::ErrorKind::NotFound)?.to_vec()?)?;
    }
    for listener in sockets.listeners {
        let listener = TcpListener::from(listener.0);
        listener.set_nonblocking(false)?;
        accept(link, move || {
            let (client, _) = listener.accept()?;
            client.set_nodelay(true)?;
            let wanted = client.local_addr()?;
            Ok((
                Purpose::Connection(SocketAddr::new(wanted.ip().to_canonical(), wanted.port())),
                client.into(),
            ))
        })?;
    }
    let (resolver, monitor) = (UdpSocket::from(sockets.resolver.0), monitor.try_clone()?);
    let (queries, mut packet) = (resolver.try_clone()?, [0; 1500]);
    spawn(move || {
        let (length, asker) = queries.recv_from(&mut packet)?;
        Ok(monitor.send(&GuestReport::Query {
            asker,
            packet: packet[..length].to_vec().into(),
        })?)
    })?;
    Ok(resolver)
}

fn accept(
    link: &Link,
    next: impl Fn() -> io::Result<(Purpose, OwnedFd)> + Send + 'static,
) -> io::Result<()> {
    let link = link.clone();
    spawn(move || {
        link.wait_for_room();
        // A client may have gone again already.
        next()
            .and_then(|(purpose, client)| link.open(purpose, client))
            .or(Ok(()))
    })
}

/// Repeats `step` until it fails.
fn spawn(mut step: impl FnMut() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    thread::Builder::new()
        .spawn(move || while step().is_ok() {})
        .map(drop)
}
