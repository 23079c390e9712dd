//! The mounts that each worker has to itself: scratch space, `/proc` and terminals.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cofferdam_files::tree::is_directory;
use cofferdam_protocol::confinement::{Content, Profile, WorkerEnv};
use cofferdam_protocol::inside::PRIVATE;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_sys::descriptor::{handle, handle_beneath};
use cofferdam_sys::mount::{self, Forbid};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

use crate::view::{create, mount_point};

/// An inode costs about a kilobyte of kernel memory that `size` does not count.
const BYTES_PER_INODE: u64 = 4096;

/// Mounts one filesystem of `size` bytes behind all the scratch directories, and returns it.
/// `is_nested` says that the view's mounts come from an outer user namespace, and so cannot be moved.
pub fn mount_scratch(
    worker_env: &WorkerEnv,
    size: u64,
    is_nested: bool,
) -> Result<OwnedFd, SetupError> {
    let root = handle("/").step("open the root")?;
    // Scratch space is about to be mounted over these, so take hold of them first.
    let hold = |entry: &cofferdam_protocol::confinement::Entry| {
        handle_beneath(&root, &entry.path).step(format_args!("find {}", entry.path))
    };
    let held: Vec<OwnedFd> = worker_env
        .carried
        .iter()
        .map(hold)
        .collect::<Result<_, SetupError>>()?;

    let space = new_space(size).step("create scratch space")?;
    handle_beneath(&root, Path::new(PRIVATE))
        .and_then(|place| mount::attach(&space, place))
        .step("mount scratch space")?;
    for (index, path) in worker_env.scratch.iter().enumerate() {
        share(&space, &WorkerEnv::scratch_name(index), &root, path)
            .step(format_args!("mount a private {path}"))?;
    }
    for (entry, held) in worker_env.carried.iter().zip(held) {
        let carried = match entry.content {
            Content::Directory | Content::Link(_) | Content::File { .. } => {
                create(&root, &entry.path, &entry.content)
            }
            _ => is_directory(&held).and_then(|directory| {
                let held = if is_nested { mount::copy(held)? } else { held };
                mount::attach(&held, mount_point(&root, &entry.path, directory)?)
            }),
        };
        let step = format_args!("mount {}", entry.path);
        if carried
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            let cause = "it has been replaced or removed since the run began; grant the directory that it is in";
            return Err(failure(step, cause));
        }
        carried.step(step)?;
    }
    Ok(space)
}

fn new_space(size: u64) -> io::Result<OwnedFd> {
    let (bytes, inodes) = (
        size.to_string(),
        (size / BYTES_PER_INODE + 1024).to_string(),
    );
    let options = [
        (c"mode", &b"755"[..]),
        (c"size", bytes.as_bytes()),
        (c"nr_inodes", inodes.as_bytes()),
    ];
    mount::create(c"tmpfs", &options, Forbid::DEVICES)
}

fn share(space: &OwnedFd, name: &str, root: &OwnedFd, path: &Path) -> io::Result<()> {
    let directory = mount_point(space, Path::new(name), true)?;
    if path.ends_with("tmp") || path.ends_with("shm") {
        fchmodat(
            space,
            name,
            Mode::from_bits_truncate(0o1777),
            FchmodatFlags::FollowSymlink,
        )?;
    }
    mount::attach(mount::copy(directory)?, mount_point(root, path, true)?)
}

/// Gives the worker terminals of its own to allocate.
pub fn mount_terminals() -> Result<(), SetupError> {
    let options = [(c"ptmxmode", &b"666"[..]), (c"mode", b"620")];
    let terminals = mount::create(c"devpts", &options, Forbid::PROGRAMS);
    terminals
        .and_then(|terminals| mount::attach(terminals, handle("/dev/pts")?))
        .step("mount /dev/pts")
}

/// Mounts over the host's `/proc`, which the kernel wants to see in a namespace before it mounts another.
pub fn mount_proc(profile: Profile) -> Result<(), SetupError> {
    let proc = mount::create(c"proc", &[], Forbid::PROGRAMS).step("mount a fresh /proc")?;
    handle("/proc")
        .and_then(|place| mount::attach(&proc, place))
        .step("mount a fresh /proc")?;
    // Root owns the kernel's settings there, and needs no capability to change them.
    let protected = match (nix::unistd::geteuid().is_root(), profile) {
        (true, Profile::NestedPrograms) => protect_all_but_processes(),
        // A guest's root can name any path of its monitor's, such as that of a process's memory.
        (true, _) | (_, Profile::Monitor) => mount::restrict(&proc, Forbid::CHANGES),
        (false, _) => Ok(()),
    };
    protected.step("make /proc read-only")
}

/// Programs use this id to tell whether those that wrote their lock files can still be running.
pub fn mount_boot_id() -> io::Result<()> {
    let own = Path::new(PRIVATE).join("boot_id");
    std::fs::write(&own, std::fs::read("/proc/sys/kernel/random/uuid")?)?;
    mount::attach(
        mount::copy(handle(own)?)?,
        handle("/proc/sys/kernel/random/boot_id")?,
    )
}

/// A nested sandbox has to write its `uid_map`.
fn protect_all_but_processes() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        if !entry.file_type()?.is_symlink()
            && !entry
                .file_name()
                .as_encoded_bytes()
                .iter()
                .all(u8::is_ascii_digit)
        {
            let place = handle(entry.path())?;
            let mask = mount::copy(&place)?;
            mount::restrict_tree(&mask, Forbid::CHANGES)?;
            mount::attach(mask, place)?;
        }
    }
    Ok(())
}
