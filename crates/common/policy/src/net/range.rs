//! A range of addresses, such as `10.0.0.0/8`.

use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ValueError;

/// The addresses that share their first bits with one. An address by itself is a range too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    start: IpAddr,
    bits: u32,
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl AddressRange {
    /// Whether `address` is in it. None of the other family is.
    pub fn contains(&self, address: IpAddr) -> bool {
        let shared_bits = match (address.to_canonical(), self.start) {
            (IpAddr::V4(one), IpAddr::V4(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(one), IpAddr::V6(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared_bits >= self.bits
    }

    /// Whether it is a whole family.
    pub fn is_everything(&self) -> bool {
        self.bits == 0
    }

    /// Its only address, if it has only one.
    pub fn single(&self) -> Option<IpAddr> {
        (self.bits == width(self.start)).then_some(self.start)
    }
}

impl FromStr for AddressRange {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let parse = || {
            let (start, bits) = text.split_once('/').unzip();
            let start = start.unwrap_or(text).trim_matches(['[', ']']);
            let start: IpAddr = start.parse().ok()?;
            let bits = bits.map_or(Some(width(start)), |bits| bits.parse().ok())?;
            (bits <= width(start)).then_some(Self { start, bits })
        };
        parse().ok_or_else(|| format!("{text:?} is not an address or a range of them").into())
    }
}
