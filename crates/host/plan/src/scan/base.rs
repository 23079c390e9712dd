//! What every role that runs programs can see: the system, the toolchains and a few devices.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::{Resolved, paths_in, resolve};
use cofferdam_policy::{Access, Role, Source};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_state::HostEnv;

use crate::entry;
use crate::scan::grants::Granted;
use crate::scan::host_files::HostFiles;
use crate::scan::network::{host_name, hosts};
use crate::scan::toolchains::{self, Toolchains};

pub const PROCESSORS: &str = "/sys/devices/system/cpu";

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix/store",
    // NixOS's links into it, which NIX_LD and LOCALE_ARCHIVE name.
    "/run/current-system/sw",
    // openSUSE's certificate authorities, which /etc/ssl links to.
    "/var/lib/ca-certificates",
    PROCESSORS,
];

/// Shut for everyone, since a group may be all that it takes to read them.
const PASSWORDS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
];

/// These hold hundreds of public entries and no secret, and listing them is most of the search.
const PUBLIC: &[&str] = &["/etc/alternatives", "/etc/fonts", "/etc/X11"];

pub const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Debug, Default)]
pub struct Base {
    pub granted: Vec<Granted>,
    /// What stays shut inside those grants.
    pub secrets: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Base {
    /// `more` are directories that count as if they were on PATH.
    pub fn find(host_env: &HostEnv, more: &[PathBuf], files: &HostFiles) -> Self {
        let granted = |what: &'static str| {
            move |tree: Resolved| Granted {
                links: tree.links,
                ..Granted::new(tree.path, Access::Read, Source::built_in(what))
            }
        };
        let system = SYSTEM
            .iter()
            .filter_map(|path| resolve(Path::new(path)).ok());
        let system = system.map(granted("the system's directories"));
        let names: Vec<PathBuf> = SYSTEM.iter().map(PathBuf::from).collect();
        let Toolchains {
            trees,
            credentials: mut secrets,
            variables,
        } = toolchains::find(host_env, more, &names, files.untrusted());

        secrets.extend(
            PASSWORDS
                .iter()
                .map(PathBuf::from)
                .filter(|path| path.symlink_metadata().is_ok()),
        );
        if cofferdam_sys::privilege::identity().0 == 0 {
            find_not_for_everyone(Path::new("/etc"), &mut secrets);
        }
        let toolchain = |tree: Resolved| {
            let is_in_project = files.is_in_project(&tree.path);
            let mut toolchain = granted("a toolchain on PATH")(tree);
            // The base is not searched for secrets, and a clone chooses what looks like a toolchain.
            if is_in_project {
                toolchain.grant.source = Source::Setting("PATH".into());
            }
            (!(is_in_project && files.is_hidden(&toolchain.grant.path))).then_some(toolchain)
        };
        let granted = system
            .chain(trees.into_iter().filter_map(toolchain))
            .collect();
        Self {
            granted,
            secrets,
            variables,
        }
    }
}

/// Root owns the system's secrets, and needs no capability to read its own files.
fn find_not_for_everyone(directory: &Path, found: &mut Vec<PathBuf>) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let Some(kind) = entry.file_type().ok().filter(|kind| !kind.is_symlink()) else {
            continue;
        };
        if entry
            .metadata()
            .is_ok_and(|status| status.mode() & 0o004 == 0)
        {
            found.push(entry.path());
        } else if kind.is_dir()
            && !PUBLIC
                .iter()
                .any(|skipped| entry.path() == Path::new(skipped))
        {
            find_not_for_everyone(&entry.path(), found);
        }
    }
}

/// `/dev` and `/proc`, which each worker then completes with mounts of its own.
pub fn kernel_entries() -> impl Iterator<Item = Entry> {
    let devices = DEVICES
        .iter()
        .filter(|path| Path::new(path).exists())
        .map(|path| entry(path, Content::Device));
    let links = DEVICE_LINKS
        .iter()
        .map(|(path, target)| entry(path, Content::Link(target.into())));
    let proc = entry(
        "/proc",
        Content::Host {
            source: "/proc".into(),
            access: Access::Write,
        },
    );
    devices
        .chain(links)
        .chain([entry("/dev/pts", Content::Directory), proc])
}

/// Files of `/etc` that must read differently inside.
pub fn stand_ins(
    host_env: &HostEnv,
    role: &Role,
    identity: (u32, u32),
    search_path: &str,
) -> Vec<Entry> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let name = host_env
        .variable("USER")
        .map_or("user".into(), |name| name.to_string_lossy());
    let mut files: Vec<(PathBuf, String)> = vec![
        ("/etc/resolv.conf".into(), "nameserver 127.0.0.1\n".into()),
        (
            "/etc/hosts".into(),
            hosts(&read("/etc/hosts"), &host_name(), role),
        ),
        // A login shell would otherwise forget the toolchains and the command roles.
        (
            "/etc/profile".into(),
            format!(
                "{}\nexport PATH='{}'\n",
                read("/etc/profile"),
                search_path.replace('\'', r"'\''")
            ),
        ),
    ];
    // The directory service that knows the user is out of reach.
    let (user, group) = identity;
    let account = format!(
        "{name}:x:{user}:{group}::{}:/bin/sh",
        host_env.home.display()
    );
    for (path, id, line) in [
        ("/etc/passwd", user, account),
        ("/etc/group", group, format!("{name}:x:{group}:")),
    ] {
        let known = read(path);
        if !known
            .lines()
            .any(|line| line.split(':').nth(2) == Some(&id.to_string()))
        {
            files.push((path.into(), format!("{known}{line}\n")));
        }
    }
    // Root's files seem to be nobody's in a user namespace, and ssh refuses to include such a file.
    if cofferdam_sys::privilege::identity().0 != 0 {
        let included = paths_in("/etc/ssh/ssh_config.d")
            .chain(["/etc/crypto-policies/back-ends/openssh.config".into()]);
        files.extend(
            included.filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?))),
        );
    }
    let existing = files
        .into_iter()
        .filter(|(path, _)| path.symlink_metadata().is_ok());
    existing
        .map(|(path, text)| entry(path, stand_in(text)))
        .collect()
}

pub fn stand_in(text: String) -> Content {
    Content::StandIn {
        length: text.len() as u64,
        bytes: text.into_bytes().into(),
        executable: false,
        modified: 0,
    }
}
