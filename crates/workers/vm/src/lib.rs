//! A worker with a kernel of its own.
//!
//! The supervisor starts a [`Monitor`] where the role's worker would have been, with the same files,
//! gateway and channel. That starts QEMU and virtiofsd, and the [`guest`] confines the real worker
//! with the same sandbox. Every descriptor that the worker has is carried between the two by one
//! [`link`], so the guest has no network device, and nothing outside knows the difference.
//!
//! Not public API: depend on `cofferdam`.

pub mod guest;
pub mod link;
mod monitor;
mod qemu;
mod terminal;

pub use monitor::Monitor;
