//! From an overlay's upper layer to a list of changes.

use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree::{self, MAX_WALKED_PATH_BYTES, ShortPath};

use crate::change::{Change, Kind};
use crate::snapshot::Snapshot;
use crate::staged_tree::StagedTree;

/// The attribute that marks an opaque directory.
pub const OPAQUE: &str = "user.overlay.opaque";

struct Finder<'a> {
    staged_tree: &'a Rc<StagedTree>,
    base: &'a Snapshot,
    /// Entries that are still to be looked at, the next one last, and whether each is in an opaque directory.
    pending: Vec<(PathBuf, bool)>,
    changes: Vec<Change>,
}

/// A directory comes before its entries if it is there afterwards, and after them if it is removed.
pub fn changes(staged_tree: &Rc<StagedTree>, base: &Snapshot) -> io::Result<Vec<Change>> {
    let mut finder = Finder {
        staged_tree,
        base,
        pending: Vec::new(),
        changes: Vec::new(),
    };
    finder.list(Path::new(""), false)?;
    while let Some((path, is_inside_opaque)) = finder.pending.pop() {
        match finder.entry(&path, is_inside_opaque) {
            // The run is still going, and has just removed it.
            Err(error) if error.kind() == io::ErrorKind::NotFound && staged_tree.upper.exists() => {
            }
            found => found?,
        }
    }
    Ok(finder.changes)
}

/// An opaque directory hides all that the lower layer has at its path.
pub fn is_opaque(directory: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(directory, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

impl<'a> Finder<'a> {
    fn list(&mut self, directory: &Path, is_inside_opaque: bool) -> io::Result<()> {
        let staged = self.staged_tree.upper.join(directory);
        let mut names: Vec<OsString> = tree::entries(&staged)?
            .iter()
            .map(|entry| entry.file_name())
            .collect();
        names.sort();
        let is_opaque = is_inside_opaque || is_opaque(&ShortPath::to(&staged)?);
        if is_opaque {
            let is_gone = |path: &&PathBuf| {
                path.parent() == Some(directory)
                    && names
                        .binary_search(&path.file_name().unwrap_or_default().into())
                        .is_err()
            };
            self.beneath(directory)
                .filter(is_gone)
                .for_each(|path| self.remove(path, false));
        }
        self.pending.extend(
            names
                .iter()
                .rev()
                .map(|name| (directory.join(name), is_opaque)),
        );
        Ok(())
    }

    fn entry(&mut self, path: &Path, is_inside_opaque: bool) -> io::Result<()> {
        let file = tree::status(&self.staged_tree.upper.join(path))?;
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
        let changes_kind = self
            .base
            .get(path)
            .is_some_and(|old| old.is_directory() != file.is_dir());
        if changes_kind {
            self.remove(path, true);
        }
        let mut change = Change {
            changes_kind,
            ..self.change(path, Some((kind, file.mode())))
        };
        change.is_too_deep =
            file.is_dir() && change.path().as_os_str().len() > MAX_WALKED_PATH_BYTES;
        let is_listed = file.is_dir() && !change.is_too_deep;
        self.changes.push(change);
        if is_listed {
            self.list(path, is_inside_opaque)
        } else {
            Ok(())
        }
    }

    fn beneath<'p>(&self, directory: &'p Path) -> impl Iterator<Item = &'a PathBuf> + use<'a, 'p> {
        let after = self
            .base
            .range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        after
            .map(|(path, _)| path)
            .take_while(move |path| path.starts_with(directory))
    }

    fn remove(&mut self, path: &Path, makes_way: bool) {
        let inside: Vec<_> = self.beneath(path).collect();
        for inner in inside.into_iter().rev() {
            self.changes.push(Change {
                makes_way,
                ..self.change(inner, None)
            });
        }
        // What the host made after the snapshot, and a worker then removed, is the host's to keep.
        if self.base.contains_key(path) {
            self.changes.push(Change {
                makes_way,
                changes_kind: makes_way,
                ..self.change(path, None)
            });
        }
    }

    fn change(&self, path: &Path, new: Option<(Kind, u32)>) -> Change {
        Change::new(
            self.staged_tree.clone(),
            path.into(),
            self.base.get(path).copied(),
            new,
        )
    }
}
