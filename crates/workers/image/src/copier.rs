//! Reading the upper directory of a sandbox's overlay, to measure it or to make a snapshot.
//!
//! A snapshot is a single layer: what the sandbox wrote, merged with the snapshot that it started
//! from. That one never changes, so its files are linked and not copied.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cofferdam_confine::{enter, process_kind};
use cofferdam_ipc::Channel;
use cofferdam_policy::Access;
use cofferdam_protocol::copier::{Copied, CopierCommand};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::substitute::Substitute;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::layer::{kind_of, names_in, open_directory};
use crate::refusal;

const UPPER: &str = "/upper";
const BASES: &str = "/bases";
/// Marks a directory that hides what the layers beneath have there.
const OPAQUE: &str = "user.overlay.opaque";
/// Marks a directory that may have whiteouts. In one that only a single layer has, the overlay would
/// otherwise list them as files.
const ORIGIN: &str = "user.overlay.origin";
const MAX_DEPTH: usize = 512;
const BYTES_PER_ENTRY: u64 = 4096;

/// The copier's whole life. `run_substitute` takes its place, once it is confined, if its parent says so.
pub fn main(run_substitute: impl FnOnce(Substitute) -> io::Result<()>) -> io::Result<()> {
    let server: Channel<Copied, CopierCommand> = process_kind::begin("copier")?;
    process_kind::raise_open_files()?;
    let CopierCommand {
        upper,
        merge,
        most,
        substitute,
    } = server.receive()?;
    let mut trees = vec![(&*upper, UPPER, Access::Read)];
    // Only files in one mount can be linked.
    trees.extend(
        merge
            .iter()
            .map(|merge| (&*merge.bases, BASES, Access::Write)),
    );
    let confined = enter::with_trees(&trees).map_err(io::Error::other);
    if let (Ok(()), Some(substitute)) = (&confined, substitute) {
        return run_substitute(substitute);
    }
    let open = |path: &Path| File::open(path).map(OwnedFd::from);
    let mut count = Count { bytes: 0, most };
    let done = confined.and_then(|()| {
        let upper = open(UPPER.as_ref())?;
        let Some(merge) = &merge else {
            return count.measure(&upper, 0, &mut Default::default());
        };
        let base = merge
            .base
            .as_ref()
            .map(|base| open(&Path::new(BASES).join(base)));
        let top = open(&Path::new(BASES).join(&merge.into))?;
        let mut merger = Merger {
            count: &mut count,
            top: &top,
            copied: HashMap::new(),
        };
        merger.merge(
            Some(&upper),
            base.transpose()?.as_ref(),
            &top,
            Path::new(""),
        )
    });
    let result = match done {
        Err(error) if count.bytes <= most => Err(describe(&error).into()),
        _ => Ok(count.bytes),
    };
    Ok(server.send(&Copied(result))?)
}

struct Count {
    bytes: u64,
    most: u64,
}

impl Count {
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes.max(BYTES_PER_ENTRY));
        match self.bytes <= self.most {
            true => Ok(()),
            false => Err(io::ErrorKind::QuotaExceeded.into()),
        }
    }

    /// The sandbox goes on meanwhile, so any entry may have gone.
    fn measure(
        &mut self,
        directory: &OwnedFd,
        depth: usize,
        linked: &mut std::collections::HashSet<u64>,
    ) -> io::Result<()> {
        if depth > MAX_DEPTH {
            // Anything could be hidden down there.
            return self.add(u64::MAX);
        }
        for name in names_in(directory).unwrap_or_default() {
            let Ok(status) = fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let is_counted = status.st_nlink > 1 && !linked.insert(status.st_ino);
            self.add(if is_counted {
                0
            } else {
                status.st_blocks as u64 * 512
            })?;
            if FileType::from_raw_mode(status.st_mode).is_dir()
                && let Ok(inner) = open_directory(directory, name.as_os_str())
            {
                self.measure(&inner, depth + 1, linked)?;
            }
        }
        Ok(())
    }
}

struct Merger<'a> {
    count: &'a mut Count,
    top: &'a OwnedFd,
    /// Where each file with several names was first copied to.
    copied: HashMap<u64, PathBuf>,
}

