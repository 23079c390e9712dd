//! Safe wrappers over the system calls that `std` and `nix` leave unsafe or leave out.
//!
//! Not public API: depend on `cofferdam`.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
compile_error!("Cofferdam needs Linux and glibc");

pub mod clock;
pub mod descendants;
pub mod descriptor;
pub mod interfaces;
pub mod mount;
pub mod privilege;
pub mod process;
pub mod resolver;
pub mod terminal;
pub mod trace;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Runs `$function` before `main`, while the process still has a single thread.
#[macro_export]
macro_rules! before_main {
    ($function:expr) => {
        const _: () = {
            extern "C" fn before_main() {
                $function()
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static BEFORE_MAIN: extern "C" fn() = before_main;
        };
    };
}

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
///
/// `result` must come straight from a call that returns a new descriptor or -1.
unsafe fn new_descriptor(result: impl Into<i64>) -> io::Result<OwnedFd> {
    let descriptor = checked(result)? as RawFd;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
