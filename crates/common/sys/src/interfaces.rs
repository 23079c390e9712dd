//! Configuring the interfaces of a new network namespace, over rtnetlink(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};

const HEADER_LENGTH: usize = 16;
const VETH_INFO_PEER: u16 = 1;
/// Both ends of a veth pair have it, so that neither has to ask for the other's.
const HARDWARE_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// The largest, as on `lo`. A socket's send buffer starts at some tens of packets, and so then holds a
/// whole HTTP/2 window. When it fills, libcurl 7.88 sends a part of its upload twice.
const MTU: u32 = 65535;

/// An interface, by its index.
#[derive(Clone, Copy)]
pub struct Interface(u32);

impl Interface {
    /// `lo` is the first interface of every namespace.
    pub const LOOPBACK: Self = Self(1);
    /// Either end of the pair that [`Interfaces::join`] makes. Tunnel drivers take the first few indexes.
    pub const VETH: Self = Self(100);

    /// A `struct ifinfomsg` that sets `flags`.
    fn header(self, flags: i32) -> Vec<u8> {
        [0, self.0, flags as u32, flags as u32]
            .map(u32::to_ne_bytes)
            .concat()
    }
}

/// The interfaces of one network namespace.
pub struct Interfaces(OwnedFd);

impl Interfaces {
    /// Those of this process's namespace, with `lo` brought up.
    pub fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let interfaces = Self(socket(
            family,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            protocol,
        )?);
        interfaces.bring_up(Interface::LOOPBACK)?;
        Ok(interfaces)
    }

    /// Lets `interface` carry packets.
    pub fn bring_up(&self, interface: Interface) -> io::Result<()> {
        self.request(libc::RTM_NEWLINK, 0, &interface.header(libc::IFF_UP))
    }

    /// Joins this namespace to `other` by a veth pair.
    pub fn join(&self, other: BorrowedFd) -> io::Result<()> {
        let end = [
            Interface::VETH.header(libc::IFF_NOARP),
            attribute(libc::IFLA_ADDRESS, &HARDWARE_ADDRESS),
            attribute(libc::IFLA_MTU, &MTU.to_ne_bytes()),
        ]
        .concat();
        let place = attribute(libc::IFLA_NET_NS_FD, &other.as_raw_fd().to_ne_bytes());
        let peer = attribute(VETH_INFO_PEER, &[&end[..], &place].concat());
        let kind = [
            attribute(libc::IFLA_INFO_KIND, b"veth"),
            attribute(libc::IFLA_INFO_DATA, &peer),
        ];
        let body = [end, attribute(libc::IFLA_LINKINFO, &kind.concat())].concat();
        self.request(libc::RTM_NEWLINK, libc::NLM_F_CREATE, &body)
    }

    /// Adds an address. For IPv4 on `lo`, that makes every address of the prefix local.
    pub fn add_address(&self, interface: Interface, address: IpAddr, prefix: u8) -> io::Result<()> {
        let (family, octets) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let header = [
            family as u8,
            prefix,
            libc::IFA_F_NODAD as u8,
            libc::RT_SCOPE_UNIVERSE,
        ];
        let body = [
            &header[..],
            &interface.0.to_ne_bytes(),
            &attribute(libc::IFA_LOCAL, &octets),
        ];
        self.request(
            libc::RTM_NEWADDR,
            libc::NLM_F_CREATE | libc::NLM_F_REPLACE,
            &body.concat(),
        )
    }

    /// Sends the packets for a block of addresses out through `interface`.
    pub fn add_route(&self, interface: Interface, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        let block = address.to_bits() & (u32::MAX << (32 - prefix));
        let body = [
            &[libc::AF_INET as u8, prefix, 0, 0][..],
            &[
                libc::RT_TABLE_MAIN,
                libc::RTPROT_BOOT,
                libc::RT_SCOPE_LINK,
                libc::RTN_UNICAST,
            ],
            &[0; 4],
            &attribute(libc::RTA_DST, &block.to_be_bytes()),
            &attribute(libc::RTA_OIF, &interface.0.to_ne_bytes()),
        ];
        self.request(
            libc::RTM_NEWROUTE,
            libc::NLM_F_CREATE | libc::NLM_F_REPLACE,
            &body.concat(),
        )
    }

    fn request(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let length = (HEADER_LENGTH + body.len()) as u32;
        let parts = [
            &length.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            body,
        ];
        write(&self.0, &parts.concat())?;

        let mut reply = [0; 256];
        read(&self.0, &mut reply)?;
        match i32::from_ne_bytes(std::array::from_fn(|index| reply[HEADER_LENGTH + index])) {
            0 => Ok(()),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        }
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
