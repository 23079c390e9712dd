//! Decisions about the network: which origins a role reaches, and with which requests.

mod address;
mod host;
pub(crate) mod path;
mod rule;

pub use address::objection;
pub use host::{Host, Origin};
pub use rule::NetRule;
