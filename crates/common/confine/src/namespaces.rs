//! Creating namespaces.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_sys::descriptor::handle;
use cofferdam_sys::mount::{self, Forbid};
use cofferdam_sys::privilege::identity;
use nix::fcntl::{OFlag, openat};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{chdir, fchdir, pivot_root};

/// The host's `/proc`, kept at hand for after the root has changed.
pub struct Proc(OwnedFd);

impl Proc {
    /// Opens it.
    pub fn open() -> Result<Self, SetupError> {
        handle("/proc").map(Self).step("open /proc")
    }

    /// One that shows the processes of this pid namespace, and nothing else.
    pub fn create() -> Result<Self, SetupError> {
        mount::create(c"proc", &[(c"subset", b"pid")], Forbid::PROGRAMS)
            .map(Self)
            .step("mount a fresh /proc")
    }

    /// Opens the file `name` of this process.
    pub fn own(&self, name: &str, access: OFlag) -> io::Result<File> {
        Ok(openat(
            &self.0,
            format!("self/{name}").as_str(),
            access | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?
        .into())
    }

    /// Leaves this user namespace a part of the user's inotify instances and watches, which one
    /// tenant could otherwise take from all the others. Where `/proc/sys` is read-only, it cannot.
    pub(crate) fn share_inotify(&self) {
        for (name, most) in [("instances", "16"), ("watches", "16384")] {
            _ = self.set(&format!("../sys/user/max_inotify_{name}"), most);
        }
    }

    pub(crate) fn set(&self, name: &str, value: &str) -> io::Result<()> {
        self.own(name, OFlag::O_WRONLY)?.write_all(value.as_bytes())
    }
}

/// For [`enter_user`], to enter a user namespace alone.
pub const NO_OTHERS: CloneFlags = CloneFlags::empty();

/// Moves into a new user namespace, as the user and group `inner`, and into the `others`.
pub fn enter_user(proc: &Proc, inner: (u32, u32), others: CloneFlags) -> Result<(), SetupError> {
    let outer = identity();
    unshare(CloneFlags::CLONE_NEWUSER | others).step("create a user namespace")?;
    proc.set("setgroups", "deny")
        .and_then(|()| proc.set("uid_map", &format!("{} {} 1", inner.0, outer.0)))
        .and_then(|()| proc.set("gid_map", &format!("{} {} 1", inner.1, outer.1)))
        .step("map the user into a user namespace")
}

/// Creates the user, mount and pid namespaces that all of a run's workers descend from. The next
/// child of this process is process 1 there, and when it ends, so does every worker.
pub fn open_run(proc: &Proc) -> Result<(), SetupError> {
    enter_user(
        proc,
        identity(),
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID,
    )?;
    set_propagation(MsFlags::MS_PRIVATE).step("make the mounts private")
}

/// The same for a nested zygote, whose workers all have `view`. Its mounts cannot be undone from the
/// new user namespace, and the masks that are added to it later still arrive.
pub fn open_nested(proc: &Proc, view: OwnedFd) -> Result<(), SetupError> {
    setns(view, CloneFlags::CLONE_NEWNS).step("join the role's mount namespace")?;
    enter_user(
        proc,
        identity(),
        CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID,
    )
}

/// Sets how every mount of this namespace passes later mounts on.
pub(crate) fn set_propagation(kind: MsFlags) -> nix::Result<()> {
    let none = None::<&str>;
    nix::mount::mount(none, "/", none, MsFlags::MS_REC | kind, none)
}

/// A new, empty filesystem on top of the root, ready to be filled and pivoted to.
pub(crate) fn new_root() -> Result<OwnedFd, SetupError> {
    let root =
        mount::create(c"tmpfs", &[(c"mode", b"755")], Forbid::DEVICES).step("create a root")?;
    attach_root(root)
}

/// Puts `root` on top of the present one.
pub(crate) fn attach_root(root: OwnedFd) -> Result<OwnedFd, SetupError> {
    handle("/")
        .and_then(|old| mount::attach(&root, old))
        .step("attach the new root")?;
    Ok(root)
}

/// Makes `root` read-only and the root of this mount namespace, and drops all else.
pub(crate) fn pivot(root: impl AsFd) -> Result<(), SetupError> {
    mount::restrict(&root, Forbid::CHANGES).step("make the root read-only")?;
    pivot_writable(root)
}

/// The same, for a root that can be changed.
pub(crate) fn pivot_writable(root: impl AsFd) -> Result<(), SetupError> {
    fchdir(&root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .and_then(|()| chdir("/"))
        .step("change the root")
}

/// For the parts that the zygote does not fork: no files, no network, nothing shared.
pub fn isolate() -> Result<(), SetupError> {
    leave_host()?;
    pivot(new_root()?)
}

/// Moves into namespaces of this process's own, which still have the host's mounts.
pub(crate) fn leave_host() -> Result<(), SetupError> {
    let all = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    enter_user(&Proc::open()?, identity(), all)
}
