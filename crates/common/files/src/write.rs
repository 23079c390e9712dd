//! Writing Cofferdam's own files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, access, linkat};

/// Creates a directory that only the user can enter, or checks that it is the user's.
pub fn private_directory(path: &Path) -> io::Result<PathBuf> {
    let status = path.metadata().or_else(|_| {
        let absolute = std::path::absolute(path)?;
        let new = Vec::from_iter(absolute.ancestors().take_while(|each| !each.exists()));
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // On a pod's volume they would inherit the set-group-id bit, and so would each directory in a sandbox.
        for directory in new {
            fs::set_permissions(directory, Permissions::from_mode(0o700))?;
        }
        path.metadata()
    })?;
    let user = nix::unistd::geteuid().as_raw();
    if status.uid() != user || path.symlink_metadata()?.uid() != user {
        return Err(io::Error::other("it belongs to another user"));
    }
    access(path, AccessFlags::W_OK)?;
    path.canonicalize()
}

/// Writes a file that no reader can find half-written. It has no name until it is whole, so a kill or
/// a full disk leaves no part of it. A kill just as it replaces another can leave it under a hidden name.
pub fn write_whole(path: &Path, fill: impl Fn(&mut File) -> io::Result<()>) -> io::Result<()> {
    let directory = private_directory(path.parent().unwrap_or(path))?;
    let unfinished = directory.join(format!(".{}", crate::names::unique_name()));
    let written = match File::options()
        .write(true)
        .custom_flags(libc::O_TMPFILE)
        .open(&directory)
    {
        Ok(mut file) => {
            fill(&mut file)?;
            let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| {
                linkat(
                    AT_FDCWD,
                    &*unnamed,
                    AT_FDCWD,
                    name,
                    AtFlags::AT_SYMLINK_FOLLOW,
                )
            };
            match link(path) {
                // Only a rename can replace a file.
                Err(nix::Error::EEXIST) => Ok(link(&unfinished)?),
                linked => return Ok(linked?),
            }
        }
        // Not every filesystem has files without names.
        Err(_) => File::create(&unfinished).and_then(|mut file| fill(&mut file)),
    };
    written
        .and_then(|()| fs::rename(&unfinished, path))
        .inspect_err(|_| _ = fs::remove_file(&unfinished))
}
