//! Files of another group or owner, as in a shared checkout.
//!
//! A run's user namespace knows only the user's main group, and an overlay cannot copy up a file whose
//! owners it does not know. So those files are copied in advance, and the copies that the run leaves
//! unchanged are removed after it.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{self, ShortPath};
use cofferdam_protocol::notice::Warning;
use rustix::fs::Access;

use crate::content;
use crate::snapshot::{self, Snapshot, Status};
use crate::staged_tree::StagedTree;

const MAX_COPIED_BYTES: u64 = 2 << 30;

pub struct Foreign {
    identity: (u32, u32),
    /// Relative, with each one's size.
    paths: Vec<(PathBuf, u64)>,
}

impl Default for Foreign {
    fn default() -> Self {
        Self {
            identity: cofferdam_sys::privilege::identity(),
            paths: Vec::new(),
        }
    }
}

impl Foreign {
    pub fn note(&mut self, path: &Path, file: &Metadata) {
        // Git's objects are read-only and never change, and may be most of a checkout.
        let is_git_object =
            file.is_file() && file.mode() & 0o222 == 0 && path.iter().any(|name| name == "objects");
        if (file.uid(), file.gid()) != self.identity && !is_git_object {
            self.paths
                .push((path.into(), if file.is_file() { file.len() } else { 0 }));
        }
    }

    pub fn copy_up(mut self, staged_tree: &StagedTree, warn: &dyn Fn(Warning)) -> io::Result<()> {
        // Root can write anything here, but nothing of another user's inside.
        let may_change = |path: &Path| {
            let Ok(short) = ShortPath::to(&staged_tree.lower.join(path)) else {
                return false;
            };
            let is_own = short
                .symlink_metadata()
                .is_ok_and(|file| file.uid() == self.identity.0);
            is_own
                || (self.identity.0 != 0
                    && rustix::fs::access(&*short, Access::READ_OK | Access::WRITE_OK).is_ok())
        };
        self.paths.retain(|(path, _)| may_change(path));
        self.paths.sort_by_key(|(_, size)| *size);
        let mut total = 0;
        let fitting = self.paths.iter().take_while(|(_, size)| {
            total += size;
            total <= MAX_COPIED_BYTES
        });
        let fitting: Vec<&Path> = fitting.map(|(path, _)| path.as_path()).collect();
        if let Some((first, _)) = self.paths.get(fitting.len()) {
            warn(Warning::OtherGroups {
                count: self.paths.len() - fitting.len(),
                first: first.into(),
                limit: MAX_COPIED_BYTES,
            });
        }
        if fitting.is_empty() {
            return Ok(());
        }
        let with_parents: BTreeSet<&Path> = fitting
            .iter()
            .flat_map(|path| path.ancestors())
            .filter(|path| path.file_name().is_some())
            .collect();
        let mut copied = Vec::new();
        for path in with_parents {
            match copy(&staged_tree.lower.join(path), &staged_tree.upper.join(path)) {
                Ok(original) => copied.push((path, original)),
                // The host has removed it, or its owner cannot read it.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                    ) => {}
                Err(error) => return Err(error),
            }
        }
        let mut copies = Snapshot::new();
        for (path, original) in copied.into_iter().rev() {
            let copy = ShortPath::through_no_link(&staged_tree.upper.join(path))?;
            if !original.is_symlink() {
                fs::set_permissions(&copy, original.permissions())?;
            }
            copies.insert(path.into(), Status::from(&copy.symlink_metadata()?));
        }
        snapshot::write(&copies, &staged_tree.copies())
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<Metadata> {
    let (from, to) = (
        ShortPath::through_no_link(from)?,
        ShortPath::through_no_link(to)?,
    );
    let original = from.symlink_metadata()?;
    if original.is_dir() {
        fs::create_dir(to)?;
    } else if original.is_symlink() {
        symlink(from.read_link()?, to)?;
    } else if original.is_file() {
        content::copy(&content::open(&from)?, &File::create_new(to)?)?;
    } else {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(original)
}

pub fn remove_unchanged_copies(staged_tree: &StagedTree) -> io::Result<()> {
    if !staged_tree.copies().exists() {
        return Ok(());
    }
    for (path, copied) in snapshot::read(&staged_tree.copies())?.into_iter().rev() {
        let path = staged_tree.upper.join(path);
        let now = tree::status(&path).ok().map(|file| Status::from(&file));
        if !now.is_some_and(|now| copied.is_still(now) && copied.mode == now.mode) {
            continue;
        }
        let Ok(short) = ShortPath::through_no_link(&path) else {
            continue;
        };
        if !copied.is_directory() {
            fs::remove_file(short)?;
        } else if !crate::find::is_opaque(&short) {
            // It stays if something in it has changed.
            _ = fs::remove_dir(short);
        }
    }
    // The empty file says that the tree has such files.
    fs::write(staged_tree.copies(), "")
}
