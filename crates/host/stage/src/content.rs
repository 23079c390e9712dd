//! Reading, comparing and copying files.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// Follows no link, and does not wait for the other end of a pipe.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn is_same(one: File, other: File) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (these, those) = (one.fill_buf()?, other.fill_buf()?);
        let length = these.len().min(those.len());
        if length == 0 || these[..length] != those[..length] {
            return Ok(these.is_empty() && those.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

/// Equal for files whose first `length` bytes are equal.
pub fn fingerprint(file: File, length: u64) -> io::Result<u64> {
    let mut start = Vec::new();
    file.take(length).read_to_end(&mut start)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&start);
    Ok(hasher.finish())
}

/// Keeps holes as holes, and the time of the last change, which build tools compare.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let original = from.metadata()?;
    let mut position = 0;
    while position < original.len() {
        let start = match rustix::fs::seek(from, rustix::fs::SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        position = rustix::fs::seek(from, rustix::fs::SeekFrom::Hole(start))?;
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(position - start), &mut to)?;
    }
    to.set_len(original.len())?;
    to.set_modified(original.modified()?)
}

/// Gives `new` the group, access lists and other attributes of the file that it is to replace.
pub fn inherit(old: &File, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};
    const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

    let group = old.metadata()?.gid();
    if new.metadata()?.gid() != group {
        fchown(new, None, Some(group))
            .map_err(|_| io::Error::other("you are not in its group, which it would lose"))?;
    }
    let mut names = vec![0; rustix::fs::flistxattr(old, &mut [0_u8; 0][..]).unwrap_or(0)];
    let length = rustix::fs::flistxattr(old, &mut names[..])
        .unwrap_or(0)
        .min(names.len());
    // Security labels come from the directory.
    let is_users =
        |name: &&[u8]| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_");
    for name in names[..length].split(|byte| *byte == 0).filter(is_users) {
        let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
        let length = rustix::fs::fgetxattr(old, name, &mut value[..])?;
        rustix::fs::fsetxattr(new, name, &value[..length], rustix::fs::XattrFlags::empty())?;
    }
    Ok(())
}
