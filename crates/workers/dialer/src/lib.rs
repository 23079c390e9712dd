//! The dialer: the only process with the host's network. It holds no secret of a role's, and
//! hears only from the broker.
//!
//! Not public API: depend on `cofferdam`.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_net::explain;
use cofferdam_policy::MODEL;
use cofferdam_policy::net::{Host, non_public_reason};
use cofferdam_protocol::http::Proxy;
use cofferdam_protocol::job::Routes;
use cofferdam_protocol::worker::{Dialed, DialerCommand};

/// For all of a name's addresses together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// For one address, when there is another to try.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_PROXY_REPLY: usize = 16 << 10;

enum Route {
    /// The policy gives the address.
    Pinned(IpAddr),
    /// Look the name up, and use only public addresses.
    Public,
    /// Look the name up, and use any address: the user named this endpoint, not a pattern.
    Anywhere,
    Through(Proxy),
}

/// The dialer's whole life.
pub fn main(routes: Routes, broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<Never, DialerCommand>::from(broker);
    loop {
        let DialerCommand {
            role,
            host,
            port,
            reply_to,
        } = broker.receive()?;
        let Some(route) = route(&routes, &role, &host, port) else {
            _ = reply_to.offer(&Dialed::Failed("the dialer has no rule for it".into()));
            continue;
        };
        // Looking a name up blocks. If there is no thread to be had, the reply channel closes unanswered.
        _ = std::thread::Builder::new().spawn(move || {
            reply_to.offer(
                &dial(&host, port, route).unwrap_or_else(|error| Dialed::Failed(explain(&error))),
            )
        });
    }
}

/// The broker has checked the rules already, but it must not be able to lend out the whole network.
fn route(routes: &Routes, role: &str, host: &Host, port: u16) -> Option<Route> {
    routes
        .rules
        .get(role)?
        .iter()
        .find(|rule| rule.covers(host, port))?;
    Some(match (routes.network.pinned(host), &routes.proxy) {
        (Some(address), _) => Route::Pinned(address),
        (None, Some(proxy)) if proxy.serves(host) => Route::Through(proxy.clone()),
        (None, _) if role == MODEL => Route::Anywhere,
        (None, _) => Route::Public,
    })
}

fn dial(host: &Host, port: u16, route: Route) -> io::Result<Dialed> {
    let socket = match route {
        // A server on "localhost" may listen on either address.
        Route::Pinned(address) if host.to_string() == "localhost" && address.is_loopback() => {
            connect(&[address, Ipv6Addr::LOCALHOST.into()], port)?
        }
        Route::Pinned(address) => connect(&[address], port)?,
        Route::Anywhere => connect(&look_up(host)?, port)?,
        Route::Public => match check_grant(look_up(host)?) {
            Ok(addresses) => connect(&addresses, port)?,
            Err(address) => return Ok(Dialed::NotPublic(address)),
        },
        Route::Through(proxy) => through(&proxy, host, port)
            .map_err(|error| io::Error::other(format!("the proxy {proxy:?}: {error}")))?,
    };
    Ok(Dialed::Connected(Fd(socket.into())))
}

/// The public ones among `addresses`, or if there are none, one of the others.
fn check_grant(addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, IpAddr> {
    let (public, others): (Vec<_>, Vec<_>) = addresses
        .into_iter()
        .partition(|address| non_public_reason(*address).is_none());
    others
        .first()
        .filter(|_| public.is_empty())
        .map_or(Ok(public), |address| Err(*address))
}

fn look_up(host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Address(address) => Ok(vec![*address]),
        Host::Name(name) => Ok((name.as_str(), 0)
            .to_socket_addrs()?
            .map(|address| address.ip())
            .collect()),
    }
}

fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    // Alternate the families, so that a broken one costs a single short wait.
    let first_is_ipv4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (same, other): (Vec<IpAddr>, Vec<IpAddr>) = addresses
        .iter()
        .partition(|address| address.is_ipv4() == first_is_ipv4);
    let order =
        (0..addresses.len()).flat_map(|index| same.get(index).into_iter().chain(other.get(index)));

    let (deadline, mut first_error) = (Instant::now() + CONNECT_TIMEOUT, None);
    for (index, address) in order.enumerate() {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            break;
        };
        let patience = if index + 1 == addresses.len() {
            left
        } else {
            left.min(SHORT_TIMEOUT)
        };
        match TcpStream::connect_timeout(&SocketAddr::new(*address, port), patience) {
            Ok(socket) => return Ok(socket),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or(io::Error::other("the name has no address")))
}

fn through(proxy: &Proxy, host: &Host, port: u16) -> io::Result<TcpStream> {
    let mut socket = connect(&look_up(&proxy.host)?, proxy.port)?;
    let encoded = proxy
        .credentials
        .as_ref()
        .map(|credentials| BASE64_STANDARD.encode(credentials.expose()));
    let authorization = encoded
        .map(|encoded| format!("Proxy-Authorization: Basic {encoded}\r\n"))
        .unwrap_or_default();
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    socket.write_all(
        format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{authorization}\r\n")
            .as_bytes(),
    )?;

    // A byte at a time, since whatever follows the head belongs to the worker.
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !(head.ends_with(b"\r\n\r\n") || head.ends_with(b"\n\n")) {
        socket.read_exact(&mut byte)?;
        head.extend(byte);
        if head.len() > MAX_PROXY_REPLY {
            return Err(io::Error::other("its reply has no end"));
        }
    }
    match String::from_utf8_lossy(&head)
        .split_whitespace()
        .nth(1)
        .and_then(|status| status.parse::<u16>().ok())
    {
        Some(200..300) => Ok(socket),
        Some(status) => Err(io::Error::other(format!("it answered {status}"))),
        None => Err(io::Error::other("it does not speak HTTP")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn only_the_public_addresses_of_a_name_are_kept() {
        assert_eq!(
            check_grant(addresses(&["10.0.0.1", "93.184.215.14", "::1"])),
            Ok(addresses(&["93.184.215.14"]))
        );
        assert_eq!(
            check_grant(addresses(&["169.254.169.254", "127.0.0.1"])),
            Err(addresses(&["169.254.169.254"])[0])
        );
    }
}
