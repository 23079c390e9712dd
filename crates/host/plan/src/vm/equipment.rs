//! Finding what the distribution provides: QEMU, virtiofsd and a kernel.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::error::{QEMU, VmError};
use crate::vm::kernel::Kernel;

/// Where packages put virtiofsd, which is on nobody's PATH.
const VIRTIOFSD: [&str; 3] = [
    "/usr/libexec/virtiofsd",
    "/usr/lib/virtiofsd",
    "/usr/lib/qemu/virtiofsd",
];

/// All that a virtual machine is made from.
#[expect(missing_docs)]
pub struct Equipment {
    pub qemu: PathBuf,
    pub virtiofsd: PathBuf,
    pub(crate) kernel: Kernel,
}

impl Equipment {
    /// `program` looks a name up on PATH. The error names each package that is missing.
    pub fn find(
        kernel: Option<&Path>,
        program: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<Self, VmError> {
        if cfg!(not(target_arch = "x86_64")) {
            return Err(VmError::Architecture);
        }
        let qemu = program(QEMU).ok_or(VmError::NoQemu);
        let virtiofsd = VIRTIOFSD
            .iter()
            .map(PathBuf::from)
            .find(|path| path.is_file())
            .or_else(|| program("virtiofsd"));
        let virtiofsd = virtiofsd.ok_or(VmError::NoVirtiofsd);
        match (
            qemu,
            virtiofsd,
            kernel.map_or_else(Kernel::installed, Kernel::at),
        ) {
            (Ok(qemu), Ok(virtiofsd), Ok(kernel)) => Ok(Self {
                qemu,
                virtiofsd,
                kernel,
            }),
            (qemu, virtiofsd, kernel) => Err(VmError::Several(
                [qemu.err(), virtiofsd.err(), kernel.err()]
                    .into_iter()
                    .flatten()
                    .collect(),
            )),
        }
    }
}

/// Whether this user may open `/dev/kvm`. Only a boot shows whether it works.
pub fn has_kvm() -> bool {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_ok()
}
