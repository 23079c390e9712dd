//! From an overlay's upper layer to a list of changes.

use std::io;
use std::ops::Bound;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cofferdam_protocol::jail::Overlay;

use crate::change::{Change, Kind};
use crate::snapshot::Snapshot;

struct Finder<'a> {
    overlay: &'a Overlay,
    base: &'a Snapshot,
    changes: Vec<Change>,
}

/// A directory is created before its entries, and removed after them.
pub fn changes(overlay: &Overlay, base: &Snapshot) -> io::Result<Vec<Change>> {
    let mut finder = Finder { overlay, base, changes: Vec::new() };
    finder.directory(Path::new(""), false)?;
    Ok(finder.changes)
}

/// An opaque directory hides all that the lower layer has at its path.
fn is_opaque(directory: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(directory, "user.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
}

impl Finder<'_> {
    fn directory(&mut self, directory: &Path, is_inside_opaque: bool) -> io::Result<()> {
        let staged = self.overlay.upper.join(directory);
        let mut names =
            staged.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        let is_opaque = is_inside_opaque || is_opaque(&staged);
        if is_opaque {
            let is_gone = |path: &PathBuf| {
                path.parent() == Some(directory)
                    && names.binary_search(&path.file_name().unwrap_or_default().into()).is_err()
            };
            self.beneath(directory).into_iter().filter(is_gone).for_each(|path| self.remove(&path, false));
        }
        names.iter().try_for_each(|name| self.entry(&directory.join(name), is_opaque))
    }

    fn entry(&mut self, path: &Path, is_inside_opaque: bool) -> io::Result<()> {
        let file = self.overlay.upper.join(path).symlink_metadata()?;
        let kind = match file.file_type() {
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_file() => Kind::File,
            kind if kind.is_symlink() => Kind::Link,
            // A whiteout, which is how an overlay records a removal.
            kind if kind.is_char_device() => {
                self.remove(path, false);
                return Ok(());
            }
            // Sockets and pipes are of no use once their run is over.
            _ => return Ok(()),
        };
        let old = self.base.get(path).copied();
        let changes_kind = old.is_some_and(|old| old.is_directory() != file.is_dir());
        if changes_kind {
            let first = self.changes.len();
            self.remove(path, true);
            self.changes[first..].iter_mut().for_each(|change| change.makes_way = true);
        }
        if !(file.is_dir() && old.is_some_and(|old| old.mode == file.mode())) {
            self.push(path, Some((kind, file.mode())), changes_kind);
        }
        if file.is_dir() { self.directory(path, is_inside_opaque) } else { Ok(()) }
    }

    fn beneath(&self, directory: &Path) -> Vec<PathBuf> {
        let after = self.base.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        after.map(|(path, _)| path).take_while(|path| path.starts_with(directory)).cloned().collect()
    }

    fn remove(&mut self, path: &Path, changes_kind: bool) {
        self.beneath(path).iter().rev().for_each(|inner| self.push(inner, None, false));
        // What the host made after the snapshot, and a worker then removed, is the host's to keep.
        if self.base.contains_key(path) {
            self.push(path, None, changes_kind);
        }
    }

    fn push(&mut self, path: &Path, new: Option<(Kind, u32)>, changes_kind: bool) {
        let (overlay, old) = (self.overlay.clone(), self.base.get(path).copied());
        self.changes.push(Change {
            overlay,
            relative: path.into(),
            old,
            new,
            changes_kind,
            makes_way: false,
        });
    }
}
