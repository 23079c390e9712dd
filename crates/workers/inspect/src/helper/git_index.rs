//! Just enough of gitformat-index(5) to tell which paths are tracked, and which have changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use cofferdam_policy::OsPath;
use cofferdam_protocol::helper::Tracked;

/// Times, device, inode, mode, owner, group and size come before an entry's hash.
const STATUS_LENGTH: usize = 40;
const EXTENDED: u16 = 0x4000;
/// In the first byte of the extended flags.
const SKIP_WORKTREE: u8 = 0x40;
const SUBMODULE: u32 = 0o160_000;
const LENGTH_MASK: u16 = 0x0fff;

/// In version 4 a short entry can repeat a long name.
const MAX_NAME_BYTES: usize = 256 << 20;

/// Each path's entry. An index that cannot be read has none.
pub fn look_up(index: &[u8], paths: &[OsPath]) -> Vec<Option<Tracked>> {
    let names = || paths.iter().map(|path| path.as_os_str().as_encoded_bytes());
    let wanted: HashSet<&[u8]> = names().collect();
    let mut found = HashMap::new();
    for (name, entry) in read(index).map(|index| index.entries).unwrap_or_default() {
        if let Some(name) = wanted.get(&name[..]) {
            found.insert(*name, entry.tracked);
        }
    }
    names().map(|name| found.get(name).copied()).collect()
}

/// Whether they differ only in what git remembers of the files' times and sizes.
pub fn has_same_entries(before: &[u8], after: &[u8]) -> bool {
    let staged = |index| {
        // A split index keeps most of its entries in another file.
        let whole = read(index).filter(|index| !index.is_split)?;
        let entries = whole.entries.into_iter();
        Some(
            entries
                .map(|(name, entry)| (name, entry.mode, entry.hash_and_flags))
                .collect::<Vec<_>>(),
        )
    };
    staged(before).is_some_and(|before| Some(before) == staged(after))
}

/// The files whose content, mode or presence differs, each with its entry in `after`.
pub fn changes(before: &[u8], after: &[u8]) -> Vec<(OsPath, Option<Tracked>)> {
    let files = |index| {
        let entries = read(index)
            .filter(|index| !index.is_split)?
            .entries
            .into_iter();
        // A submodule has no file of its own to compare.
        Some(
            entries
                .filter(|(_, entry)| entry.mode != SUBMODULE)
                .collect::<BTreeMap<_, _>>(),
        )
    };
    let Some((mut old, new)) = files(before).zip(files(after)) else {
        return Vec::new();
    };
    let mut changed = Vec::new();
    for (name, entry) in new {
        let was = old.remove(&name).map(|was| (was.mode, was.hash_and_flags));
        if was != Some((entry.mode, entry.hash_and_flags)) {
            changed.push((name, (!entry.is_skipped).then_some(entry.tracked)));
        }
    }
    changed.extend(old.into_keys().map(|name| (name, None)));
    changed
        .into_iter()
        .map(|(name, entry)| (OsString::from_vec(name).into(), entry))
        .collect()
}

struct Index<'a> {
    entries: Vec<(Vec<u8>, Entry<'a>)>,
    is_split: bool,
}

struct Entry<'a> {
    tracked: Tracked,
    mode: u32,
    hash_and_flags: &'a [u8],
    /// It is outside a sparse checkout, and so should have no file.
    is_skipped: bool,
}

fn read(index: &[u8]) -> Option<Index<'_>> {
    // The index does not say which hash its repository uses, but only one length will fit.
    [20, 32]
        .into_iter()
        .find_map(|hash_length| scan(index, hash_length))
}

