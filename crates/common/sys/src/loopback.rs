//! Configuring `lo` in a new network namespace, over rtnetlink(7).

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};

/// `lo` is the first interface of every namespace.
const INDEX: u32 = 1;
const HEADER_LENGTH: usize = 16;

/// The loopback interface of this process's network namespace.
pub struct Loopback(OwnedFd);

impl Loopback {
    /// Brings the interface up.
    pub fn up() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let loopback = Self(socket(
            family,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            protocol,
        )?);
        let up = libc::IFF_UP as u32;
        loopback.request(
            libc::RTM_NEWLINK,
            0,
            &[0, INDEX, up, up].map(u32::to_ne_bytes).concat(),
        )?;
        Ok(loopback)
    }

    /// Adds an address. For IPv4, that makes every address of the prefix local.
    pub fn add(&self, address: IpAddr, prefix: u8) -> io::Result<()> {
        let (family, octets) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let mut body = vec![
            family as u8,
            prefix,
            libc::IFA_F_NODAD as u8,
            libc::RT_SCOPE_UNIVERSE,
        ];
        body.extend(INDEX.to_ne_bytes());
        body.extend(
            [4 + octets.len() as u16, libc::IFA_LOCAL]
                .map(u16::to_ne_bytes)
                .concat(),
        );
        body.extend(octets);
        self.request(
            libc::RTM_NEWADDR,
            libc::NLM_F_CREATE | libc::NLM_F_REPLACE,
            &body,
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
