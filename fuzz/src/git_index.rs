//! Indexes that are written as gitformat-index(5) says, and then damaged.
//!
//! The input is the layout, the damage, and the entries.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cofferdam_inspect::helper::git_index::look_up;
use cofferdam_policy::OsPath;
use cofferdam_protocol::helper::Tracked;

use crate::input::{Input, counted};

struct Entry {
    tracked: Tracked,
    hash: Vec<u8>,
    is_extended: bool,
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (version, hash_length) = (input.pick(&[2, 3, 4]), input.pick(&[20, 32]));
    let (damage, mut entries, mut asked) = (input.bytes(), BTreeMap::new(), Vec::new());
    while !input.0.is_empty() && entries.len() < 16 {
        // The longest names do not fit the field for their length.
        let mut name = b"d/".repeat(input.pick(&[0, 0, 0, 1, 70, 2046]));
        name.extend(input.bytes().iter().filter(|byte| **byte != 0).chain(b"x"));
        let [length, modified] = [(); 2].map(|()| u32::from(input.byte()) * 0x0100_0301);
        let tracked = Tracked {
            length,
            modified,
            executable: input.flag(),
        };
        let is_extended = input.flag() && version > 2;
        // Nobody can choose a whole hash, but anybody can choose a few of its bytes.
        let mut hash = vec![0xa5; hash_length];
        hash.iter_mut()
            .skip(input.below(hash_length))
            .take(4)
            .for_each(|byte| *byte = input.byte());
        asked.extend([name[..name.len() - 1].to_vec(), name.clone()]);
        entries.insert(
            name,
            Entry {
                tracked,
                hash,
                is_extended,
            },
        );
    }
    let paths: Vec<OsPath> = asked
        .iter()
        .map(|name| OsStr::from_bytes(name).into())
        .collect();
    let mut index = write(version, hash_length, &entries);
    let expected: Vec<_> = asked
        .iter()
        .map(|name| entries.get(name).map(|entry| entry.tracked))
        .collect();
    assert_eq!(
        look_up(&index, &paths),
        expected,
        "version {version}, with hashes of {hash_length} bytes"
    );

    let mut damage = Input(damage);
    while !damage.0.is_empty() {
        let at = damage.below(index.len());
        match damage.flag() {
            true => index[at] = damage.byte(),
            false => index.truncate(at + 1),
        }
    }
    let found = look_up(&index, &paths);
    assert_eq!(found.len(), paths.len());
    if !matches!(index[..], [b'D', b'I', b'R', b'C', 0, 0, 0, 2..=4, ..]) {
        assert!(
            found.iter().all(Option::is_none),
            "a file of an unknown format was read"
        );
    }
}

fn write(version: u32, hash_length: usize, entries: &BTreeMap<Vec<u8>, Entry>) -> Vec<u8> {
    let mut index = [
        *b"DIRC",
        version.to_be_bytes(),
        (entries.len() as u32).to_be_bytes(),
    ]
    .concat();
    let mut previous = &[][..];
    for (
        name,
        Entry {
            tracked,
            hash,
            is_extended,
        },
    ) in entries
    {
        let (start, mode) = (
            index.len(),
            if tracked.executable {
                0o100755
            } else {
                0o100644
            },
        );
        let status = [1, 2, tracked.modified, 3, 4, 5, mode, 6, 7, tracked.length];
        index.extend(
            status
                .into_iter()
                .flat_map(u32::to_be_bytes)
                .chain(hash.iter().copied()),
        );
        index.extend((name.len().min(0xfff) as u16 | u16::from(*is_extended) << 14).to_be_bytes());
        index.extend(if *is_extended { &[0x40, 0][..] } else { &[] });
        if version == 4 {
            let shared = previous
                .iter()
                .zip(name)
                .take_while(|(left, right)| left == right)
                .count();
            index.extend(
                offset(previous.len() - shared)
                    .iter()
                    .chain(&name[shared..])
                    .chain(&[0]),
            );
        } else {
            index.extend(name);
            index.resize(start + (index.len() - start + 1).next_multiple_of(8), 0);
        }
        previous = name;
    }
    let extension = if entries.len().is_multiple_of(2) {
        &b"TREE\0\0\0\x06\0-1 0\n"[..]
    } else {
        &[]
    };
    [&index, extension, &vec![0x5a; hash_length]].concat()
}

/// A number as gitformat-pack(5) writes an offset.
fn offset(mut number: usize) -> Vec<u8> {
    let mut bytes = vec![number as u8 & 0x7f];
    while number >= 0x80 {
        number = (number >> 7) - 1;
        bytes.insert(0, number as u8 | 0x80);
    }
    bytes
}

/// Each version with each hash, and names that are short, shared and long.
pub fn seeds() -> Vec<Vec<u8>> {
    let entry = |depth: u8, name: &[u8]| {
        [&[depth][..], &counted(name), &[7, 9, 1, 1, 20, 0, 9, 9, 9]].concat()
    };
    let entries = [
        entry(0, b".env"),
        entry(4, b"a"),
        entry(5, b"abcd"),
        entry(0, b"key.pem"),
    ];
    let mut seeds = Vec::new();
    for layout in 0..6 {
        let start = [&[layout / 2, layout % 2][..], &counted(&[0, 70, 1, 9])].concat();
        seeds.extend([1, 4].map(|count| [start.clone(), entries[..count].concat()].concat()));
    }
    seeds
}
