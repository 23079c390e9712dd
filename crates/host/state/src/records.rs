//! Small files in the state directory, each written whole.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// Writes a file that no reader can find half-written.
pub fn store(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    cofferdam_files::write_whole(&directory.join(name), |file| file.write_all(bytes))
}

/// The name and content of each file that [`store`] has finished in `directory`.
pub fn stored(directory: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let read = |name: String| match fs::read(directory.join(&name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        bytes => Some(bytes.map(|bytes| (name, bytes))),
    };
    names
        .filter(|name| !name.starts_with('.'))
        .filter_map(read)
        .collect()
}
