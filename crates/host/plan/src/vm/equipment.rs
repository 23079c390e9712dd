//! Finding what the distribution provides: QEMU, virtiofsd and a kernel.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::vm::kernel::Kernel;

const QEMU: &str = "qemu-system-x86_64";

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
    ) -> Result<Self, String> {
        if cfg!(not(target_arch = "x86_64")) {
            return Err("that is supported only on x86-64".into());
        }
        let qemu = program(QEMU).ok_or(format!(
            "{QEMU} is not on PATH: install the package qemu-system-x86"
        ));
        let virtiofsd = VIRTIOFSD
            .iter()
            .map(PathBuf::from)
            .find(|path| path.is_file())
            .or_else(|| program("virtiofsd"));
        let virtiofsd = virtiofsd.ok_or(
            "there is no virtiofsd: install the package virtiofsd, or on Debian 12 qemu-system-common".into(),
        );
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
            (qemu, virtiofsd, kernel) => Err([qemu.err(), virtiofsd.err(), kernel.err()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("; ")),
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
