//! Recognising dependency trees and build directories. Each needs both its usual name and a file
//! that its tool writes there. A worker can arrange both, so this alone exempts nothing that an
//! earlier run has hidden or protected.

use std::path::Path;

use super::{EntryKind, name_of};

const BUILD_NAMES: &[&str] = &[
    ".build",
    ".next",
    ".nuxt",
    ".output",
    ".svelte-kit",
    ".terraform",
    ".tox",
    "_build",
    "build",
    "builddir",
    "dist",
    "out",
    "target",
];
const BUILD_PREFIXES: &[&str] = &["build-", "build_", "cmake-build-"];
const BUILD_MARKS: &[&str] = &[
    ".rustc_info.json",
    "BUILD_ID",
    "CACHEDIR.TAG",
    "CMakeCache.txt",
    "build-manifest.json",
    "build.ninja",
    "maven-status",
    "meson-private",
    "nitro.json",
    "workspace-state.json",
];
/// A directory's name, and a file that shows that a package manager fills all of it.
const VENDORED: &[(&str, &str)] = &[
    ("vendor", "autoload.php"),
    ("vendor", "modules.txt"),
    ("modules", "modules.json"),
];
/// In one package's own directory.
const PACKAGE_MARKS: &[&str] = &[".cargo-checksum.json", ".cargo-ok", "package.json"];
const ENVIRONMENT_MARKS: &[&str] = &["conda-meta", "pyvenv.cfg"];

/// Who seems to have made the entries of a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Maker {
    /// Nothing suggests a tool.
    #[default]
    User,
    /// Only a directory's name suggests a tool.
    Unsure,
    /// A build, which may have copied the user's files there.
    Build,
    /// A package manager.
    PackageManager,
    /// Git, which names files after branches, worktrees and submodules.
    Git,
}

/// What the directories on the way to one have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Generated {
    maker: Maker,
    is_among_packages: bool,
    is_in_environment: bool,
    is_cache: bool,
}

impl Generated {
    /// The same for `directory`, which is an entry of this one.
    pub fn enter(self, directory: &Path, entry: impl Fn(&str) -> Option<EntryKind>) -> Self {
        let name = str::from_utf8(name_of(directory)).unwrap_or_default();
        let parent = directory.parent().unwrap_or(directory);
        let has = |marks: &[&str]| marks.iter().any(|mark| entry(mark).is_some());
        let is_site = name == "site-packages"
            && [&b"python"[..], b"pypy"]
                .iter()
                .any(|start| name_of(parent).starts_with(start));
        let holds_packages =
            is_site || name == "node_modules" || directory.ends_with(".cargo/registry");
        let is_build = BUILD_NAMES.contains(&name)
            || BUILD_PREFIXES.iter().any(|start| name.starts_with(start));

        let is_installed = self.maker == Maker::PackageManager
            || (is_site && self.is_in_environment)
            || (self.is_among_packages && has(PACKAGE_MARKS))
            || (name_of(parent) == b"vendor" && has(&[".cargo-checksum.json"]))
            || VENDORED
                .iter()
                .any(|(usual, mark)| name == *usual && has(&[mark]));
        let maker = if is_installed {
            Maker::PackageManager
        } else if self.maker == Maker::Build
            || ((is_build || self.maker == Maker::Unsure) && has(BUILD_MARKS))
        {
            Maker::Build
        } else if is_build || holds_packages {
            Maker::Unsure
        } else {
            self.maker
        };
        Self {
            maker,
            is_among_packages: self.is_among_packages || holds_packages,
            is_in_environment: self.is_in_environment || (!is_installed && has(ENVIRONMENT_MARKS)),
            is_cache: self.is_cache
                || name == "__pycache__"
                || (name.ends_with("_cache") && has(&["CACHEDIR.TAG"])),
        }
    }

    pub fn is_recognised(self) -> bool {
        matches!(self.maker, Maker::Build | Maker::PackageManager)
            || self.is_among_packages
            || self.is_in_environment
            || self.is_cache
    }

    pub fn maker(self) -> Maker {
        self.maker
    }

    pub fn is_among_packages(self) -> bool {
        self.is_among_packages
    }
}
