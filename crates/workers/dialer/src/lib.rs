//! The dialer: the only process with the host's network. It holds no secret of a role's, and
//! hears only from the broker.
//!
//! Not public API: depend on `cofferdam`.

mod proxy;

use std::ffi::CString;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_net::explain;
use cofferdam_policy::MODEL;
use cofferdam_policy::net::{AddressRange, Host, non_public_reason};
use cofferdam_protocol::http::Proxy;
use cofferdam_protocol::job::Routes;
use cofferdam_protocol::worker::{Dialed, DialerCommand, Records, Wanted};
use cofferdam_sys::resolver::{self, NoRecords};
use nix::sys::socket::{setsockopt, sockopt};

/// For all of a name's addresses together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// For one address, when there is another to try.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

/// A program's own keep-alive reaches only the gateway, so this one finds a dead peer for it. In seconds.
const KEEP_ALIVE_IDLE: u32 = 20;
const KEEP_ALIVE_INTERVAL: u32 = 5;
const KEEP_ALIVE_TRIES: u32 = 8;

const OWN_SERVER: &str = "that is the sandbox's own server";

enum Route {
    /// The policy gives the address.
    Pinned(IpAddr),
    /// Look the name up, and use only public addresses.
    Public,
    /// Look the name up, and use any address: the user named this endpoint, not a pattern.
    Anywhere,
    Through(Proxy),
}

/// What a sandbox may not reach, whatever its rules say.
struct Closed {
    ranges: Vec<AddressRange>,
    own_port: Option<u16>,
}

/// The dialer's whole life.
pub fn main(routes: Routes, broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<Never, DialerCommand>::from(broker);
    loop {
        let DialerCommand {
            role,
            host,
            wanted,
            reply_to,
        } = match broker.receive() {
            // Its reply channel has closed unanswered.
            Err(error) if error.is_out_of_descriptors() => continue,
            received => received?,
        };
        let Some(route) = route(&routes, &role, &host, wanted) else {
            _ = reply_to.offer(&Dialed::Failed("the dialer has no rule for it".into()));
            continue;
        };
        if routes.network.is_servers_name(&host) {
            _ = reply_to.offer(&Dialed::Closed(OWN_SERVER.into()));
            continue;
        }
        let closed = Closed {
            ranges: routes.network.denied_for(&host).into(),
            own_port: routes.network.servers_port,
        };
        // Looking a name up blocks. If there is no thread to be had, the reply channel closes unanswered.
        _ = std::thread::Builder::new().spawn(move || {
            let dialed = match wanted {
                Wanted::Connection(port) => dial(&host, port, route, &closed),
                Wanted::Records(kind) => Ok(Dialed::Records(records(&host, kind))),
            };
            reply_to.offer(&dialed.unwrap_or_else(|error| Dialed::Failed(explain(&error))))
        });
    }
}

/// The broker has checked the rules already, but it must not be able to lend out the whole network.
fn route(routes: &Routes, role: &str, host: &Host, wanted: Wanted) -> Option<Route> {
    routes.rules.get(role)?.iter().find(|rule| match wanted {
        Wanted::Connection(port) => rule.covers(host, port),
        Wanted::Records(_) => rule.covers_records(host),
    })?;
    let is_public_address = matches!(host, Host::Address(_)) && host.may_be_public();
    Some(match (routes.network.pinned(host), &routes.proxy) {
        (pinned, Some(proxy)) if (pinned.is_none() || is_public_address) && proxy.serves(host) => {
            Route::Through(proxy.clone())
        }
        (Some(address), _) => Route::Pinned(address),
        (None, _) if role == MODEL => Route::Anywhere,
        (None, _) if routes.network.named_registry.as_ref() == Some(host) => Route::Anywhere,
        (None, _) => Route::Public,
    })
}

fn records(host: &Host, record_type: u16) -> Records {
    let name = CString::new(host.to_string()).unwrap_or_default();
    match resolver::query(&name, record_type) {
        Ok(reply) => Records::Found(reply),
        Err(NoRecords::NoSuchName) => Records::NoSuchName,
        Err(NoRecords::NoneOfThatType) => Records::None,
        Err(NoRecords::Failed) => Records::Failed,
    }
}

fn dial(host: &Host, port: u16, route: Route, closed: &Closed) -> io::Result<Dialed> {
    let is_localhost = host.to_string() == "localhost" || host.is_beneath_localhost();
    let addresses = match route {
        // A server on "localhost" may listen on either address.
        Route::Pinned(address) if is_localhost && address.is_loopback() => {
            vec![address, Ipv6Addr::LOCALHOST.into()]
        }
        Route::Pinned(address) => vec![address],
        Route::Anywhere => look_up(host)?,
        Route::Public => match check_grant(look_up(host)?) {
            Ok(addresses) => addresses,
            Err(address) => return Ok(Dialed::NotPublic(address)),
        },
        Route::Through(_) if !closed.ranges.is_empty() => {
            let why = "its client denies some addresses, and only the proxy knows this one's";
            return Ok(Dialed::Closed(why.into()));
        }
        Route::Through(proxy) => {
            return proxy::dial(&proxy, host, port)
                .map_err(|error| io::Error::other(format!("the proxy {proxy:?}: {error}")));
        }
    };
    let is_denied = |address: &&IpAddr| closed.ranges.iter().any(|range| range.contains(**address));
    if let Some(address) = addresses.iter().find(is_denied) {
        return Ok(Dialed::Closed(format!("its client denies {address}")));
    }
    let socket = connect(&addresses, port)?;
    // Only a connection shows whether an address is this machine's.
    let (near, far) = (socket.local_addr()?.ip(), socket.peer_addr()?.ip());
    if closed.own_port == Some(port) && (far.is_loopback() || near == far) {
        return Ok(Dialed::Closed(OWN_SERVER.into()));
    }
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
        let time_limit = if index + 1 == addresses.len() {
            left
        } else {
            left.min(SHORT_TIMEOUT)
        };
        match TcpStream::connect_timeout(&SocketAddr::new(*address, port), time_limit) {
            Ok(socket) => return keep_alive(&socket).map(|()| socket),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or(io::Error::other("the name has no address")))
}

fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    setsockopt(socket, sockopt::TcpKeepIdle, &KEEP_ALIVE_IDLE)?;
    setsockopt(socket, sockopt::TcpKeepInterval, &KEEP_ALIVE_INTERVAL)?;
    setsockopt(socket, sockopt::TcpKeepCount, &KEEP_ALIVE_TRIES)?;
    Ok(setsockopt(socket, sockopt::KeepAlive, &true)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn a_public_address_goes_through_the_proxy_unless_a_range_in_no_proxy_has_it() {
        let is_proxied = |address: &str, exceptions: &str| {
            let routes = Routes {
                rules: [("main".into(), vec![address.parse().unwrap()])].into(),
                network: Default::default(),
                proxy: Some(Proxy::parse("proxy.test:3128", exceptions).unwrap()),
            };
            let route = route(
                &routes,
                "main",
                &address.parse().unwrap(),
                Wanted::Connection(443),
            );
            matches!(route.unwrap(), Route::Through(_))
        };
        assert!(is_proxied(
            "93.184.215.14",
            "93.184.216.0/21,::/0,93.0.0.0/x"
        ));
        assert!(!is_proxied("93.184.215.14", "a.test, 93.184.208.0/21"));
        assert!(is_proxied("[2606:2800::1]", "2606:2900::/24,0.0.0.0/0"));
        assert!(!is_proxied("[2606:2800::1]", "2606:2800::/32"));
        assert!(!is_proxied("10.0.0.1", ""));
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
