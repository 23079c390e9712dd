//! The address that stands for each allowed name inside one worker.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use cofferdam_policy::net::Host;
use cofferdam_protocol::confinement::{NAME_BLOCK, NAME_BLOCK_PREFIX};

/// The block, less its first and last addresses and `lo`'s own. Then the oldest are used again.
const CAPACITY: u32 = (1 << (32 - NAME_BLOCK_PREFIX)) - 3;

#[derive(Default)]
pub struct Names {
    hosts: HashMap<Ipv4Addr, Host>,
    addresses: HashMap<Host, Ipv4Addr>,
    next: u32,
}

impl Names {
    pub fn address(&self, host: &Host) -> Option<Ipv4Addr> {
        self.addresses.get(host).copied()
    }

    pub fn assign(&mut self, host: Host) -> Ipv4Addr {
        if let Some(address) = self.address(&host) {
            return address;
        }
        let address = Ipv4Addr::from_bits(NAME_BLOCK.to_bits() + 1 + self.next);
        self.next = (self.next + 1) % CAPACITY;
        if let Some(oldest) = self.hosts.insert(address, host.clone()) {
            self.addresses.remove(&oldest);
        }
        self.addresses.insert(host, address);
        address
    }

    /// The name that `address` stands for, or else the address itself.
    pub fn host(&self, address: IpAddr) -> Host {
        match address {
            IpAddr::V4(address) if let Some(host) = self.hosts.get(&address) => host.clone(),
            address => Host::Address(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stands_for_one_name_even_after_the_block_is_used_up() {
        let (mut names, host) = (Names::default(), |number| {
            Host::Name(format!("h{number}.test"))
        });
        let first = names.assign(host(0));
        let last = (1..CAPACITY)
            .map(|number| names.assign(host(number)))
            .last();
        assert_eq!(last, Some(Ipv4Addr::new(11, 255, 255, 254)));
        assert_eq!(names.assign(host(CAPACITY)), first);
        assert_eq!(
            (names.host(first.into()), names.address(&host(0))),
            (host(CAPACITY), None)
        );
    }
}
