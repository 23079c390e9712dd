//! Descriptors, for the targets that pass them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;

/// All that this process has open.
pub fn open() -> BTreeSet<RawFd> {
    let mut listing = Dir::open("/proc/self/fd", OFlag::O_RDONLY, Mode::empty()).unwrap();
    let own = listing.as_raw_fd();
    let numbers = listing
        .iter()
        .filter_map(|entry| entry.unwrap().file_name().to_str().ok()?.parse().ok());
    numbers.filter(|number| *number != own).collect()
}

/// An empty file that is in no directory, and can be sealed.
pub fn memory_file() -> File {
    memfd_create(c"fuzz", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
        .unwrap()
        .into()
}
