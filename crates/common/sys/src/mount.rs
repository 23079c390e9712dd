//! The mount calls that work on descriptors, so that no path is looked up twice.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
    fsconfig_create, fsconfig_reconfigure, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen,
    fspick, move_mount, open_tree,
};

use crate::checked;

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
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            [] => fsconfig_set_flag(&context, key)?,
            _ => fsconfig_set_string(&context, key, value)?,
        }
    }
    fsconfig_create(&context)?;
    Ok(fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::from_bits_retain(forbid.0 as u32),
    )?)
}

/// An unattached copy of the tree at `source`, with everything that is mounted beneath it.
pub fn copy(source: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(open_tree(source, c"", flags)?)
}

/// Adds a restriction to `mount` and everything mounted beneath it.
pub fn restrict_tree(mount: impl AsFd, forbid: Forbid) -> io::Result<()> {
    set_attributes(mount, [forbid.0, 0, 0], libc::AT_RECURSIVE)
}

/// Adds a restriction to `mount` alone.
pub fn restrict(mount: impl AsFd, forbid: Forbid) -> io::Result<()> {
    set_attributes(mount, [forbid.0, 0, 0], 0)
}

/// Makes `mount` alone writable again.
pub fn allow_changes(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, [0, libc::MOUNT_ATTR_RDONLY, 0], 0)
}

/// Has this copy of a tree get what is later mounted in the original, and not the reverse.
pub fn make_follow(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, [0, 0, libc::MS_SLAVE], libc::AT_RECURSIVE)
}

/// Has nothing that is mounted in this tree appear anywhere else, nor the reverse.
pub fn make_private(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, [0, 0, libc::MS_PRIVATE], libc::AT_RECURSIVE)
}

/// `rustix` has no `mount_setattr`.
fn set_attributes(
    mount: impl AsFd,
    [attr_set, attr_clr, propagation]: [u64; 3],
    flags: i32,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set,
        attr_clr,
        propagation,
        userns_fd: 0,
    };
    let (mount, flags) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    let size = size_of_val(&attributes);
    // SAFETY: the path is a C string, and `attributes` is live and of that size.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount,
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    })
    .map(drop)
}

/// Attaches or moves `mount` on top of `target`.
pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, c"", target, c"", flags)?)
}

/// Has the filesystem of `mount` drop the names that it has cached and nobody is using, as any
/// reconfiguration does. An overlay then shows the files that were replaced beneath it.
pub fn forget_lookups(mount: impl AsFd) -> io::Result<()> {
    let context = fspick(
        mount,
        c"",
        FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH,
    )?;
    Ok(fsconfig_reconfigure(context)?)
}
