//! From a kernel that has just started to one that has the role's files and a stream to its monitor.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::vm::{MODULES, SHARE, SHARE_TAG};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::unistd::{chdir, chroot};

const MODULE_IS_COMPRESSED: ModuleInitFlags = ModuleInitFlags::from_bits_retain(4);

/// Returns the port that leads to the monitor.
pub fn boot() -> Result<File, SetupError> {
    let mut modules: Vec<PathBuf> = Path::new(MODULES)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    modules.sort();
    for module in modules {
        let flags = if module.extension() == Some("ko".as_ref()) {
            ModuleInitFlags::empty()
        } else {
            MODULE_IS_COMPRESSED
        };
        File::open(&module)
            .and_then(|file| Ok(finit_module(file, c"", flags)?))
            .step(format_args!("load {}", module.display()))?;
    }
    // The sandbox changes its root by pivoting, which cannot be done from an initramfs.
    attach("tmpfs", "tmpfs", "/root")?;
    let moved = chdir("/root")
        .and_then(|()| mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>));
    moved
        .and_then(|()| chroot("."))
        .step("leave the initramfs")?;
    for (kind, place) in [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("cgroup2", "/sys/fs/cgroup"),
        ("devtmpfs", "/dev"),
    ] {
        attach(kind, kind, place)?;
    }
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids")
        .step("switch cgroups on")?;
    attach("virtiofs", SHARE_TAG, SHARE)?;

    // The driver makes the device a moment after it is loaded.
    for _ in 0..5000 {
        let mut devices = fs::read_dir("/dev").step("list the devices")?.flatten();
        let port = devices.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vport"));
        match port.map(|port| File::options().read(true).write(true).open(port.path())) {
            Some(Ok(port)) => return Ok(port),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    Err(failure(
        "reach the monitor",
        "the kernel has no virtio_console driver",
    ))
}

fn attach(kind: &str, source: &str, place: &str) -> Result<(), SetupError> {
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(place)?;
        Ok(mount(
            Some(source),
            place,
            Some(kind),
            MsFlags::MS_NOSUID,
            None::<&str>,
        )?)
    };
    attempt().step(format_args!(
        "mount {kind}, which the kernel must have built in or as a module"
    ))
}
