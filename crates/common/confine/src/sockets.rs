//! The sockets that a worker opens in its own network namespace for others to serve.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use cofferdam_ipc::Fd;
use cofferdam_protocol::confinement::{
    Listening, NAME_BLOCK, NAME_BLOCK_PREFIX, Sockets, TrustFiles,
};
use cofferdam_protocol::inside::{CALL_SOCKET, TRUST_JAVA, TRUST_PEM};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_sys::loopback::Loopback;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, bind, listen, setsockopt, socket,
    sockopt,
};

/// The socket that the worker's DNS queries arrive at.
pub fn open_resolver() -> Result<UdpSocket, SetupError> {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).step("open the resolver's socket")
}

pub fn open_for_gateway(
    listening: &Listening,
    loopback: &Loopback,
    resolver: UdpSocket,
) -> Result<Sockets, SetupError> {
    loopback
        .add(NAME_BLOCK.into(), NAME_BLOCK_PREFIX)
        .step("give lo the addresses for names")?;
    for address in listening
        .addresses
        .iter()
        .filter(|address| !address.is_loopback())
    {
        let prefix = if address.is_ipv4() { 32 } else { 128 };
        loopback
            .add(*address, prefix)
            .step(format_args!("give lo the address {address}"))?;
    }
    let listen = |port: &u16| {
        listener(*port)
            .map(Fd)
            .step(format_args!("listen on port {port}"))
    };
    let create = |path| {
        File::create_new(path)
            .map(|file| Fd(file.into()))
            .step(format_args!("create {path}"))
    };
    let trust = || {
        Ok(TrustFiles {
            pem: create(TRUST_PEM)?,
            java: create(TRUST_JAVA)?,
        })
    };
    Ok(Sockets {
        resolver: Fd(resolver.into()),
        listeners: listening
            .ports
            .iter()
            .map(listen)
            .collect::<Result<_, SetupError>>()?,
        trust: listening.is_inspected.then(trust).transpose()?,
    })
}

/// Listens on every address, since the address that a client chose says which host it wants.
fn listener(port: u16) -> io::Result<OwnedFd> {
    let open = |family| {
        socket(
            family,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            None,
        )
    };
    let (listener, address): (_, SocketAddr) = match open(AddressFamily::Inet6) {
        Ok(listener) => {
            setsockopt(&listener, sockopt::Ipv6V6Only, &false)?;
            (listener, (Ipv6Addr::UNSPECIFIED, port).into())
        }
        Err(_) => (
            open(AddressFamily::Inet)?,
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ),
    };
    bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// Landlock lets a worker connect only to sockets that were made under its own rules, so this
/// comes after them.
pub fn open_for_calls() -> Result<Fd, SetupError> {
    let listening = || -> io::Result<OwnedFd> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let listener = socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)?;
        bind(
            listener.as_raw_fd(),
            &nix::sys::socket::UnixAddr::new(CALL_SOCKET)?,
        )?;
        listen(&listener, Backlog::MAXCONN)?;
        Ok(listener)
    };
    listening()
        .map(Fd)
        .step("listen for calls to command roles")
}
