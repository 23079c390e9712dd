//! Why a role cannot have a virtual machine.

use std::path::PathBuf;

use cofferdam_policy::OsPath;

pub const QEMU: &str = "qemu-system-x86_64";

/// Each names the cure, where there is one.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum VmError {
    #[error("that is supported only on x86-64")]
    Architecture,
    #[error("{QEMU} is not on PATH: install the package qemu-system-x86")]
    NoQemu,
    #[error(
        "there is no virtiofsd: install the package virtiofsd, or on Debian 12 qemu-system-common"
    )]
    NoVirtiofsd,
    #[error(
        "there is no kernel in /boot: install the package linux-image-cloud-amd64, or name one with --vm-kernel"
    )]
    NoKernel,
    #[error("the kernel {} cannot be used: {fault}", image.display())]
    Kernel { image: PathBuf, fault: KernelFault },
    #[error("the socket or pipe {0} cannot be passed to a guest")]
    Socket(OsPath),
    #[error("the device {0} cannot be passed to a guest")]
    Device(OsPath),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Several(Vec<VmError>),
}

#[derive(Debug, thiserror::Error)]
pub enum KernelFault {
    #[error("you may not read it; name a readable copy with --vm-kernel")]
    Unreadable,
    #[error("{}", cofferdam_protocol::setup::describe(.0))]
    Io(std::io::Error),
    #[error("{} has no modules.dep; run depmod", .0.display())]
    NoDependencies(PathBuf),
    #[error("it has no driver {0}")]
    NoDriver(&'static str),
}
