//! Following the hashes from each run's first record to its last.

use std::collections::HashMap;
use std::io::BufRead;

use cofferdam_broker::audit::{hash, sealed};

use crate::{Fault, records};

/// A log in which every chain is whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Whole {
    /// How many there are, in all runs.
    pub records: usize,
    /// The hash of each run's last record.
    pub heads: Vec<String>,
}

/// Checks every chain in `log`, and that each of the heads in `wanted` ends one.
pub fn verify(log: impl BufRead, wanted: &[String]) -> Result<Whole, Fault> {
    // Runs that share a file may have their records interleaved, so each unfinished chain is followed.
    let (mut open, mut whole) = (HashMap::new(), Whole { records: 0, heads: Vec::new() });
    for record in records(log) {
        let record = record?;
        let expected = if record.text("event") == "began" && record.text("previous").is_empty() {
            Some(0)
        } else {
            open.remove(record.text("previous"))
        };
        let is_last = record.text("event") == "finished";
        let start = &record.bytes[..record.bytes.len().saturating_sub(sealed(b"").len())];
        let is_intact = !is_last || sealed(start) == record.bytes;
        let sequence = expected
            .filter(|expected| is_intact && record.fields["sequence"] == *expected)
            .ok_or(Fault::Broken { line: record.line })?;
        match is_last {
            true => whole.heads.push(hash(&record.bytes)),
            false => _ = open.insert(hash(&record.bytes), sequence + 1u64),
        }
        whole.records += 1;
    }
    let is_found = |wanted: &&String| whole.heads.iter().any(|head| head.eq_ignore_ascii_case(wanted.trim()));
    match wanted.iter().find(|head| !is_found(head)) {
        _ if whole.records == 0 => Err(Fault::Empty),
        _ if !open.is_empty() => Err(Fault::Unfinished),
        Some(head) => Err(Fault::MissingHead(head.clone())),
        None => Ok(whole),
    }
}
