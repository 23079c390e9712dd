//! From a log's bytes to its records.

use std::io::{BufRead, Read};

use serde_json::Value;

use crate::Fault;
use crate::write::VERSION;

/// Far above what the broker writes.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// One line of a log.
pub struct Record {
    /// As `docs/reference/audit.md` lists them.
    pub fields: Value,
    pub(crate) bytes: Vec<u8>,
    pub(crate) line: usize,
}

impl Record {
    /// What the next record of its run has as `previous`.
    pub fn hash(&self) -> String {
        crate::hash(&self.bytes)
    }

    /// The field `key`, or nothing if that is not text.
    pub fn text(&self, key: &str) -> &str {
        self.fields[key].as_str().unwrap_or_default()
    }
}

/// Each record in turn. What follows a damaged line is still worth reading, so that fault comes last.
pub fn records(mut log: impl BufRead) -> impl Iterator<Item = Result<Record, Fault>> {
    let (mut line, mut damage) = (0, None);
    std::iter::from_fn(move || {
        loop {
            let mut bytes = Vec::new();
            match log
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut bytes)
            {
                Ok(0) => return damage.take().map(Err),
                Ok(_) => line += 1,
                Err(error) => return Some(Err(error.into())),
            }
            let bytes = bytes
                .strip_prefix(b"\xef\xbb\xbf")
                .unwrap_or(&bytes)
                .trim_ascii()
                .to_vec();
            let fields: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            match fields["version"].as_u64() {
                _ if bytes.is_empty() => {}
                Some(VERSION) => {
                    return Some(Ok(Record {
                        fields,
                        bytes,
                        line,
                    }));
                }
                Some(version) => return Some(Err(Fault::OtherVersion { line, version })),
                None => _ = damage.get_or_insert(Fault::Damaged { line }),
            }
        }
    })
}
