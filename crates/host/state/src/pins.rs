//! The descriptions of servers' tools that have been approved, as digests.

use std::io;
use std::path::Path;

use cofferdam_files::digest;
use cofferdam_protocol::broker::Pin;

/// How `description` compares with the approved one for the tool that `key` names. It becomes so if there
/// is none yet, or with `replace`.
pub fn check(state: &Path, key: &[&str], description: &str, replace: bool) -> io::Result<Pin> {
    let (directory, name) = (
        state.join("descriptions"),
        digest(key.join("\0").as_bytes()),
    );
    let record = format!("cofferdam description 1\n{description}\n");
    match std::fs::read(directory.join(&name)) {
        Ok(approved) if approved == record.as_bytes() => Ok(Pin::Same),
        Ok(_) if !replace => Ok(Pin::Changed),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => crate::records::store(&directory, &name, record.as_bytes()).map(|()| Pin::First),
    }
}
