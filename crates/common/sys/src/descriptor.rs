//! Passing descriptors between processes, and opening paths without following links.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{checked, new_descriptor};

/// The most descriptors that the kernel lets one datagram carry.
pub const MAX_DESCRIPTORS: usize = 253;

/// Whether a call may sleep. It is chosen per call because a peer that shares the open file
/// could clear `O_NONBLOCK` and so stall an event loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Sleep until the call can finish.
    Yes,
    /// Fail with `WouldBlock` instead.
    No,
}

impl Wait {
    fn flags(self) -> MsgFlags {
        if self == Wait::No {
            MsgFlags::MSG_DONTWAIT
        } else {
            MsgFlags::empty()
        }
    }
}

/// One datagram, as [`receive`] found it.
pub struct Datagram {
    /// How much of the buffer was filled.
    pub length: usize,
    /// The descriptors that came with it.
    pub descriptors: Vec<OwnedFd>,
    /// The bytes did not fit the buffer.
    pub too_long: bool,
    /// Some descriptors were dropped, because this process has too many open.
    pub lost_descriptors: bool,
}

/// Sends one datagram with descriptors attached.
pub fn send(socket: BorrowedFd, bytes: &[u8], descriptors: &[RawFd], wait: Wait) -> io::Result<()> {
    let rights = [ControlMessage::ScmRights(descriptors)];
    let control = if descriptors.is_empty() {
        &[][..]
    } else {
        &rights
    };
    let flags = wait.flags() | MsgFlags::MSG_NOSIGNAL;
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(bytes)],
        control,
        flags,
        None,
    )?;
    Ok(())
}

/// Receives one datagram, and takes ownership of whatever descriptors arrive, even with a bad one.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8], wait: Wait) -> io::Result<Datagram> {
    // Words, for the alignment that a control header needs.
    let mut control = [0u64; 2 + MAX_DESCRIPTORS.div_ceil(2)];
    let mut vector = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    // SAFETY: all zeroes is a valid `msghdr`.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_iov = &mut vector;
    header.msg_iovlen = 1;
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = size_of_val(&control);

    let flags = wait.flags().bits() | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: the header points at live buffers, with their true lengths.
    let length = checked(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, flags) } as i64)?;

    let mut descriptors = Vec::new();
    // SAFETY: the kernel has just written these control messages, and each descriptor in them is
    // new to this process.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&header);
        while let Some(message) = next.as_ref() {
            if (message.cmsg_level, message.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let count = (message.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
                let first = libc::CMSG_DATA(next).cast::<RawFd>();
                descriptors
                    .extend((0..count).map(|index| OwnedFd::from_raw_fd(first.add(index).read())));
            }
            next = libc::CMSG_NXTHDR(&header, next);
        }
    }
    Ok(Datagram {
        length: length as usize,
        descriptors,
        too_long: header.msg_flags & libc::MSG_TRUNC != 0,
        lost_descriptors: header.msg_flags & libc::MSG_CTRUNC != 0,
    })
}

/// The kernel takes no longer path in one call.
pub const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize - 1;

/// A handle on `path` beneath `directory`, reached through no symbolic link. If the last component
/// is a link, the handle is on the link itself. A leading `/` stands for `directory`. The path may
/// be of any length.
pub fn handle_beneath(directory: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let open = |from: BorrowedFd, piece: &[u8], flags: OFlag| {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
        openat2(from, if piece.is_empty() { &b"."[..] } else { piece }, how)
    };
    let mut rest = path
        .strip_prefix("/")
        .unwrap_or(path)
        .as_os_str()
        .as_encoded_bytes();
    let mut reached: Option<OwnedFd> = None;
    loop {
        let from = reached.as_ref().map_or(directory.as_fd(), AsFd::as_fd);
        if rest.len() <= MAX_PATH_BYTES {
            return Ok(open(from, rest, OFlag::O_NOFOLLOW)?);
        }
        let slash = rest[..MAX_PATH_BYTES]
            .iter()
            .rposition(|byte| *byte == b'/');
        let slash = slash.ok_or(nix::Error::ENAMETOOLONG)?;
        reached = Some(open(from, &rest[..slash], OFlag::O_DIRECTORY)?);
        rest = &rest[slash + 1..];
    }
}

/// A handle on `path`, following links.
pub fn handle(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(nix::fcntl::open(
        path.as_ref(),
        OFlag::O_PATH | OFlag::O_CLOEXEC,
        nix::sys::stat::Mode::empty(),
    )?)
}

/// Closes everything above standard error. Only for the first moment of a freshly executed part,
/// which never returns to the code that may have opened something.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: no memory is involved, and by the contract above no owner will use these again.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// A copy of the descriptor `number`, if this process was started with it. All that this program
/// opens for itself is closed on exec, and so is never taken.
pub fn inherited(number: RawFd) -> Option<OwnedFd> {
    // SAFETY: neither call touches memory, and the second returns a new descriptor or -1.
    unsafe {
        let is_inherited = libc::fcntl(number, libc::F_GETFD) == 0;
        is_inherited
            .then(|| crate::new_descriptor(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0)).ok())?
    }
}

/// Has the current tokio runtime report when `descriptor` is ready for `interest`.
pub fn watch(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// Maps all of `file` as code, for the rest of this process's life.
pub fn map_as_code(file: &std::fs::File) -> io::Result<std::ptr::NonNull<[u8]>> {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap, mprotect};
    let length = std::num::NonZero::new(file.metadata()?.len() as usize)
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    let (code, flags) = (
        ProtFlags::PROT_READ | ProtFlags::PROT_EXEC,
        MapFlags::MAP_PRIVATE,
    );
    // SAFETY: each mapping is new, so nothing else refers to it, and the slice is as long as it is.
    unsafe {
        let start = mmap(None, length, code, flags, file, 0).or_else(|_| {
            // The file is on a filesystem that is mounted `noexec`.
            let start = nix::sys::mman::mmap_anonymous(
                None,
                length,
                ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
                flags,
            )?;
            std::os::unix::fs::FileExt::read_exact_at(
                file,
                std::slice::from_raw_parts_mut(start.as_ptr().cast(), length.get()),
                0,
            )?;
            io::Result::Ok(mprotect(start, length.get(), code).map(|()| start)?)
        })?;
        Ok(std::ptr::NonNull::slice_from_raw_parts(
            start.cast(),
            length.get(),
        ))
    }
}

/// Whether `error` says that this process, or the whole machine, can open no more files.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// A descriptor that is kept only to be given up. Without one, a listener that is out of
/// descriptors could not even take a connection in order to refuse it.
pub struct Spare(Option<OwnedFd>);

impl Spare {
    /// Takes one for `listener`, which must not block.
    pub fn reserve(listener: impl AsFd) -> Self {
        Self(listener.as_fd().try_clone_to_owned().ok())
    }

    /// Takes the next connection from `listener`, for `refuse`.
    pub fn refuse_next(&mut self, listener: impl AsFd, refuse: impl FnOnce(OwnedFd)) {
        self.0 = None;
        // SAFETY: no address is asked for, and the call returns a new descriptor.
        let accepted = unsafe {
            let (listener, flags) = (listener.as_fd().as_raw_fd(), libc::SOCK_CLOEXEC);
            new_descriptor(libc::accept4(
                listener,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                flags,
            ))
        };
        if let Ok(connection) = accepted {
            refuse(connection);
        }
        *self = Self::reserve(listener);
    }
}
