//! The sockets that a worker opens in its own network namespace for others to serve.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use cofferdam_ipc::Fd;
use cofferdam_protocol::confinement::{
    DNS_PORT, Listening, NAME_BLOCK, NAME_BLOCK_PREFIX, Sockets, TrustFiles,
};
use cofferdam_protocol::inside::{TRUST_JAVA, TRUST_PEM};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::widen::{ListenCommand, Listened};
use cofferdam_sys::interfaces::{Interface, Interfaces};
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, bind, listen, setsockopt, socket,
    sockopt,
};

use crate::namespaces::Proc;

/// The socket that the worker's DNS queries arrive at.
pub fn open_resolver() -> Result<UdpSocket, SetupError> {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT)).step("open the resolver's socket")
}

/// The two ends of the veth pair to the gateway's own namespace, in a block of four.
const GATEWAY_END: Ipv4Addr = Ipv4Addr::new(169, 254, 0, 1);
const WORKER_END: Ipv4Addr = Ipv4Addr::new(169, 254, 0, 2);
const PAIR_PREFIX: u8 = 30;

/// Also returns the gateway's own namespace, if it has one.
pub(crate) fn open_for_gateway(
    listening: &Listening,
    own: &Interfaces,
    resolver: UdpSocket,
    proc: &Proc,
) -> Result<(Sockets, Option<Fd>), SetupError> {
    let Listened { listeners, gateway } = listen_first(listening, own, proc)?;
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
    let trust = listening.is_inspected.then(trust).transpose()?;
    Ok((
        Sockets {
            resolver: Fd(resolver.into()),
            listeners,
            trust,
        },
        gateway,
    ))
}

fn as_blocks(addresses: &[IpAddr]) -> Vec<(IpAddr, u8)> {
    let named = addresses.iter().filter(|address| !address.is_loopback());
    named
        .map(|address| (*address, if address.is_ipv4() { 32 } else { 128 }))
        .collect()
}

fn listen_first(
    listening: &Listening,
    own: &Interfaces,
    proc: &Proc,
) -> Result<Listened, SetupError> {
    let mut blocks = as_blocks(&listening.addresses);
    blocks.push((NAME_BLOCK.into(), NAME_BLOCK_PREFIX));
    let (mut listened, mut ports) = (
        Listened {
            listeners: Vec::new(),
            gateway: None,
        },
        &listening.ports,
    );
    if listening.would_take_a_servers_port()
        && let Some(apart) = listen_apart(ports, &blocks, own, proc)?
    {
        (listened, ports) = (apart, &listening.local_ports);
        blocks.retain(|(address, _)| address.is_ipv6());
    }
    listened
        .listeners
        .extend(listen_here(ports, &blocks, own, listening.has_ipv6())?);
    Ok(listened)
}

/// Opens further listeners for a worker that is running. This process cannot go back to its own namespace.
pub fn listen_later(
    ListenCommand {
        wanted,
        earlier,
        network,
        gateway,
    }: ListenCommand,
    proc: &Proc,
) -> Result<Listened, SetupError> {
    const STEP: &str = "enter the command's network";
    fn added<T: Copy + PartialEq>(now: &[T], before: &[T]) -> Vec<T> {
        now.iter()
            .copied()
            .filter(|each| !before.contains(each))
            .collect()
    }
    let enter = |namespace: &Fd| {
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .map_err(io::Error::from)
            .and_then(|()| Interfaces::open())
            .step(STEP)
    };
    let Some(earlier) = earlier else {
        return listen_first(&wanted, &enter(&network)?, proc);
    };
    let (mut listeners, mut ports) = (Vec::new(), added(&wanted.ports, &earlier.ports));
    let mut blocks = as_blocks(&added(&wanted.addresses, &earlier.addresses));
    if let Some(gateway) = gateway {
        listeners = listen_here(&ports, &blocks, &enter(&gateway)?, false)?;
        route_to_gateway(&blocks, &enter(&network)?).step(STEP)?;
        ports = added(&wanted.local_ports, &earlier.local_ports);
        blocks.retain(|(address, _)| address.is_ipv6());
    }
    listeners.extend(listen_here(
        &ports,
        &blocks,
        &enter(&network)?,
        wanted.has_ipv6(),
    )?);
    Ok(Listened {
        listeners,
        gateway: None,
    })
}

