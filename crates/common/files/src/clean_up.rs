//! Removing a run's temporary directories and cgroups.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use crate::tree::remove_tree;

/// Removes each cgroup or directory whose path starts with `prefix`.
pub fn remove_with_prefix(prefix: &Path) {
    let (Some(directory), Some(start)) = (prefix.parent(), prefix.file_name()) else {
        return;
    };
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(start.as_encoded_bytes())
            && remove_once_idle(&entry.path()).is_err()
        {
            remove_tree(&entry.path());
        }
    }
}

/// A cgroup is busy while its last process is dying, and without the reaper nobody waits for that.
fn remove_once_idle(path: &Path) -> io::Result<()> {
    for _ in 0..500 {
        match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                sleep(Duration::from_millis(10))
            }
            removed => return removed,
        }
    }
    fs::remove_dir(path)
}
