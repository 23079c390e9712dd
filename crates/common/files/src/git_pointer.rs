//! The small files by which git ties a worktree or a submodule to its repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::read_regular;

/// The longest such file that is read.
pub const MAX_POINTER_BYTES: u64 = 8 << 10;

/// The path that the file `pointer` holds after `prefix`.
pub fn follow_git_pointer(pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = read_regular(pointer, MAX_POINTER_BYTES).ok()?;
    let target = OsStr::from_bytes(bytes.strip_prefix(prefix)?.trim_ascii_end());
    pointer.parent()?.join(target).canonicalize().ok()
}