/// Listens in a second network namespace, which leaves the ports free in the worker's. Returns
/// nothing if the kernel has no veth driver.
fn listen_apart(
    ports: &[u16],
    blocks: &[(IpAddr, u8)],
    own: &Interfaces,
    proc: &Proc,
) -> Result<Option<Listened>, SetupError> {
    const STEP: &str = "give the gateway a network namespace";
    let workers = proc.own("ns/net", OFlag::O_RDONLY).step(STEP)?;
    unshare(CloneFlags::CLONE_NEWNET).step(STEP)?;
    let gateway = Some(Fd(proc.own("ns/net", OFlag::O_RDONLY).step(STEP)?.into()));
    let gateways = Interfaces::open().step(STEP)?;
    let listeners = listen_here(ports, blocks, &gateways, false)?;
    setns(&workers, CloneFlags::CLONE_NEWNET).step(STEP)?;
    if gateways.join(workers.as_fd()).is_err() {
        return Ok(None);
    }
    for (end, address) in [(&gateways, GATEWAY_END), (own, WORKER_END)] {
        end.bring_up(Interface::VETH).step(STEP)?;
        end.add_address(Interface::VETH, address.into(), PAIR_PREFIX)
            .step(STEP)?;
    }
    route_to_gateway(blocks, own).step(STEP)?;
    Ok(Some(Listened { listeners, gateway }))
}

fn route_to_gateway(blocks: &[(IpAddr, u8)], own: &Interfaces) -> io::Result<()> {
    blocks.iter().try_for_each(|block| match block {
        (IpAddr::V4(address), prefix) => own.add_route(Interface::VETH, *address, *prefix),
        _ => Ok(()),
    })
}

/// Makes `blocks` local to this process's namespace, and listens there.
fn listen_here(
    ports: &[u16],
    blocks: &[(IpAddr, u8)],
    interfaces: &Interfaces,
    has_ipv6: bool,
) -> Result<Vec<Fd>, SetupError> {
    for (address, prefix) in blocks {
        interfaces
            .add_address(Interface::LOOPBACK, *address, *prefix)
            .step(format_args!("give lo the address {address}"))?;
    }
    let listen = |port: &u16| {
        listener(*port, has_ipv6)
            .map(Fd)
            .step(format_args!("listen on port {port}"))
    };
    ports.iter().map(listen).collect()
}

/// Listens on every address, since the address that a client chose says which host it wants. Without
/// IPv6, a client that tries `::1` for `localhost` is refused, and goes on to 127.0.0.1.
fn listener(port: u16, has_ipv6: bool) -> io::Result<OwnedFd> {
    let (family, address): (_, SocketAddr) = match has_ipv6 {
        true => (AddressFamily::Inet6, (Ipv6Addr::UNSPECIFIED, port).into()),
        false => (AddressFamily::Inet, (Ipv4Addr::UNSPECIFIED, port).into()),
    };
    let listener = socket(
        family,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )?;
    if has_ipv6 {
        setsockopt(&listener, sockopt::Ipv6V6Only, &false)?;
    }
    bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// Landlock lets a worker connect only to sockets that were made under its own rules, so this
/// comes after them.
pub fn open_unix(path: &str, kind: SockType) -> Result<Fd, SetupError> {
    let listening = || -> io::Result<OwnedFd> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let listener = socket(AddressFamily::Unix, kind, flags, None)?;
        bind(
            listener.as_raw_fd(),
            &nix::sys::socket::UnixAddr::new(path)?,
        )?;
        listen(&listener, Backlog::MAXCONN)?;
        Ok(listener)
    };
    listening().map(Fd).step(format_args!("listen at {path}"))
}
