//! Which found policies the user has read and trusts.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::{digest, private_directory, resolve_existing_part};

use crate::HostEnv;

/// The first line of a record.
const FORMAT: &str = "cofferdam trust 1";

/// What is on record for a policy file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The user trusts exactly these bytes.
    Trusted,
    /// The user trusted other bytes.
    Changed,
    /// The user has never trusted a policy in this directory.
    Unknown,
}

/// Whether the user trusts `bytes` as the policy at `path`.
pub fn check(host_env: &HostEnv, path: &Path, bytes: &[u8]) -> Trust {
    let (record_path, record) = record(host_env, path, bytes);
    match fs::read_to_string(record_path) {
        Ok(stored) if stored == record => Trust::Trusted,
        Ok(_) => Trust::Changed,
        Err(_) => Trust::Unknown,
    }
}

/// Records that the user trusts the policy at `path` while it holds `bytes`.
pub fn add(host_env: &HostEnv, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (record_path, record) = record(host_env, path, bytes);
    private_directory(&host_env.state.join("trusted"))?;
    fs::write(record_path, record)
}

/// Trust is for these bytes in this directory, since relative paths mean something else elsewhere.
fn record(host_env: &HostEnv, path: &Path, bytes: &[u8]) -> (PathBuf, String) {
    let directory = resolve_existing_part(path.parent().unwrap_or(path));
    let place = host_env
        .state
        .join("trusted")
        .join(digest(directory.as_os_str().as_encoded_bytes()));
    (
        place,
        format!("{FORMAT}\n{}\n{}\n", digest(bytes), directory.display()),
    )
}
