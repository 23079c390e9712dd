//! A template's files, as another node sends them. The input is the archive.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use cofferdam_image::copier::Count;
use cofferdam_image::copier::archive::{pack, unpack};

use crate::layer::state;

fn open(directory: &Path) -> OwnedFd {
    File::open(directory).unwrap().into()
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let top = tempfile::tempdir().unwrap();
    let (root, outside) = (top.path().join("1/2/root"), top.path().join("1/2/outside"));
    fs::create_dir_all(&root).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("canary"), "canary").unwrap();
    let before = state(top.path());
    let mut count = Count {
        bytes: 0,
        most: 1 << 20,
    };
    // The digest is checked last, so a wrong one hides nothing.
    assert!(unpack(bytes, "sha256:", &open(&root), &mut count).is_err());
    assert_eq!(state(top.path()), before, "something outside has changed");
    cofferdam_files::tree::remove_tree(&root);
}

/// A tree with each kind of entry, whose link leads out.
pub fn seeds() -> Vec<Vec<u8>> {
    let tree = tempfile::tempdir().unwrap();
    let path = |name: &str| tree.path().join(name);
    fs::create_dir(path("a")).unwrap();
    fs::write(path("a/canary"), "inside").unwrap();
    fs::hard_link(path("a/canary"), path("c")).unwrap();
    symlink("../outside", path("b")).unwrap();
    let mut archive = Vec::new();
    let digest = pack(&open(tree.path()), &mut archive).unwrap();

    let (copy, mut count) = (
        tempfile::tempdir().unwrap(),
        Count {
            bytes: 0,
            most: 1 << 20,
        },
    );
    unpack(&archive[..], &digest, &open(copy.path()), &mut count).unwrap();
    assert_eq!(fs::read(copy.path().join("c")).unwrap(), b"inside");
    vec![archive]
}
