//! Whether any of the worker's programs is waiting for input from its terminal.
//!
//! The kernel does not say, so this looks at the system call that each thread sleeps in. When in
//! doubt it says yes: a line is then at worst lost to the user's shell, and no program hangs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use cofferdam_sys::descendants;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::getpid;

/// Of a longer list in `poll` or `select`, only this many are looked at.
const MAX_DESCRIPTORS: u64 = 4096;

/// `/dev/tty`.
const CONTROLLING_TERMINAL: u64 = libc::makedev(5, 0);

pub fn wait_for_input(terminal: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)];
    // The last line has yet to be read.
    if poll(&mut polled, PollTimeout::ZERO) == Ok(1) {
        return false;
    }
    let Ok(device) = nix::sys::stat::fstat(terminal).map(|status| status.st_rdev) else {
        return true;
    };
    // Without a `/proc` of its own, this process cannot find its children there.
    let has_own_proc =
        fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&getpid().to_string()));
    if !(has_own_proc && descendants::are_listed()) {
        return true;
    }
    let programs = descendants::with_threads(getpid()).into_iter().skip(1);
    programs.flat_map(|program| program.threads).any(|thread| {
        let is_terminal = |descriptor: &u64| {
            fs::metadata(thread.join(format!("fd/{descriptor}")))
                .is_ok_and(|file| [device, CONTROLLING_TERMINAL].contains(&file.rdev()))
        };
        match awaited_descriptors(&thread) {
            Ok(descriptors) => descriptors.iter().any(is_terminal),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    })
}

/// The descriptors that `thread` is waiting to read from.
fn awaited_descriptors(thread: &Path) -> io::Result<Vec<u64>> {
    let call = fs::read_to_string(thread.join("syscall"))?;
    let mut words = call.split_whitespace();
    let number = words.next().and_then(|number| number.parse().ok());
    let mut argument = || words.next().and_then(hexadecimal).unwrap_or_default();
    let (first, second) = (argument(), argument());
    match number {
        Some(libc::SYS_read | libc::SYS_readv | libc::SYS_splice) => Ok(vec![first]),
        Some(libc::SYS_ppoll) => polled(thread, first, second),
        Some(libc::SYS_pselect6) => selected(thread, second, first),
        Some(libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2) => registered(thread, first),
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_poll) => polled(thread, first, second),
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_select) => selected(thread, second, first),
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_epoll_wait) => registered(thread, first),
        // A `poll` that goes on after a stop. Its arguments are still in place.
        Some(libc::SYS_restart_syscall) => polled(thread, first, second),
        _ => Ok(Vec::new()),
    }
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()
}

fn memory(thread: &Path, address: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    File::open(thread.join("mem"))?.read_exact_at(&mut bytes, address)?;
    Ok(bytes)
}

/// From an array of `struct pollfd`.
fn polled(thread: &Path, address: u64, count: u64) -> io::Result<Vec<u64>> {
    let array = memory(thread, address, count.min(MAX_DESCRIPTORS) * 8)?;
    let wanted = |&[a, b, c, d, low, high, ..]: &[u8; 8]| {
        let is_read = i16::from_ne_bytes([low, high]) & libc::POLLIN != 0;
        is_read.then(|| u32::from_ne_bytes([a, b, c, d]).into())
    };
    Ok(array.as_chunks().0.iter().filter_map(wanted).collect())
}

/// From an `fd_set`.
fn selected(thread: &Path, address: u64, count: u64) -> io::Result<Vec<u64>> {
    let count = count.min(MAX_DESCRIPTORS);
    let bits = memory(thread, address, count.div_ceil(8))?;
    let is_set = |number: &u64| bits[*number as usize / 8] & (1 << (number % 8)) != 0;
    Ok((0..count).filter(is_set).collect())
}

/// From the lines `tfd: NUMBER events: MASK` that describe an epoll instance.
fn registered(thread: &Path, epoll: u64) -> io::Result<Vec<u64>> {
    let wanted = |line: &str| {
        let mut words = line.strip_prefix("tfd:")?.split_whitespace();
        let (number, events) = (words.next()?.parse().ok()?, hexadecimal(words.nth(1)?)?);
        (events & libc::EPOLLIN as u64 != 0).then_some(number)
    };
    let listing = fs::read_to_string(thread.join(format!("fdinfo/{epoll}")))?;
    Ok(listing.lines().filter_map(wanted).collect())
}
