//! Following a path to where it leads, and remembering the links on the way.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::tree::ShortPath;

const MAX_LINKS: usize = 40;

/// A path with no links in it, and those that the original went through.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// Where it leads.
    pub path: PathBuf,
    /// Each link and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Resolves the absolute `path`, which must exist.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut resolved = Resolved {
        path: "/".into(),
        links: Vec::new(),
    };
    let mut pending = reversed(path);
    while let Some(name) = pending.pop() {
        if name == ".." {
            resolved.path.pop();
            continue;
        }
        if name == "/" {
            resolved.path = name.into();
            continue;
        }
        let next: PathBuf = resolved.path.join(name).components().collect();
        match ShortPath::to(&next).and_then(|short| short.read_link()) {
            Ok(_) if resolved.links.len() == MAX_LINKS => return Err(nix::Error::ELOOP.into()),
            Ok(target) => {
                pending.extend(reversed(&target));
                resolved.links.push((next, target));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => resolved.path = next,
            Err(error) => return Err(error),
        }
    }
    Ok(resolved)
}

/// Where the absolute `path` leads, or would lead if the rest of it were created.
pub fn resolve_existing_part(path: &Path) -> PathBuf {
    let through = |existing: &Path| {
        Some(
            existing
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(existing).ok()?),
        )
    };
    let whole = path.ancestors().find_map(through).unwrap_or(path.into());
    cofferdam_policy::OsPath::from(whole).without_dots()
}

/// Whether `path` is one of `trees` or inside one.
pub fn is_within<P: AsRef<Path>>(path: &Path, trees: impl IntoIterator<Item = P>) -> bool {
    trees.into_iter().any(|tree| path.starts_with(tree))
}

/// Those of `paths` that are inside no other.
pub fn outermost(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = paths.into_iter().collect();
    // The order of `Path` itself, which is slow to compute: a separator comes before any other byte.
    let key = |path: &PathBuf| -> Vec<u8> {
        path.as_os_str()
            .as_encoded_bytes()
            .iter()
            .map(|byte| if *byte == b'/' { 0 } else { *byte })
            .collect()
    };
    paths.sort_by_cached_key(key);
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}
