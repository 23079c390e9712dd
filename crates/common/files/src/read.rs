//! Reading a file or a directory that a worker may have replaced with anything.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::tree::ShortPath;

/// Reads a file that a worker may have made, and so may be a pipe that never ends, or huge.
pub fn read_regular(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    read_with_flags(path, most, 0)
}

/// The same, for a path that is known to hold no links. If a worker has swapped one in, it fails.
pub fn read_through_no_link(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    read_with_flags(&ShortPath::through_no_link(path)?, most, libc::O_NOFOLLOW)
}

/// What is in `directory`. One that cannot be read counts as empty.
pub fn paths_in<P: AsRef<Path>>(directory: P) -> impl Iterator<Item = PathBuf> + use<P> {
    let entries = directory.as_ref().read_dir().into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn read_with_flags(path: &Path, most: u64, flags: i32) -> io::Result<Vec<u8>> {
    let file = File::options()
        .read(true)
        .custom_flags(flags | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    let status = file.metadata()?;
    if !status.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if status.len() > most {
        return Err(io::Error::other(format!(
            "it is longer than the limit of {}",
            cofferdam_policy::units::show_size(most)
        )));
    }
    let mut bytes = Vec::with_capacity(status.len() as usize);
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
