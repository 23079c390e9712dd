//! A worker with a kernel of its own.
//!
//! The supervisor starts a [`Monitor`] where the role's worker would have been, with the same files,
//! gateway and channel. That starts QEMU and virtiofsd, and the [`guest`] confines the real worker
//! with the same jail. Every descriptor that the worker has is carried between the two by one
//! [`link`], so the guest has no network device, and nothing outside knows the difference.
//!
//! Not public API: depend on `cofferdam`.

mod equipment;
pub mod guest;
mod initramfs;
mod kernel;
pub mod link;
mod monitor;
mod plan;
mod qemu;
mod terminal;

pub use equipment::{Equipment, has_kvm};
pub use monitor::Monitor;
pub use plan::{Blueprint, plan};

/// Where a monitor finds what it boots.
const KERNEL: &str = "/.cofferdam/kernel";
const INITRAMFS: &str = "/.cofferdam/initramfs";

/// Where the guest's root finds the monitor's files, and the tag by which it mounts them.
const SHARE: &str = "/host";
const SHARE_TAG: &str = "role";

/// What to tell the user about a guest that could not use KVM, for the reason `why`.
pub fn emulation_notice(why: &str) -> String {
    format!(
        "the virtual machine is emulated, since {why}; emulation is slow, and QEMU does not count it as a security boundary"
    )
}
