//! What a worker with a root of its own still needs from this machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cofferdam_files::{paths_in, resolve_existing_part};
use cofferdam_policy::Access;
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::setup::{SetupError, Step, failure};

use crate::entry;

const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];

/// What programs in `/usr` cannot do without, and what says nothing about this machine's owner.
const PUBLIC_SETTINGS: &[&str] = &[
    "/etc/R",
    "/etc/alternatives",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/matplotlibrc",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs/ca-certificates.crt",
];

pub struct OwnRoot {
    pub root: Root,
    /// The host's system, if there is no image.
    pub system: Vec<Entry>,
    pub executable: PathBuf,
    /// What the executable is linked to. An image has other libraries, or none.
    pub loader: PathBuf,
    pub libraries: Vec<PathBuf>,
}

impl OwnRoot {
    pub fn find(root: &Root) -> Result<Self, SetupError> {
        const STEP: &str = "find this executable's libraries";
        let maps = fs::read_to_string("/proc/self/maps").step(STEP)?;
        let mapped = maps.lines().filter_map(|line| line.get(line.find('/')?..));
        // After an upgrade, the new file is at the old one's path.
        let mapped: BTreeSet<&str> = mapped
            .map(|path| path.trim_end_matches(" (deleted)"))
            .collect();
        let is_named = |path: &&str, start: &str| {
            let name = path.rsplit('/').next().unwrap_or_default();
            name.starts_with(start) && name.contains(".so")
        };
        let loader = mapped.iter().find(|path| is_named(path, "ld-"));
        let libraries = mapped.iter().filter(|path| is_named(path, "lib"));
        Ok(Self {
            root: root.clone(),
            system: match root.image {
                Some(_) => Vec::new(),
                None => host_system(),
            },
            executable: fs::canonicalize("/proc/self/exe").step("find this executable")?,
            loader: loader
                .ok_or_else(|| failure(STEP, "it has no loader"))?
                .into(),
            libraries: libraries.map(PathBuf::from).collect(),
        })
    }
}

/// The programs and libraries of this machine, without its `/opt`, its homes or its own settings.
pub fn host_system() -> Vec<Entry> {
    let read_only = |path: &Path| {
        let source = path.canonicalize().ok()?.into();
        let access = Access::Read;
        Some(entry(path, Content::Host { source, access }))
    };
    let system = SYSTEM.iter().map(Path::new).filter_map(|path| {
        let link = path.read_link().ok();
        let link = link.map(|target| entry(path, Content::Link(target.into())));
        link.or_else(|| read_only(path))
    });
    let settings = PUBLIC_SETTINGS.iter().map(PathBuf::from);
    let settings = settings.chain(java_settings());
    system
        .chain(settings.filter_map(|path| read_only(&path)))
        .collect()
}

/// Nothing is masked in the host's system, so none of the files that are to be `kept` from a sandbox may lie there.
pub fn refuse_in_host_system<'a>(
    kept: impl IntoIterator<Item = &'a Path>,
) -> Result<(), SetupError> {
    let source = |entry: Entry| match entry.content {
        Content::Host { source, .. } => Some(source),
        _ => None,
    };
    let shown: Vec<_> = host_system().into_iter().filter_map(source).collect();
    for path in kept {
        let real = resolve_existing_part(path);
        if let Some(tree) = shown.iter().find(|tree| real.starts_with(tree)) {
            let step = format!("keep {} from the sandbox", path.display());
            return Err(failure(
                step,
                format_args!("every sandbox can read {tree}, so move it out of there"),
            ));
        }
    }
    Ok(())
}

/// Debian keeps a part of Java itself in `/etc`, beside a file that may hold passwords.
fn java_settings() -> Vec<PathBuf> {
    let links = paths_in("/usr/lib/jvm").flat_map(|version| {
        [
            "conf/security/java.security",
            "lib/jvm-amd64.cfg",
            "lib/jvm-aarch64.cfg",
        ]
        .map(|link| version.join(link))
    });
    let targets: BTreeSet<_> = links.filter_map(|link| link.read_link().ok()).collect();
    let policy = |file: PathBuf| match file.ends_with("java.security") {
        true => file.with_file_name(""),
        false => file,
    };
    let in_etc = targets.into_iter().filter(|path| path.starts_with("/etc"));
    in_etc
        .map(|file| policy(file).components().collect())
        .collect()
}
