//! The layers of an image. The input chooses their entries, and is also taken as an archive itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cofferdam_image::Budget;
use cofferdam_image::layer::apply;
use tar::{Builder, EntryType, Header};

use crate::input::Input;

const PARTS: [&str; 10] = [
    "a",
    "b",
    "..",
    ".",
    "",
    "outside",
    "canary",
    ".wh.a",
    ".wh...",
    ".wh..wh..opq",
];
const KINDS: [EntryType; 6] = [
    EntryType::Regular,
    EntryType::Directory,
    EntryType::Symlink,
    EntryType::Link,
    EntryType::Fifo,
    EntryType::Char,
];

/// The header's own setters would refuse most of these paths.
fn write_path(field: &mut [u8], input: &mut Input, scene: &Path) {
    let choice = input.byte();
    let parts = Vec::from_iter((0..=choice % 4).map(|_| input.pick(&PARTS)));
    let path = match choice {
        ..200 => parts.join("/"),
        _ => format!("{}/{}", scene.display(), parts.join("/")),
    };
    let length = path.len().min(field.len());
    field[..length].copy_from_slice(&path.as_bytes()[..length]);
}

/// An archive of up to three entries.
fn layer(input: &mut Input, scene: &Path) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for _ in 0..=input.below(3) {
        let mut header = Header::new_gnu();
        header.set_entry_type(input.pick(&KINDS));
        write_path(&mut header.as_old_mut().name, input, scene);
        write_path(&mut header.as_old_mut().linkname, input, scene);
        header.set_mode(input.pick(&[0o644, 0, 0o6777]));
        header.set_size(0);
        header.set_cksum();
        archive.append(&header, &[][..]).unwrap();
    }
    archive.into_inner().unwrap()
}

/// The names in `directory` but `root`, each with what any change to it would alter.
pub(crate) fn state(directory: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in directory.read_dir().unwrap().map(Result::unwrap) {
        let (path, status) = (entry.path(), entry.metadata().unwrap());
        if entry.file_name() != "root" {
            let facts = (status.mode(), status.nlink(), status.len(), status.mtime());
            found.push(format!("{path:?} {facts:?}"));
            if status.is_dir() {
                found.extend(state(&path));
            }
        }
    }
    found
}

fn check_tree(directory: &Path) {
    for entry in directory.read_dir().unwrap().map(Result::unwrap) {
        let mode = entry.metadata().unwrap().mode();
        assert_eq!(mode & 0o6000, 0, "a set-id bit is kept");
        match mode & 0o170000 {
            0o040000 => check_tree(&entry.path()),
            kind => assert!(![0o020000, 0o060000].contains(&kind), "a device is made"),
        }
    }
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let top = tempfile::tempdir().unwrap();
    // No path has enough parts to climb out of `top`.
    let scene = top.path().join("1/2/3/4");
    fs::create_dir_all(scene.join("root")).unwrap();
    fs::create_dir(scene.join("outside")).unwrap();
    fs::write(scene.join("outside/canary"), "canary").unwrap();
    let before = state(top.path());

    let root = fs::File::open(scene.join("root")).unwrap().into();
    let (mut input, budget) = (Input(bytes), Budget::with_allowance(1 << 20));
    // An image ends at its first refusal. Going on reaches more trees.
    _ = apply(bytes, &root, &budget);
    while !input.0.is_empty() {
        _ = apply(&layer(&mut input, &scene)[..], &root, &budget);
    }
    assert_eq!(state(top.path()), before, "something outside has changed");
    check_tree(&scene.join("root"));
}

/// Entries that are written through links, and a plain archive.
pub fn seeds() -> Vec<Vec<u8>> {
    // A count of entries. Then for each: its kind, two paths as a count and parts, and its mode.
    let out_by_absolute_link = [1, 2, 0, 0, 200, 5, 0, 0, 1, 0, 6, 0, 0, 2];
    let out_by_two_links = [
        2, 2, 0, 0, 0, 3, 0, 2, 1, 0, 1, 0, 2, 0, 0, 2, 1, 5, 6, 0, 0, 2,
    ];
    let hard_link = [1, 2, 0, 0, 200, 5, 0, 3, 0, 1, 1, 0, 6, 0];
    let whiteouts = [
        0, 0, 1, 0, 1, 0, 0, 2, 1, 0, 1, 0, 9, 0, 0, 0, 0, 0, 7, 0, 0, 0,
    ];
    let archive = layer(&mut Input(&whiteouts), Path::new("/"));
    let seeds = [
        &out_by_absolute_link[..],
        &out_by_two_links,
        &hard_link,
        &whiteouts,
        &archive[..512],
    ];
    seeds.map(Vec::from).into()
}
