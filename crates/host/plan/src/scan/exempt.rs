//! Hiding and protection are for the user's files. A mask cannot be removed from inside, so one in a
//! dependency tree or a build directory would keep that from being cleaned or reinstalled.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cofferdam_files::read_through_no_link;
use cofferdam_policy::path_class::{Concealment, Maker};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::provenance::{Owner, Provenance};

use super::masks::Masks;
use super::walk::Scan;

const MAX_COMPARED_BYTES: u64 = 1 << 20;
/// A shorter line is too likely to be in two files by chance.
const MIN_SHARED_BYTES: usize = 16;

/// Whether `path`, which has a hidden or a protected name, needs no mask.
pub fn is_exempt(path: &Path, maker: Maker, provenance: &Provenance) -> bool {
    let is_generated = match maker {
        Maker::User => false,
        Maker::Unsure => provenance.is(Owner::Run, path),
        Maker::Build | Maker::PackageManager | Maker::Git => true,
    };
    is_generated && !provenance.is(Owner::User, path)
}

/// Hides those of the exempt files that were copied from a hidden one, as some builds copy `.env`.
pub fn hide_copies(scan: &mut Scan) {
    if scan.exempt.is_empty() {
        return;
    }
    let read = |path: &Path| {
        read_through_no_link(path, MAX_COMPARED_BYTES)
            .ok()
            .filter(|bytes| !bytes.is_empty())
    };
    let hidden: HashSet<Vec<u8>> = scan
        .hidden
        .iter()
        .filter_map(|(path, _)| read(path))
        .collect();
    let lines: HashSet<&[u8]> = hidden.iter().flat_map(|bytes| long_lines(bytes)).collect();
    let is_copy = |(path, maker): &mut (PathBuf, Maker)| {
        // A build's copy may be of an earlier version.
        let shares_line =
            |bytes| *maker == Maker::Build && long_lines(bytes).any(|line| lines.contains(line));
        !hidden.is_empty()
            && read(path)
                .as_ref()
                .is_some_and(|bytes| hidden.contains(bytes) || shares_line(bytes))
    };
    let copies = scan.exempt.extract_if(.., is_copy);
    scan.hidden
        .extend(copies.map(|(path, _)| (path, Concealment::ByName)));
}

fn long_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| {
        line.len() >= MIN_SHARED_BYTES && !line.starts_with(b"-----") && !line.starts_with(b"#")
    })
}

/// Records what is masked now, so that a worker gains nothing by building such a tree around it.
pub fn remember(scan: &Scan, masks: &Masks, provenance: &Provenance) -> Result<(), SetupError> {
    let hidden = scan
        .hidden
        .iter()
        .map(|(path, _)| path)
        .chain(&scan.hidden_links);
    let protected = masks.read_only.iter().map(|path| &***path);
    let mut masked = hidden
        .chain(&scan.in_doubt)
        .map(PathBuf::as_path)
        .chain(protected);
    masked
        .try_for_each(|path| provenance.add(Owner::User, path))
        .step("record which files are yours")
}
