//! The user's side of a review: the desk at which cases wait, the prompt, the link to `cofferdam
//! review`, and what is remembered between runs.
//!
//! Not public API: depend on `cofferdam`.

pub mod approvals;
mod desk;
pub mod link;
pub mod marks;
pub mod pins;
pub mod prompt;
pub mod render;

use std::io::Write;
use std::path::Path;
use std::{fs, io};

pub use desk::{Cases, Desk, Entry};

/// Writes a file that no reader can find half-written.
fn store(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    cofferdam_jail::plan::write_whole(&directory.join(name), |file| file.write_all(bytes))
}

/// The name and content of each file that [`store`] has finished in `directory`.
fn stored(directory: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let read = |name: String| match fs::read(directory.join(&name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        bytes => Some(bytes.map(|bytes| (name, bytes))),
    };
    names.filter(|name| !name.starts_with('.')).filter_map(read).collect()
}
