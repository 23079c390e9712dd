//! The mount calls that work on descriptors, so that no path is looked up twice.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::null;

use crate::{checked, new_descriptor};

const FSCONFIG_SET_FLAG: u32 = 0;
const FSCONFIG_SET_STRING: u32 = 1;
const FSCONFIG_CMD_CREATE: u32 = 6;
const CLOEXEC: u32 = 1;

/// What a mount forbids. Set-user-ID bits are always ignored.
#[derive(Clone, Copy)]
pub struct Forbid(u64);

impl Forbid {
    /// Opening a device.
    pub const DEVICES: Self = Self(libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV);
    /// Changing anything. Writing to a device is no change.
    pub const CHANGES: Self = Self(libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_RDONLY);
    /// Both of these.
    pub const DEVICES_AND_CHANGES: Self = Self(Self::DEVICES.0 | Self::CHANGES.0);
    /// Running a program.
    pub const PROGRAMS: Self = Self(libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NOEXEC);
}

/// A new, unattached filesystem of the type `kind`. An option with an empty value is a flag.
pub fn create(kind: &CStr, options: &[(&CStr, &[u8])], forbid: Forbid) -> io::Result<OwnedFd> {
    // SAFETY: `kind` is a C string, and the call returns a new descriptor.
    let context = unsafe { new_descriptor(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), CLOEXEC)) }?;
    let configure = |command: u32, key: Option<&CStr>, value: Option<&CStr>| {
        let [key, value] = [key, value].map(|text| text.map_or(null(), CStr::as_ptr));
        // SAFETY: each pointer is null or a C string.
        checked(unsafe { libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), command, key, value, 0) })
    };
    for &(key, value) in options {
        match value {
            [] => configure(FSCONFIG_SET_FLAG, Some(key), None)?,
            _ => configure(FSCONFIG_SET_STRING, Some(key), Some(&CString::new(value)?))?,
        };
    }
    configure(FSCONFIG_CMD_CREATE, None, None)?;
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOEXEC, forbid.0)) }
}

/// An unattached copy of the tree at `source`, with everything that is mounted beneath it.
pub fn copy(source: impl AsFd) -> io::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE
        | libc::OPEN_TREE_CLOEXEC
        | (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW) as u32;
    let source = source.as_fd().as_raw_fd();
    // SAFETY: the path is a C string, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_open_tree, source, c"".as_ptr(), flags)) }
}

/// Adds a restriction to `mount` and everything mounted beneath it.
pub fn restrict_tree(mount: impl AsFd, forbid: Forbid) -> io::Result<()> {
    set_attributes(mount, forbid, 0, libc::AT_RECURSIVE)
}

/// Adds a restriction to `mount` alone.
pub fn restrict(mount: impl AsFd, forbid: Forbid) -> io::Result<()> {
    set_attributes(mount, forbid, 0, 0)
}

/// Has nothing that is mounted in this tree appear anywhere else, nor the reverse.
pub fn make_private(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, Forbid(0), libc::MS_PRIVATE, libc::AT_RECURSIVE)
}

fn set_attributes(mount: impl AsFd, forbid: Forbid, propagation: u64, flags: i32) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: forbid.0, attr_clr: 0, propagation, userns_fd: 0 };
    let (mount, flags) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    let size = size_of_val(&attributes);
    // SAFETY: the path is a C string, and `attributes` is live and of that size.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

/// Attaches or moves `mount` on top of `target`.
pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let (mount, target, empty) = (mount.as_fd().as_raw_fd(), target.as_fd().as_raw_fd(), c"".as_ptr());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are C strings.
    checked(unsafe { libc::syscall(libc::SYS_move_mount, mount, empty, target, empty, flags) }).map(drop)
}
