//! Decisions about the network: which origins a role reaches, and with which requests.

mod address;
mod host;
pub(crate) mod path;
mod publish;
mod records;
mod rule;

pub use address::non_public_reason;
pub use host::{Host, Origin};
pub use publish::Published;
pub use records::fetched_type;
pub use rule::NetRule;
