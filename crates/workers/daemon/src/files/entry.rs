//! What a client is told of one file.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cofferdam_protocol::inside::{ACCOUNT, ACCOUNT_ID};
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
use serde_json::{Value, json};

/// A client's metadata is kept in the extended attributes whose names start with this.
const PREFIX: &str = "user.e2b.";
const MAX_ATTRIBUTE_BYTES: usize = 8 << 10;

pub fn describe(path: &Path) -> io::Result<Value> {
    let own = path.symlink_metadata()?;
    let followed = if own.is_symlink() {
        path.metadata().ok()
    } else {
        Some(own.clone())
    };
    let kind = match &followed {
        Some(status) if status.is_dir() => "FILE_TYPE_DIRECTORY",
        _ => "FILE_TYPE_FILE",
    };
    // The host's system belongs to nobody that the sandbox knows.
    let owner = |id| if id == ACCOUNT_ID { ACCOUNT } else { "root" };
    let modified = (own.mtime().max(0) as u64)
        .saturating_mul(1000)
        .saturating_add(own.mtime_nsec() as u64 / 1_000_000);
    let mut entry = json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": own.len().to_string(),
        "mode": followed.as_ref().unwrap_or(&own).mode() & 0o777,
        "permissions": permissions(&own),
        "owner": owner(own.uid()),
        "group": owner(own.gid()),
        "modifiedTime": cofferdam_web::timestamp(modified),
        "metadata": metadata(path),
    });
    if own.is_symlink() {
        let target = path.canonicalize().or_else(|_| path.read_link())?;
        entry["symlinkTarget"] = target.to_string_lossy().into();
        entry["isSymlink"] = true.into();
    }
    Ok(entry)
}

/// As Go writes them, since E2B's daemon does.
fn permissions(status: &Metadata) -> String {
    let kind = match status.file_type() {
        kind if kind.is_dir() => 'd',
        kind if kind.is_symlink() => 'L',
        _ => '-',
    };
    let bit = |(index, letter)| {
        if status.mode() & (0o400_u32 >> index) == 0 {
            '-'
        } else {
            letter
        }
    };
    [kind]
        .into_iter()
        .chain("rwxrwxrwx".chars().enumerate().map(bit))
        .collect()
}

/// Nothing, where the filesystem has no attributes.
pub fn metadata(path: &Path) -> BTreeMap<String, String> {
    let mut buffer = [0; MAX_ATTRIBUTE_BYTES];
    let length = listxattr(path, &mut buffer).unwrap_or_default();
    let names = String::from_utf8_lossy(&buffer[..length]).into_owned();
    let read = |name: &str| {
        let key = name.strip_prefix(PREFIX)?;
        let length = getxattr(path, name, &mut buffer).ok()?;
        Some((
            key.into(),
            String::from_utf8_lossy(&buffer[..length]).into(),
        ))
    };
    names.split('\0').filter_map(read).collect()
}

/// Replaces the metadata of `file`, which is at `path`.
pub fn set_metadata(file: &File, path: &Path, new: &BTreeMap<String, String>) -> io::Result<()> {
    for key in metadata(path).keys() {
        fremovexattr(file, format!("{PREFIX}{key}"))?;
    }
    for (key, value) in new {
        fsetxattr(
            file,
            format!("{PREFIX}{key}"),
            value.as_bytes(),
            XattrFlags::empty(),
        )?;
    }
    Ok(())
}
