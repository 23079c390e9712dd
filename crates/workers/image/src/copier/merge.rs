//! Making a snapshot, which is a single layer: what the sandbox wrote, merged with the snapshot that
//! it started from. That one never changes, so its files are linked and not copied.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, XattrFlags};

use super::attributes::{Attributes, OPAQUE, Time, allow_whiteouts};
use super::{Count, MAX_DEPTH, create_file, open_file, too_deep};
use crate::layer::{kind_of, names_in, open_directory};

/// Fills the empty directory `top`.
pub fn merge(
    upper: &OwnedFd,
    base: Option<&OwnedFd>,
    top: &OwnedFd,
    count: &mut Count,
) -> io::Result<()> {
    let mut merger = Merger {
        count,
        top,
        copied: HashMap::new(),
    };
    merger.merge(Some(upper), base, top, Path::new(""))
}

struct Merger<'a> {
    count: &'a mut Count,
    top: &'a OwnedFd,
    /// Where each file with several names was first copied to.
    copied: HashMap<u64, PathBuf>,
}

impl Merger<'_> {
    /// Fills `into`, which is at `path`, from the directories that the two layers have there.
    fn merge(
        &mut self,
        upper: Option<&OwnedFd>,
        base: Option<&OwnedFd>,
        into: &OwnedFd,
        path: &Path,
    ) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(too_deep());
        }
        let base = base.filter(|_| !upper.is_some_and(is_opaque));
        let mut names = Vec::new();
        for layer in [upper, base].into_iter().flatten() {
            names.extend(names_in(layer)?);
        }
        names.sort();
        names.dedup();
        for name in names {
            self.merge_entry(upper, base, into, &path.join(&name), name.as_os_str())?;
        }
        for layer in [base, upper].into_iter().flatten() {
            Attributes::of(layer)?.apply(into)?;
        }
        Ok(())
    }

    fn merge_entry(
        &mut self,
        upper: Option<&OwnedFd>,
        base: Option<&OwnedFd>,
        into: &OwnedFd,
        path: &Path,
        name: &OsStr,
    ) -> io::Result<()> {
        let kind_in =
            |layer: Option<&OwnedFd>| layer.map_or(Ok(None), |layer| kind_of(layer, name));
        let (above, beneath) = (kind_in(upper)?, kind_in(base)?);
        if above.or(beneath) == Some(FileType::CharacterDevice) {
            allow_whiteouts(into)?;
        }
        match (upper.zip(above), base.zip(beneath)) {
            (Some((upper, kind)), _) if !kind.is_dir() => self.copy(upper, into, path, name),
            (None, Some((base, kind))) if !kind.is_dir() => {
                self.count
                    .add(fs::statat(base, name, AtFlags::SYMLINK_NOFOLLOW)?.st_size as u64)?;
                Ok(fs::linkat(base, name, into, name, AtFlags::empty())?)
            }
            (upper, base) => {
                self.count.add(0)?;
                let open = |layer: Option<(&OwnedFd, FileType)>| {
                    let directory = layer.filter(|(_, kind)| kind.is_dir());
                    directory
                        .map(|(layer, _)| open_directory(layer, name))
                        .transpose()
                };
                fs::mkdirat(into, name, Mode::RWXU)?;
                let inner = open_directory(into, name)?;
                if beneath.is_some_and(|kind| !kind.is_dir()) {
                    fs::fsetxattr(&inner, OPAQUE, b"y", XattrFlags::empty())?;
                }
                self.merge(open(upper)?.as_ref(), open(base)?.as_ref(), &inner, path)
            }
        }
    }

    fn copy(
        &mut self,
        upper: &OwnedFd,
        into: &OwnedFd,
        path: &Path,
        name: &OsStr,
    ) -> io::Result<()> {
        let status = fs::statat(upper, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(status.st_mode);
        if let Some(first) = self.copied.get(&status.st_ino).filter(|_| kind.is_file()) {
            fs::linkat(self.top, first, into, name, AtFlags::empty())?;
            return self.count.add(0);
        }
        self.count.add(status.st_size as u64)?;
        match kind {
            FileType::RegularFile => {
                let (from, mut to) = (open_file(upper, name)?, create_file(into, name)?);
                io::copy(&mut (&from).take(status.st_size as u64), &mut to)?;
                if status.st_nlink > 1 {
                    self.copied.insert(status.st_ino, path.into());
                }
                return Attributes::of(&from)?.apply(&to);
            }
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(upper, name, Vec::new())?, into, name)?
            }
            // A device with the number zero is the overlay's mark for what was removed.
            _ => fs::mknodat(into, name, kind, Mode::from(status.st_mode & 0o777), 0)?,
        }
        Time::of(&status).apply_at(into, name)
    }
}

fn is_opaque(directory: &OwnedFd) -> bool {
    let mut value = [0];
    fs::fgetxattr(directory, OPAQUE, &mut value).is_ok() && value == *b"y"
}