impl Merger<'_> {
    /// Fills `into`, which is at `path`, from the directories that the two layers have there.
    fn merge(
        &mut self,
        upper: Option<&OwnedFd>,
        base: Option<&OwnedFd>,
        into: &OwnedFd,
        path: &Path,
    ) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(refusal(format!(
                "it has more than {MAX_DEPTH} directories within each other"
            )));
        }
        let base = base.filter(|_| !upper.is_some_and(is_opaque));
        let mut names = Vec::new();
        for layer in [upper, base].into_iter().flatten() {
            names.extend(names_in(layer)?);
        }
        names.sort();
        names.dedup();
        for name in names {
            self.merge_entry(upper, base, into, &path.join(&name), name.as_os_str())?;
        }
        for layer in [base, upper].into_iter().flatten() {
            copy_attributes(layer, into)?;
        }
        Ok(())
    }

    fn merge_entry(
        &mut self,
        upper: Option<&OwnedFd>,
        base: Option<&OwnedFd>,
        into: &OwnedFd,
        path: &Path,
        name: &OsStr,
    ) -> io::Result<()> {
        let kind_in =
            |layer: Option<&OwnedFd>| layer.map_or(Ok(None), |layer| kind_of(layer, name));
        let (above, beneath) = (kind_in(upper)?, kind_in(base)?);
        if above.or(beneath) == Some(FileType::CharacterDevice) {
            fs::fsetxattr(into, ORIGIN, b"", XattrFlags::empty())?;
        }
        match (upper.zip(above), base.zip(beneath)) {
            (Some((upper, kind)), _) if !kind.is_dir() => self.copy(upper, into, path, name),
            (None, Some((base, kind))) if !kind.is_dir() => {
                self.count
                    .add(fs::statat(base, name, AtFlags::SYMLINK_NOFOLLOW)?.st_size as u64)?;
                Ok(fs::linkat(base, name, into, name, AtFlags::empty())?)
            }
            (upper, base) => {
                self.count.add(0)?;
                let open = |layer: Option<(&OwnedFd, FileType)>| {
                    let directory = layer.filter(|(_, kind)| kind.is_dir());
                    directory
                        .map(|(layer, _)| open_directory(layer, name))
                        .transpose()
                };
                fs::mkdirat(into, name, Mode::RWXU)?;
                let inner = open_directory(into, name)?;
                if beneath.is_some_and(|kind| !kind.is_dir()) {
                    fs::fsetxattr(&inner, OPAQUE, b"y", XattrFlags::empty())?;
                }
                self.merge(open(upper)?.as_ref(), open(base)?.as_ref(), &inner, path)
            }
        }
    }

    fn copy(
        &mut self,
        upper: &OwnedFd,
        into: &OwnedFd,
        path: &Path,
        name: &OsStr,
    ) -> io::Result<()> {
        let status = fs::statat(upper, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(status.st_mode);
        if let Some(first) = self.copied.get(&status.st_ino).filter(|_| kind.is_file()) {
            fs::linkat(self.top, first, into, name, AtFlags::empty())?;
            return self.count.add(0);
        }
        self.count.add(status.st_size as u64)?;
        match kind {
            FileType::RegularFile => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let from = File::from(fs::openat(upper, name, flags, Mode::empty())?);
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut to = File::from(fs::openat(into, name, flags, Mode::RWXU)?);
                io::copy(&mut (&from).take(status.st_size as u64), &mut to)?;
                if status.st_nlink > 1 {
                    self.copied.insert(status.st_ino, path.into());
                }
                return copy_attributes(&from.into(), &to.into());
            }
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(upper, name, Vec::new())?, into, name)?
            }
            // A device with the number zero is the overlay's mark for what was removed.
            _ => fs::mknodat(into, name, kind, Mode::from(status.st_mode & 0o777), 0)?,
        }
        Ok(fs::utimensat(
            into,
            name,
            &times(&status),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}

fn is_opaque(directory: &OwnedFd) -> bool {
    let mut value = [0];
    fs::fgetxattr(directory, OPAQUE, &mut value).is_ok() && value == *b"y"
}

fn times(status: &Stat) -> Timestamps {
    let time = Timespec {
        tv_sec: status.st_mtime,
        tv_nsec: status.st_mtime_nsec as i64,
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}

/// The mode, the time and the user's attributes. Of the overlay's own, only one means the same elsewhere.
fn copy_attributes(from: &OwnedFd, to: &OwnedFd) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let names = match fs::flistxattr(from, &mut buffer[..]) {
        Err(Errno::NOTSUP) => Vec::new(),
        length => buffer[..length?].to_vec(),
    };
    let is_kept = |name: &&[u8]| {
        *name == OPAQUE.as_bytes()
            || (name.starts_with(b"user.") && !name.starts_with(b"user.overlay."))
    };
    for name in names.split(|byte| *byte == 0).filter(is_kept) {
        let length = fs::fgetxattr(from, name, &mut buffer[..])?;
        fs::fsetxattr(to, name, &buffer[..length], XattrFlags::empty())?;
    }
    let status = fs::fstat(from)?;
    fs::fchmod(to, Mode::from(status.st_mode & 0o1777))?;
    Ok(fs::futimens(to, &times(&status))?)
}
