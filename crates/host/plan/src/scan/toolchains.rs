//! The toolchains on PATH, without the rest of the home that they usually live in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_files::{Resolved, is_within, paths_in, resolve};
use cofferdam_settings::{Directory, tools};
use cofferdam_state::HostEnv;

/// A directory with one of these is an installation, and all of it is needed.
const INSTALLATION_MARKS: &[&str] = &[
    "conda-meta",
    "Cellar",
    "include/node",
    "installs",
    "lib/node_modules",
    "lib/rustlib",
    "pkg/tool",
    "pyvenv.cfg",
    "release",
    "tools/image",
    "versions",
];

const INTERPRETER_MARKS: &[&str] = &["conda-meta", "include/node"];

/// Beside any other `bin`, only these.
const BESIDE_BIN: &[&str] = &["include", "lib", "lib64", "libexec", "share"];

/// Where installations keep registry passwords.
const CREDENTIALS: &[&str] = &[
    ".condarc",
    "condarc",
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
];

#[derive(Debug, Default)]
pub struct Toolchains {
    pub trees: Vec<Resolved>,
    pub credentials: Vec<PathBuf>,
    /// Variables that let managers find their toolchains when HOME is not where it was.
    pub variables: Vec<(&'static str, OsString)>,
}

/// Who chose a `bin` directory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BinOrigin {
    /// It is on the user's PATH.
    Path,
    /// A link of the user's leads there.
    Link,
    /// A link that a worker or a repository could have made leads there.
    UntrustedLink,
}

struct Finder<'a> {
    host_env: &'a HostEnv,
    system: &'a [PathBuf],
    untrusted: &'a [PathBuf],
    visited: Vec<PathBuf>,
    found: Toolchains,
}

pub fn find(
    host_env: &HostEnv,
    more: &[PathBuf],
    system: &[PathBuf],
    untrusted: &[PathBuf],
) -> Toolchains {
    let mut finder = Finder {
        host_env,
        system,
        untrusted,
        visited: Vec::new(),
        found: Toolchains::default(),
    };
    let mut entries = host_env.search_path();
    entries.retain(|entry| !is_on_windows_drive(entry));
    entries
        .iter()
        .chain(more)
        .for_each(|entry| finder.add_bin(entry, BinOrigin::Path));
    let is_installed = |program: &String| entries.iter().any(|entry| entry.join(program).exists());
    for directory in tools().values().flat_map(|tool| &tool.directories) {
        let named = directory
            .variable
            .as_ref()
            .and_then(|name| host_env.variable(name));
        let usual = || {
            directory
                .usual
                .as_ref()
                .map(|usual| host_env.home.join(usual).into_os_string())
        };
        let Some(value) = named.map(OsString::from).or_else(usual) else {
            continue;
        };
        let places: Vec<_> = std::env::split_paths(&value)
            .filter(|place| place.is_absolute() && place.is_dir())
            .collect();
        if !places.is_empty() && directory.program.as_ref().is_none_or(is_installed) {
            places
                .iter()
                .for_each(|place| finder.add_directory(place, directory));
            finder
                .found
                .variables
                .extend(directory.variable.as_deref().map(|name| (name, value)));
        }
    }
    finder.found
}

