//! Names for files: unique ones, and ones that stand for some content or path.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

/// A name that no other has, or starts with. One process may have several runs, and two of its
/// threads may read the same time.
pub fn unique_name() -> String {
    static NAMED: AtomicU32 = AtomicU32::new(0);
    let nanoseconds = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .subsec_nanos();
    format!(
        "{}-{nanoseconds:08x}{:08x}",
        std::process::id(),
        NAMED.fetch_add(1, Ordering::Relaxed)
    )
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    let nibbles = Sha256::digest(bytes)
        .into_iter()
        .flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}

/// A file name that stands for `path`.
pub fn short_name(path: &Path) -> String {
    let last = path.file_name().unwrap_or_default().to_string_lossy();
    let readable: String = last
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(32)
        .collect();
    format!(
        "{readable}-{}",
        &digest(path.as_os_str().as_encoded_bytes())[..24]
    )
}
