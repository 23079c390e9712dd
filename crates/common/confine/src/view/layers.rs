//! Overlays, and a root that is made of one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use cofferdam_policy::OsPath;
use cofferdam_protocol::confinement::Content;
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_sys::descriptor::handle_beneath;
use cofferdam_sys::mount::{self, Forbid};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::mount_point;
use crate::namespaces;

/// An unattached overlay. The first of `lower` is on top.
pub fn overlay(lower: &[OwnedFd], upper: &OwnedFd, work: &OwnedFd) -> io::Result<OwnedFd> {
    let name = |layer: &OwnedFd| format!("/proc/self/fd/{}", layer.as_raw_fd());
    let lower = Vec::from_iter(lower.iter().map(name)).join(":");
    let (upper, work) = (name(upper), name(work));
    // Unless it is volatile, unmounting an overlay syncs the whole filesystem beneath it.
    let options = [
        (c"lowerdir", lower.as_bytes()),
        (c"upperdir", upper.as_bytes()),
        (c"workdir", work.as_bytes()),
        (c"userxattr", b""),
        (c"volatile", b""),
    ];
    let overlay = mount::create(c"overlay", &options, Forbid::DEVICES)?;
    // If the kernel cannot make its work directory, it mounts read-only and reports no error.
    if fstatvfs(&overlay)?.flags().contains(FsFlags::ST_RDONLY) {
        return Err(io::Error::other(
            "the disk that takes its changes is full or read-only",
        ));
    }
    Ok(overlay)
}

/// The same, from paths beneath `host`.
pub fn stack(host: &OwnedFd, lower: &[OsPath], upper: &Path, work: &Path) -> io::Result<OwnedFd> {
    let open = |path: &Path| handle_beneath(host, path);
    let lower = lower.iter().map(|path| open(path));
    let lower: Vec<_> = lower.collect::<io::Result<_>>()?;
    overlay(&lower, &open(upper)?, &open(work)?)
}

/// Attaches `content` as the new root. Also returns the filesystems that take Cofferdam's own
/// entries, so that an image cannot supply those, and they never reach the disk.
pub fn writable_root(
    host: &OwnedFd,
    content: &Content,
) -> Result<(OwnedFd, Vec<OwnedFd>), SetupError> {
    let root = match content {
        Content::Stack { lower, upper, work } => stack(host, lower, upper, work),
        Content::Host { source, .. } => handle_beneath(host, source).and_then(mount::copy),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    };
    let root = namespaces::attach_root(root.step("mount the root as an overlay")?)?;
    let in_memory = |path: &&str| {
        let mounted = || {
            let memory = mount::create(c"tmpfs", &[(c"mode", b"755")], Forbid::DEVICES)?;
            mount::attach(&memory, mount_point(&root, Path::new(path), true)?)?;
            io::Result::Ok(memory)
        };
        mounted().step(format_args!("mount {path}"))
    };
    let own = [OWN, "/dev"].iter().map(in_memory);
    let own = own.collect::<Result<_, _>>()?;
    Ok((root, own))
}