impl Finder<'_> {
    /// Whether `path` holds much more than programs.
    fn is_too_wide(&self, path: &Path) -> bool {
        let HostEnv {
            home, directory, ..
        } = self.host_env;
        let shared = [
            home.join(".local/share"),
            home.join(".config"),
            "/tmp".into(),
            "/var/tmp".into(),
            "/run/user".into(),
        ];
        shared
            .iter()
            .chain([directory])
            .any(|wide| wide.starts_with(path))
            || is_within(path, ["/proc", "/dev", "/sys"])
    }

    /// A worker or a repository may have made any link in these places, so none is followed.
    fn resolve(&self, path: &Path) -> Option<Resolved> {
        resolve(path).ok().filter(|resolved| {
            !resolved
                .links
                .iter()
                .any(|(link, _)| is_within(link, self.untrusted))
        })
    }

    fn add(&mut self, path: &Path) {
        let tree = self
            .resolve(path)
            .filter(|tree| !self.is_too_wide(&tree.path));
        self.found.trees.extend(tree);
    }

    fn add_directory(&mut self, place: &Path, directory: &Directory) {
        if directory.parts.is_empty() {
            self.add(place);
        }
        directory
            .parts
            .iter()
            .for_each(|part| self.add(&place.join(part)));
        let holder = directory
            .installations
            .iter()
            .flat_map(|part| paths_in(place.join(part)));
        for installation in holder.filter_map(|path| path.canonicalize().ok()) {
            self.hide_credentials(&installation);
        }
    }

    fn hide_credentials(&mut self, installation: &Path) {
        let credentials = CREDENTIALS.iter().map(|name| installation.join(name));
        self.found
            .credentials
            .extend(credentials.filter(|path| path.is_file()));
    }

    /// Unless the user put `bin` on PATH, it counts only as part of an installation.
    fn add_bin(&mut self, bin: &Path, origin: BinOrigin) {
        let is_on_path = origin == BinOrigin::Path;
        if is_within(bin, self.system) || self.visited.iter().any(|visited| visited == bin) {
            return;
        }
        self.visited.push(bin.into());
        let Some(Resolved { path: real, .. }) = self.resolve(bin) else {
            return;
        };
        let prefix = real.parent().filter(|_| {
            ["bin", "sbin", "shims", "condabin"]
                .iter()
                .any(|name| real.ends_with(name))
        });
        let is_installation = |prefix: &&Path| {
            let has_python = || real.join("python3").exists() && prefix.join("lib").is_dir();
            let has = |marks: &[&str]| marks.iter().any(|mark| prefix.join(mark).exists());
            !self.is_too_wide(prefix)
                && match origin {
                    // Only an interpreter, which is what an environment links to, and never another project.
                    BinOrigin::UntrustedLink => {
                        (has(INTERPRETER_MARKS) || has_python()) && !has(&["pyvenv.cfg", ".git"])
                    }
                    BinOrigin::Path | BinOrigin::Link => has(INSTALLATION_MARKS) || has_python(),
                }
        };
        match (prefix.filter(is_installation), prefix) {
            (Some(prefix), _) => {
                self.add(prefix);
                self.hide_credentials(prefix);
            }
            (None, _) if !is_on_path => return,
            (None, Some(prefix)) if prefix != self.host_env.home => BESIDE_BIN
                .iter()
                .for_each(|name| self.add(&prefix.join(name))),
            (None, _) => {}
        }
        self.add(bin);
        let is_untrusted = origin == BinOrigin::UntrustedLink || is_within(&real, self.untrusted);
        let next = if is_untrusted {
            BinOrigin::UntrustedLink
        } else {
            BinOrigin::Link
        };
        self.follow_links(&real, next, is_on_path && !is_untrusted);
    }

    /// Installers such as pipx put a link on PATH, and an environment links to its interpreter.
    fn follow_links(&mut self, bin: &Path, origin: BinOrigin, is_trusted: bool) {
        let entries = bin.read_dir().into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Ok(target) = link.path().read_link() else {
                continue;
            };
            if target.components().count() == 1 {
                continue;
            }
            let target = cofferdam_policy::OsPath::from(bin.join(target)).without_dots();
            self.add_bin(target.parent().unwrap_or(bin), origin);
            if is_trusted && !is_within(&target, self.system) && target.is_file() {
                self.add(package_around(&target).unwrap_or(&target));
                self.add(&target);
            }
        }
    }
}

/// The directory with the libraries and helper programs that `program` loads from beside itself.
fn package_around(program: &Path) -> Option<&Path> {
    let modules = program
        .ancestors()
        .filter(|each| each.ends_with("node_modules"))
        .last();
    modules.or_else(|| {
        program
            .ancestors()
            .skip(1)
            .take(2)
            .find(|each| each.join("codex-package.json").is_file())
    })
}

/// WSL adds the Windows PATH to Linux's. Those programs cannot run inside, and lie beside the user's data.
fn is_on_windows_drive(entry: &Path) -> bool {
    let Some(letter) = entry
        .strip_prefix("/mnt")
        .ok()
        .and_then(|rest| rest.iter().next())
    else {
        return false;
    };
    let is_wsl = || {
        std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .is_ok_and(|release| release.contains("WSL"))
    };
    let has_windows = || {
        ["Windows", "WINDOWS", "Users"]
            .iter()
            .any(|name| Path::new("/mnt").join(letter).join(name).is_dir())
    };
    letter.len() == 1 && (has_windows() || is_wsl())
}
