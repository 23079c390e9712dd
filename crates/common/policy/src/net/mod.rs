//! Decisions about the network: which origins a role reaches, and with which requests.

mod address;
mod host;
pub(crate) mod path;
mod publish;
mod range;
mod records;
mod rule;

pub use address::non_public_reason;
pub use host::{Host, Origin};
pub use publish::Published;
pub use range::AddressRange;
pub use records::fetched_type;
pub use rule::NetRule;

/// Servers let these stand for the method, path or host that the policy was asked about.
pub const OVERRIDING_HEADERS: [&str; 12] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-original-uri",
    "x-forwarded-host",
    "x-forwarded-uri",
    "x-forwarded-prefix",
    "x-host",
    "x-http-host-override",
    "forwarded",
];
