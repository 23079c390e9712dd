//! Changing a stage after its run: going on in it, and dropping parts of it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{ShortPath, remove_tree};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::text::shown_path;
use rustix::fs::{CWD, FileType, Mode, RenameFlags, XattrFlags, mknodat, renameat_with};

use crate::Stage;
use crate::find::{OPAQUE, is_opaque};
use crate::snapshot::{self, Snapshot};
use crate::staged_tree::StagedTree;

impl Stage {
    /// Readies it for a run, with an overlay for each of `trees`.
    pub fn resume(
        &self,
        trees: &[&Path],
        protected: &[&Path],
        warn: &dyn Fn(Warning),
    ) -> io::Result<()> {
        for tree in trees {
            match self
                .staged_trees()
                .find(|staged_tree| staged_tree.lower == *tree)
            {
                Some(staged_tree) => staged_tree.resume()?,
                None => StagedTree::create(
                    &self.path.join(self.tree_paths().count().to_string()),
                    tree,
                    warn,
                )?,
            }
        }
        self.add_protected(protected)
    }

    /// The same, for a run that is to see all that it holds.
    pub fn resume_all(
        &self,
        trees: &[&Path],
        protected: &[&Path],
        warn: &dyn Fn(Warning),
    ) -> io::Result<()> {
        let own: Vec<PathBuf> = self
            .staged_trees()
            .map(|staged_tree| staged_tree.lower.clone())
            .collect();
        let further: Vec<&Path> = trees
            .iter()
            .copied()
            .filter(|tree| !cofferdam_files::is_within(tree, &own))
            .collect();
        if let Some(wider) = further
            .iter()
            .find(|tree| own.iter().any(|each| each.starts_with(tree)))
        {
            return Err(io::Error::other(format!(
                "it has only a part of {}; apply or discard it first",
                shown_path(wider)
            )));
        }
        self.resume(
            &own.iter()
                .map(PathBuf::as_path)
                .chain(further)
                .collect::<Vec<_>>(),
            protected,
            warn,
        )
    }

    /// Drops what is staged at and beneath each of `paths`, which must not be the top of a tree.
    pub fn discard_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        for staged_tree in self.staged_trees() {
            let base = snapshot::read(&staged_tree.base())?;
            let mut own = paths
                .iter()
                .filter_map(|path| path.strip_prefix(&staged_tree.lower).ok());
            own.try_for_each(|relative| staged_tree.discard(relative, &base))?;
        }
        Ok(())
    }
}

impl StagedTree {
    fn discard(&self, relative: &Path, base: &Snapshot) -> io::Result<()> {
        let above: Vec<&Path> = relative.ancestors().skip(1).collect();
        for directory in above.into_iter().rev().skip(1) {
            let staged = ShortPath::through_no_link(&self.upper.join(directory))?;
            match staged.symlink_metadata()?.file_type() {
                kind if kind.is_char_device() => {
                    self.spell_out_removal(directory, &staged, base)?
                }
                kind if kind.is_dir() && is_opaque(&staged) => {
                    spell_out_opaque(directory, &staged, base)?
                }
                kind if kind.is_dir() => {}
                _ => {
                    return Err(io::Error::other(format!(
                        "{} has become a file; name that",
                        shown_path(directory)
                    )));
                }
            }
        }
        // One rename makes it gone, so a kill leaves no half of it.
        let gone = self.path.join("discarded");
        remove_tree(&gone);
        fs::rename(
            ShortPath::through_no_link(&self.upper.join(relative))?,
            &gone,
        )?;
        remove_tree(&gone);
        Ok(())
    }

    /// Turns the removal of a directory into the removal of each of its entries.
    fn spell_out_removal(
        &self,
        directory: &Path,
        staged: &Path,
        base: &Snapshot,
    ) -> io::Result<()> {
        let spare = self.path.join("spelled-out");
        remove_tree(&spare);
        fs::create_dir(&spare)?;
        entries(directory, base).try_for_each(|(name, _)| whiteout(&spare.join(name)))?;
        fs::set_permissions(
            &spare,
            Permissions::from_mode(base.get(directory).map_or(0o755, |old| old.mode & 0o777)),
        )?;
        renameat_with(CWD, &spare, CWD, staged, RenameFlags::EXCHANGE)?;
        fs::remove_file(spare)
    }
}

/// The same for a directory that was removed and made again, and so hides all that the host has in it.
fn spell_out_opaque(directory: &Path, staged: &Path, base: &Snapshot) -> io::Result<()> {
    for (name, was_directory) in entries(directory, base) {
        let inner = staged.join(name);
        match inner.symlink_metadata() {
            Err(_) => whiteout(&inner)?,
            Ok(status) if status.is_dir() && was_directory => {
                rustix::fs::lsetxattr(&inner, OPAQUE, b"y", XattrFlags::empty())?
            }
            Ok(_) => {}
        }
    }
    Ok(rustix::fs::lremovexattr(staged, OPAQUE)?)
}

/// The name of each entry that the host had in `directory`, and whether it was a directory.
fn entries<'a>(directory: &'a Path, base: &'a Snapshot) -> impl Iterator<Item = (&'a Path, bool)> {
    let beneath = base
        .range(directory.to_owned()..)
        .take_while(move |(path, _)| path.starts_with(directory));
    beneath
        .filter(move |(path, _)| path.parent() == Some(directory))
        .filter_map(|(path, old)| Some((Path::new(path.file_name()?), old.is_directory())))
}

fn whiteout(path: &Path) -> io::Result<()> {
    Ok(mknodat(
        CWD,
        path,
        FileType::CharacterDevice,
        Mode::empty(),
        0,
    )?)
}