fn scan(index: &[u8], hash_length: usize) -> Option<Index<'_>> {
    let word = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (version @ 2..=4, count) = (word(index.strip_prefix(b"DIRC")?, 0)?, word(index, 8)?) else {
        return None;
    };
    let (mut rest, mut name, mut found) = (&index[12..], Vec::new(), Vec::new());
    let mut name_bytes = 0;
    for _ in 0..count {
        let entry = rest;
        let flags = u16::from_be_bytes(*entry.get(STATUS_LENGTH + hash_length..)?.first_chunk()?);
        rest =
            entry.get(STATUS_LENGTH + hash_length + if flags & EXTENDED == 0 { 2 } else { 4 }..)?;
        let hash_and_flags = &entry[STATUS_LENGTH..entry.len() - rest.len()];
        let kept = if version == 4 {
            name.len().checked_sub(variable_number(&mut rest)?)?
        } else {
            0
        };
        let end = rest.iter().position(|byte| *byte == 0)?;
        name.truncate(kept);
        name.extend(&rest[..end]);
        if name.len().min(LENGTH_MASK.into()) != usize::from(flags & LENGTH_MASK) {
            return None;
        }
        let used = entry.len() - rest.len() + end + 1;
        rest = entry.get(
            if version == 4 {
                used
            } else {
                used.next_multiple_of(8)
            }..,
        )?;
        name_bytes += name.len();
        if name_bytes > MAX_NAME_BYTES {
            return None;
        }
        let mode = word(entry, 24)?;
        let tracked = Tracked {
            length: word(entry, 36)?,
            executable: mode & 0o100 != 0,
            modified: word(entry, 8)?,
        };
        found.push((
            name.clone(),
            Entry {
                tracked,
                mode,
                hash_and_flags,
                is_skipped: flags & EXTENDED != 0
                    && hash_and_flags[hash_length + 2] & SKIP_WORKTREE != 0,
            },
        ));
    }
    // Entries alone can fit the wrong length of hash, so the extensions and the checksum must too.
    let mut is_split = false;
    while rest.len() > hash_length {
        is_split |= rest.starts_with(b"link");
        rest = rest.get(8..)?.get(word(rest, 4)? as usize..)?;
    }
    (rest.len() == hash_length).then_some(Index {
        entries: found,
        is_split,
    })
}

fn variable_number(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index_of(version: u8, names: &[&str]) -> Vec<u8> {
        let mut index = [
            &b"DIRC"[..],
            &[0, 0, 0, version, 0, 0, 0, names.len() as u8],
        ]
        .concat();
        let mut previous = 0;
        for name in names {
            let mut entry = vec![0; 62];
            (entry[27], entry[39], entry[61]) = (0xed, 7, name.len() as u8);
            entry.extend((version == 4).then_some(previous));
            entry.extend(name.bytes().chain([0]));
            entry.resize(
                if version == 4 {
                    entry.len()
                } else {
                    entry.len().next_multiple_of(8)
                },
                0,
            );
            index.extend(entry);
            previous = name.len() as u8;
        }
        [index, vec![0; 20]].concat()
    }

    #[test]
    fn a_long_hash_is_not_taken_for_a_short_one_and_a_name() {
        let header = b"DIRC\0\0\0\x02\0\0\0\x01";
        let index = [&header[..], &[0; 72], b"\0\x04.env\0\0", &[9; 32]].concat();
        let tracked = Some(Tracked {
            length: 0,
            executable: false,
            modified: 0,
        });
        assert_eq!(
            look_up(&index, &[".env".into(), ".env".into()]),
            [tracked; 2]
        );
    }

    #[test]
    fn split_indexes_are_never_taken_for_the_same() {
        let whole = index_of(2, &["a"]);
        let (entries, checksum) = whole.split_at(whole.len() - 20);
        let split = [entries, b"link\0\0\0\x14", &[1; 20], checksum].concat();
        assert!(has_same_entries(&whole, &whole));
        assert!(!has_same_entries(&split, &split));
    }

    #[test]
    fn an_unknown_version_has_no_entries() {
        assert_eq!(look_up(&index_of(5, &[".env"]), &[".env".into()]), [None]);
    }

    #[test]
    fn a_path_is_found_in_either_layout_and_no_damage_panics() {
        let paths = ["a/.env".into(), ".env".into()];
        let mut random = fastrand::Rng::with_seed(3);
        for version in [2, 4] {
            let index = index_of(version, &["README", "a/.env"]);
            assert_eq!(
                look_up(&index, &paths),
                [
                    Some(Tracked {
                        length: 7,
                        executable: true,
                        modified: 0
                    }),
                    None
                ]
            );
            for _ in 0..2000 {
                let mut damaged = index[..random.usize(1..=index.len())].to_vec();
                let at = random.usize(..damaged.len());
                damaged[at] = random.u8(..);
                assert_eq!(look_up(&damaged, &paths)[1], None);
            }
        }
    }
}
