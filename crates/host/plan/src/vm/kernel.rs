//! The guest's kernel, and the modules that it needs in order to reach its monitor.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cofferdam_files::paths_in;

use super::error::{KernelFault, VmError};

/// The transport, the link and the files.
const DRIVERS: [&str; 3] = ["virtio_mmio", "virtio_console", "virtiofs"];

pub struct Kernel {
    pub image: PathBuf,
    /// In the order in which to load them.
    pub modules: Vec<PathBuf>,
}

impl Kernel {
    /// The newest that is installed and can be used. One that is made for guests boots sooner.
    pub fn installed() -> Result<Self, VmError> {
        let images =
            paths_in("/boot").filter(|path| path.to_string_lossy().starts_with("/boot/vmlinuz-"));
        let mut images: Vec<PathBuf> = images
            .chain(paths_in("/usr/lib/modules").map(|tree| tree.join("vmlinuz")))
            .filter(|path| path.exists())
            .collect();
        images.sort_by_cached_key(|path| {
            let name = path.to_string_lossy();
            let numbers = name
                .split(|each: char| !each.is_ascii_digit())
                .filter_map(|number| number.parse().ok());
            std::cmp::Reverse((numbers.collect::<Vec<u64>>(), name.contains("cloud")))
        });
        let mut tried: Vec<_> = images
            .iter()
            .map(|image| Self::at(image))
            .chain([Err(VmError::NoKernel)])
            .collect();
        tried.swap_remove(tried.iter().position(Result::is_ok).unwrap_or(0))
    }

    pub fn at(image: &Path) -> Result<Self, VmError> {
        let failed = |fault| VmError::Kernel {
            image: image.into(),
            fault,
        };
        let version = version(image).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => failed(KernelFault::Unreadable),
            _ => failed(KernelFault::Io(error)),
        })?;
        let image = image
            .canonicalize()
            .map_err(|error| failed(KernelFault::Io(error)))?;
        // Beside an unpacked package's /boot, or installed.
        let roots = image.ancestors().nth(2).into_iter().chain([Path::new("/")]);
        let trees = roots.flat_map(|root| {
            ["lib/modules", "usr/lib/modules"].map(|tree| root.join(tree).join(&version))
        });
        let modules = match trees.into_iter().find(|tree| tree.is_dir()) {
            Some(tree) => modules(&tree).map_err(failed)?,
            // It may have its drivers built in. If not, the guest will say so.
            None => Vec::new(),
        };
        Ok(Self { image, modules })
    }
}

/// The release that a bzImage names in its setup header.
fn version(image: &Path) -> io::Result<String> {
    let mut start = Vec::new();
    if fs::metadata(image)?.is_file() {
        File::open(image)?.take(128 << 10).read_to_end(&mut start)?;
    }
    let read = || {
        let [b'H', b'd', b'r', b'S', .., low, high] = *start.get(0x202..0x210)? else {
            return None;
        };
        let text = start.get(0x200 + usize::from(u16::from_le_bytes([low, high]))..)?;
        let release = str::from_utf8(text.split(|byte| b" \0".contains(byte)).next()?).ok()?;
        (!release.is_empty() && !release.contains('/')).then(|| release.into())
    };
    read().ok_or(io::Error::other(
        "it is not a bzImage, such as /boot/vmlinuz-*",
    ))
}

fn modules(tree: &Path) -> Result<Vec<PathBuf>, KernelFault> {
    let read = |name: &str| fs::read_to_string(tree.join(name));
    let dependencies = read("modules.dep").map_err(|_| KernelFault::NoDependencies(tree.into()))?;
    let (built_in, mut modules) = (read("modules.builtin").unwrap_or_default(), Vec::new());
    for driver in DRIVERS {
        let file = format!("/{driver}.ko");
        match dependencies
            .lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(module, _)| module.contains(&file))
        {
            Some((module, needed)) => {
                for path in needed
                    .split_whitespace()
                    .rev()
                    .chain([module])
                    .map(|path| tree.join(path))
                {
                    modules.extend((!modules.contains(&path)).then_some(path));
                }
            }
            None if built_in.contains(&file) => {}
            None => return Err(KernelFault::NoDriver(driver)),
        }
    }
    Ok(modules)
}
