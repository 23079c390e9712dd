//! The zip archive around an office document, and the XML in it.

mod part;
mod runs;
mod xml;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{Cursor, Read};

use cofferdam_parser_sdk::{Failure, unreadable};
use zip::ZipArchive;

pub use crate::part::{Part, parse_xml};
pub use crate::runs::{read_run, read_runs};
pub use crate::xml::{Element, is_true};

/// The most that one document may unpack, a part that is read twice counting twice.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Real XML shrinks some tens of times, and padding a thousand times.
const MAX_RATIO: u64 = 400;
/// Up to this size, a part is harmless whatever its ratio.
const HARMLESS_BYTES: u64 = 32 << 20;

/// An archive whose declared sizes are reasonable. No part can be read past its declared size.
pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    indices: HashMap<String, usize>,
    unpacked: u64,
}

impl<'a> Package<'a> {
    /// Fails on a damaged or encrypted archive, and on a zip bomb.
    pub fn open(content: &'a [u8]) -> Result<Self, Failure> {
        let mut archive = ZipArchive::new(Cursor::new(content)).map_err(damaged)?;
        let mut indices = HashMap::new();
        let mut total = 0u64;
        for index in 0..archive.len() {
            let part = archive.by_index_raw(index).map_err(damaged)?;
            if part.encrypted() {
                return Err(unreadable(
                    "the file is encrypted: save a copy without its password",
                ));
            }
            total = total.saturating_add(part.size());
            let name = key(&String::from_utf8_lossy(part.name_raw()));
            // A blank bitmap shrinks like padding, but is never unpacked.
            let is_padding =
                part.size() > HARMLESS_BYTES && part.size() / MAX_RATIO > part.compressed_size();
            if total > MAX_UNPACKED_BYTES || (is_padding && !name.contains("/media/")) {
                return Err(bomb(total));
            }
            indices.insert(name, index);
        }
        Ok(Self {
            archive,
            indices,
            unpacked: 0,
        })
    }

    /// The part at `path` and its size, if there is one.
    pub fn part(&mut self, path: &str) -> Result<Option<(impl Read, u64)>, Failure> {
        let Some(&index) = self.indices.get(&key(path)) else {
            return Ok(None);
        };
        let part = self.archive.by_index(index).map_err(damaged)?;
        let size = part.size();
        self.unpacked += size;
        if self.unpacked > MAX_UNPACKED_BYTES {
            return Err(bomb(self.unpacked));
        }
        Ok(Some((part, size)))
    }
}

/// Writers disagree about case and slashes.
fn key(path: &str) -> String {
    path.replace('\\', "/")
        .trim_start_matches('/')
        .to_ascii_lowercase()
}

fn bomb(bytes: u64) -> Failure {
    unreadable(format!(
        "the file looks like a zip bomb: it unpacks to {} MiB or more",
        bytes >> 20
    ))
}

/// The failure for a document whose archive or XML cannot be read.
pub fn damaged(cause: impl Display) -> Failure {
    unreadable(format!("the file is damaged: {cause}"))
}
