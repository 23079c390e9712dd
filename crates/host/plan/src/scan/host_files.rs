//! Reading the user's files on a worker's behalf.
//!
//! The supervisor can read anything, so it must not be steered to a file by a link that a worker
//! or a cloned repository could have made.

use std::io;
use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, outermost, read_through_no_link, resolve, resolve_existing_part};
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree};
use cofferdam_policy::{Glob, Policy};
use cofferdam_state::HostEnv;

/// Knows which parts of the disk someone other than the user may have written.
pub struct HostFiles {
    home: PathBuf,
    /// What any role may write, or may ask to.
    writable: Vec<PathBuf>,
    /// Unless it holds the whole home.
    project: Option<PathBuf>,
    /// Both of those.
    untrusted: Vec<PathBuf>,
    own_state: Vec<PathBuf>,
    hide: Vec<Glob>,
}

impl HostFiles {
    pub(crate) fn new(
        host_env: &HostEnv,
        policy: &Policy,
        granted: &[PathBuf],
        project: &Path,
    ) -> Self {
        let real = |path: &cofferdam_policy::OsPath| resolve_existing_part(&host_env.anchor(path));
        let roles = || policy.roles.values();
        let on_request = roles()
            .flat_map(|role| &role.grants.may_ask.write)
            .map(|path| real(path));
        let writable = outermost(granted.iter().cloned().chain(on_request));
        let project = (!host_env.home.starts_with(project)).then(|| project.to_owned());
        Self {
            home: host_env.home.clone(),
            untrusted: outermost(writable.iter().cloned().chain(project.clone())),
            project,
            writable,
            own_state: host_env.own_directories(),
            hide: roles()
                .flat_map(|role| &role.grants.hide)
                .map(|glob| glob.anchored(real))
                .collect(),
        }
    }

    pub(crate) fn untrusted(&self) -> &[PathBuf] {
        &self.untrusted
    }

    pub(crate) fn is_in_project(&self, real: &Path) -> bool {
        is_within(real, &self.project)
    }

    /// Whether a worker could change `path`, or where it leads, now or after asking.
    pub fn is_writable(&self, path: &Path) -> bool {
        passes_through(path, &self.writable)
    }

    /// Whether a worker could change something in the directory at `real`, which has no link in it.
    pub(crate) fn has_writable_part(&self, real: &Path) -> bool {
        self.writable.iter().any(|tree| tree.starts_with(real))
    }

    /// Whether it is writable, or came with the project.
    pub fn is_untrusted(&self, path: &Path) -> bool {
        passes_through(path, &self.untrusted)
    }

    /// Whether `path` would be hidden in a granted tree.
    pub(crate) fn is_hidden(&self, path: &Path) -> bool {
        let tree = Tree {
            root: Path::new("/"),
            home: &self.home,
            entry: &|_| None,
        };
        let kind = if path.is_dir() {
            EntryKind::Directory
        } else {
            EntryKind::Other
        };
        matches!(tree.classify(path, kind).0, PathClass::Secret(_))
            || self.is_hidden_by_policy(path)
    }

    /// Whether it is hidden whatever its name, so that not even a filtered copy may be shown.
    pub(crate) fn is_hidden_by_policy(&self, path: &Path) -> bool {
        is_within(path, &self.own_state)
            || path
                .ancestors()
                .any(|each| self.hide.iter().any(|glob| glob.matches(each)))
    }

    /// Where `path` leads, unless a link takes it somewhere that the user may not have meant.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let resolved = resolve(path)?;
        for (link, _) in &resolved.links {
            let Some(tree) = self.untrusted.iter().find(|tree| link.starts_with(tree)) else {
                continue;
            };
            if !resolved.path.starts_with(tree) || self.is_hidden(&resolved.path) {
                let cause = "is a link that a worker or the repository may have made";
                return Err(io::Error::other(format!("{} {cause}", link.display())));
            }
        }
        Ok(resolved.path)
    }

    /// The content of a file that the user named, for a worker to have.
    pub fn read(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        read_through_no_link(&self.resolve(path)?, most)
    }

    /// The same, for a file that is copied in whole, and so must not be a secret.
    pub(crate) fn read_unless_hidden(&self, path: &Path, most: u64) -> io::Result<Vec<u8>> {
        let real = self.resolve(path)?;
        if self.is_hidden(&real) {
            return Err(io::Error::other(format!("{} is hidden", real.display())));
        }
        read_through_no_link(&real, most)
    }
}

fn passes_through(path: &Path, trees: &[PathBuf]) -> bool {
    let Some(resolved) = path.ancestors().find_map(|existing| resolve(existing).ok()) else {
        return false;
    };
    let links = resolved.links.iter().map(|(link, _)| link.as_path());
    links
        .chain([path, &resolved.path])
        .any(|each| is_within(each, trees))
}
