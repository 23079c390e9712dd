//! Looking into directories whose permissions a run has taken away, so that it can hide no change there.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{self, ShortPath};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

/// The owner may list it, and reach its entries.
const LISTABLE: u32 = 0o500;

/// Each directory gets its mode back when this is dropped.
#[derive(Default)]
pub struct Unlocked(Vec<(PathBuf, u32)>);

impl Unlocked {
    /// Lets the owner list `directory`, which has `mode`. A parent must come before its children.
    pub fn add(&mut self, directory: &Path, mode: u32) {
        if mode & LISTABLE != LISTABLE && set_mode(directory, mode | LISTABLE).is_ok() {
            self.0.push((directory.into(), mode));
        }
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (directory, mode) in self.0.iter().rev() {
            // The user may have changed or replaced it meanwhile.
            if tree::status(directory).is_ok_and(|now| now.mode() == mode | LISTABLE) {
                // If this fails, only the owner has gained a right.
                _ = set_mode(directory, *mode);
            }
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let (path, mode) = (
        ShortPath::through_no_link(path)?,
        Mode::from_bits_truncate(mode),
    );
    fchmodat(AT_FDCWD, &*path, mode, FchmodatFlags::NoFollowSymlink).map_err(io::Error::from)
}
