//! What a file has besides its content, as far as a copy keeps that.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, Stat, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Marks a directory that hides what the layers beneath have there.
pub const OPAQUE: &str = "user.overlay.opaque";
const ORIGIN: &str = "user.overlay.origin";
/// The kernel's limit, for one value and for the list of names.
const MAX_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Attributes {
    mode: u32,
    modified: Time,
    /// Names and values, in order.
    extended: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Seconds since 1970, and nanoseconds.
#[derive(Serialize, Deserialize)]
pub struct Time(i64, u32);

impl Time {
    pub fn of(status: &Stat) -> Self {
        Self(status.st_mtime, status.st_mtime_nsec as u32)
    }

    fn timestamps(&self) -> Timestamps {
        let time = Timespec {
            tv_sec: self.0,
            tv_nsec: self.1.into(),
        };
        Timestamps {
            last_access: time,
            last_modification: time,
        }
    }

    pub fn apply_at(&self, directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        Ok(fs::utimensat(directory, name, &self.timestamps(), flags)?)
    }
}

/// The user's own. Of the overlay's, only one means the same elsewhere.
fn is_kept(name: &[u8]) -> bool {
    name == OPAQUE.as_bytes() || (name.starts_with(b"user.") && !name.starts_with(b"user.overlay."))
}

impl Attributes {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let mut buffer = vec![0; MAX_BYTES];
        let names = match fs::flistxattr(&file, &mut buffer[..]) {
            Err(Errno::NOTSUP) => Vec::new(),
            length => buffer[..length?].to_vec(),
        };
        let mut extended = Vec::new();
        for name in names.split(|byte| *byte == 0).filter(|name| is_kept(name)) {
            let length = fs::fgetxattr(&file, name, &mut buffer[..])?;
            extended.push((name.to_vec(), buffer[..length].to_vec()));
        }
        extended.sort();
        let status = fs::fstat(file)?;
        Ok(Self {
            mode: status.st_mode & 0o1777,
            modified: Time::of(&status),
            extended,
        })
    }

    /// They may have come from another machine, so they are filtered again.
    pub fn apply(&self, file: impl AsFd) -> io::Result<()> {
        for (name, value) in self.extended.iter().filter(|(name, _)| is_kept(name)) {
            fs::fsetxattr(&file, &name[..], value, XattrFlags::empty())?;
        }
        fs::fchmod(&file, Mode::from(self.mode & 0o1777))?;
        Ok(fs::futimens(file, &self.modified.timestamps())?)
    }
}

/// In a directory that only a single layer has, the overlay would otherwise list whiteouts as files.
pub fn allow_whiteouts(directory: &OwnedFd) -> io::Result<()> {
    Ok(fs::fsetxattr(directory, ORIGIN, b"", XattrFlags::empty())?)
}
