//! Following the hashes from each run's first record to its last.

use std::collections::hash_map::{Entry, HashMap};
use std::io::BufRead;

use crate::write::{hash, sealed};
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
    // Two that begin alike in one millisecond have the same hash.
    let mut open = HashMap::<String, Vec<u64>>::new();
    let mut whole = Whole {
        records: 0,
        heads: Vec::new(),
    };
    for record in records(log) {
        let record = record?;
        let expected = match open.entry(record.text("previous").into()) {
            entry if entry.key().is_empty() => (record.text("event") == "began").then_some(0),
            Entry::Occupied(mut twins) if twins.get().len() > 1 => twins.get_mut().pop(),
            Entry::Occupied(only) => only.remove().pop(),
            Entry::Vacant(_) => None,
        };
        let is_last = record.text("event") == "finished";
        let start = &record.bytes[..record.bytes.len().saturating_sub(sealed(b"").len())];
        let is_intact = !is_last || sealed(start) == record.bytes;
        let sequence = expected
            .filter(|expected| is_intact && record.fields["sequence"] == *expected)
            .ok_or(Fault::Broken { line: record.line })?;
        match is_last {
            true => whole.heads.push(hash(&record.bytes)),
            false => open
                .entry(hash(&record.bytes))
                .or_default()
                .push(sequence + 1),
        }
        whole.records += 1;
    }
    let is_found = |wanted: &&String| {
        whole
            .heads
            .iter()
            .any(|head| head.eq_ignore_ascii_case(wanted.trim()))
    };
    match wanted.iter().find(|head| !is_found(head)) {
        _ if whole.records == 0 => Err(Fault::Empty),
        _ if !open.is_empty() => Err(Fault::Unfinished),
        Some(head) => Err(Fault::MissingHead(head.clone())),
        None => Ok(whole),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_runs_with_the_same_first_record_are_both_followed() {
        let first = r#"{"version":1,"sequence":0,"event":"began","previous":""}"#;
        let last = format!(
            r#"{{"version":1,"sequence":1,"event":"finished","previous":"{}""#,
            hash(first.as_bytes())
        );
        let last = String::from_utf8(sealed(last.as_bytes())).unwrap();
        let verdict = |lines: &[&str]| verify(lines.join("\n").as_bytes(), &[]);
        assert_eq!(
            verdict(&[first, first, &last, &last]).unwrap().heads.len(),
            2
        );
        assert!(matches!(
            verdict(&[first, first, &last]),
            Err(Fault::Unfinished)
        ));
        assert!(matches!(
            verdict(&[first, &last, &last]),
            Err(Fault::Broken { line: 3 })
        ));
    }
}
