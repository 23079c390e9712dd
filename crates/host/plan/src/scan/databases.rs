//! SQLite databases that are granted without the files that SQLite keeps beside them.

use std::fs::File;
use std::io::Read;

use cofferdam_policy::{Access, FileGrant, FileRules};
use cofferdam_protocol::notice::Warning;

const MAGIC: &[u8] = b"SQLite format 3\0";

/// The place in the header of the byte that is 2 if the database has a write-ahead log.
const WRITE_VERSION: usize = 18;

/// A writer's journal would be private to its worker. A reader would miss the host's write-ahead log.
pub fn without_journal(grant: &FileGrant, rules: &FileRules) -> Option<Warning> {
    let beside = rules.grant_over(grant.path.parent()?);
    let is_covered = beside.is_some_and(|beside| beside.access >= grant.access);
    if is_covered || !grant.path.is_file() {
        return None;
    }
    let mut header = [0; WRITE_VERSION + 1];
    File::open(&*grant.path)
        .ok()?
        .read_exact(&mut header)
        .ok()?;
    let needs_journal = grant.access == Access::Write || header[WRITE_VERSION] == 2;
    (header.starts_with(MAGIC) && needs_journal)
        .then(|| Warning::DatabaseWithoutJournal(grant.path.clone()))
}
