//! Pseudo-terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use crate::{checked, new_descriptor};

/// Opens a new terminal and makes it the controlling one of this process, which must lead a session.
/// Returns the master, then the end that programs use.
pub fn open_controlling() -> io::Result<(OwnedFd, OwnedFd)> {
    let (master, terminal) = open()?;
    rustix::process::ioctl_tiocsctty(&terminal)?;
    Ok((master, terminal))
}

/// The same, for a terminal that controls nothing yet.
pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let master = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY)
        .open("/dev/ptmx")?;
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: TIOCSPTLCK reads one live integer, and TIOCGPTPEER returns a new descriptor.
    unsafe {
        checked(libc::ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &0i32))?;
        let terminal = new_descriptor(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags))?;
        Ok((master.into(), terminal))
    }
}

/// The rows and columns of a terminal's window, and its width and height in pixels.
pub fn size(terminal: impl AsFd) -> io::Result<[u16; 4]> {
    let mut size = [0; 4];
    // SAFETY: the call writes one `winsize`, which is four of these.
    checked(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) })
        .map(|_| size)
}

/// Sets the same.
pub fn resize(terminal: impl AsFd, size: [u16; 4]) -> io::Result<()> {
    // SAFETY: the call reads one `winsize`, which is four of these.
    checked(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) }).map(drop)
}

/// Gives the terminal `to` the window size of `from`, less `margin` columns.
pub fn copy_size(from: impl AsFd, to: impl AsFd, margin: u16) -> io::Result<()> {
    let [rows, columns, width, height] = size(from)?;
    resize(to, [rows, columns.saturating_sub(margin), width, height])
}

/// How many bytes of input wait to be read. In line mode, only whole lines count.
pub fn unread_bytes(terminal: impl AsFd) -> io::Result<usize> {
    Ok(rustix::io::ioctl_fionread(terminal)? as usize)
}

/// In a report, the bit that says that input was discarded (`TIOCPKT_FLUSHREAD`).
pub const INPUT_FLUSHED: u8 = 1;

/// From now on, a read from `master` gives a zero and then output, or one other byte as a report.
pub fn report_flushes(master: impl AsFd) -> io::Result<()> {
    // SAFETY: the call reads one live integer.
    checked(unsafe { libc::ioctl(master.as_fd().as_raw_fd(), libc::TIOCPKT, &1i32) }).map(drop)
}
