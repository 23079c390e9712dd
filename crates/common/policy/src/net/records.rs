//! The DNS records that a role can be allowed to read.

/// The name of a type of record that is fetched from the host's name server. No other is, since it
/// could hold an address, or an alias, that leads nowhere inside.
pub fn fetched_type(record_type: u16) -> Option<&'static str> {
    match record_type {
        15 => Some("MX"),
        16 => Some("TXT"),
        33 => Some("SRV"),
        _ => None,
    }
}
