//! Giving up privilege, and asking which means of doing so the kernel has.

use std::io;
use std::ptr::null;

use nix::unistd::{getegid, geteuid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, configure_capability_in_ambient_set,
    remove_capability_from_bounding_set, set_capabilities,
};

/// Gives up every capability, and every way of getting one back by running a program.
pub fn drop_capabilities() -> io::Result<()> {
    keep_only(CapabilitySet::empty())
}

/// The same, but for the one that overrides modes. In a user namespace, it covers only the user's own files.
pub fn keep_only_file_override() -> io::Result<()> {
    keep_only(CapabilitySet::DAC_OVERRIDE)
}

/// The same, but for the two that it takes to join namespaces, which the next program keeps.
pub fn keep_only_joining() -> io::Result<()> {
    let kept = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT;
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = kept;
    set_capabilities(None, sets)?;
    drop_bounding_set()?;
    (sets.effective, sets.permitted) = (kept, kept);
    set_capabilities(None, sets)?;
    kept.iter()
        .try_for_each(|capability| Ok(configure_capability_in_ambient_set(capability, true)?))
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    drop_bounding_set()?;
    Ok(set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        },
    )?)
}

fn drop_bounding_set() -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    // The loop ends at the first number that the kernel does not know, or at once in a process that
    // never had capabilities, which `no_new_privs` keeps so.
    for capability in (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number)) {
        if remove_capability_from_bounding_set(capability).is_err() {
            break;
        }
    }
    Ok(())
}

/// The kernel's Landlock ABI version, or 0 if it has none.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads nothing.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            null::<u8>(),
            0usize,
            VERSION,
        )
    };
    u32::try_from(version).unwrap_or(0)
}

/// The user and group of this process.
pub fn identity() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}
