//! A tree as a stream of bytes, in which a template's files go from node to node.
//!
//! The same tree always gives the same bytes, so their digest names it. Unlike tar, the stream has no
//! paths, but only names within the current directory, so nothing in it can lead out of the tree.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cofferdam_ipc::codec;
use rustix::fs::{self, AtFlags, FileType, Mode};
use serde::{Deserialize, Serialize};

use super::attributes::{Attributes, Time, allow_whiteouts};
use super::{Count, MAX_DEPTH, create_file, open_file, too_deep};
use crate::digest::{Hasher, Hashing};
use crate::layer::{names_in, open_directory};
use crate::refusal;

const MAX_ENTRY_BYTES: u32 = 1 << 20;
const BUFFER_BYTES: usize = 128 << 10;

/// Each is written after its length. Nodes of different releases exchange these, so only add to the ends.
#[derive(Serialize, Deserialize)]
enum Entry {
    Named(Vec<u8>, Content),
    /// Of the current directory.
    End(Attributes),
}

#[derive(Serialize, Deserialize)]
enum Content {
    /// Its entries follow.
    Directory,
    /// So many bytes follow.
    File(u64, Attributes),
    /// Another name for the file that had this number, from 0.
    HardLink(usize),
    Symlink(Vec<u8>, Time),
    /// With its mode.
    Special(Special, u32, Time),
}

#[derive(Serialize, Deserialize)]
enum Special {
    Whiteout,
    Pipe,
    Socket,
}

/// Writes the tree beneath `top`, and returns its digest.
pub fn pack(top: &OwnedFd, to: impl Write) -> io::Result<String> {
    let mut packer = Packer {
        to: Hashing(
            io::BufWriter::with_capacity(BUFFER_BYTES, to),
            Hasher::default(),
        ),
        files: 0,
        numbers: HashMap::new(),
    };
    packer.directory(top, 0)?;
    packer.to.flush()?;
    Ok(packer.to.1.finish())
}

struct Packer<W> {
    to: Hashing<W>,
    files: usize,
    /// By its inode, the number of each file that has several names.
    numbers: HashMap<u64, usize>,
}

impl<W: Write> Packer<W> {
    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let mut bytes = Vec::new();
        codec::encode(entry, &mut bytes)?;
        self.to.write_all(&(bytes.len() as u32).to_be_bytes())?;
        self.to.write_all(&bytes)
    }

    fn directory(&mut self, directory: &OwnedFd, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut names = names_in(directory)?;
        names.sort();
        for name in names {
            self.entry(directory, name.as_os_str(), depth)?;
        }
        self.write(&Entry::End(Attributes::of(directory)?))
    }

    fn entry(&mut self, directory: &OwnedFd, name: &OsStr, depth: usize) -> io::Result<()> {
        let status = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let named = |content| Entry::Named(name.as_bytes().into(), content);
        let special = |kind| {
            named(Content::Special(
                kind,
                status.st_mode & 0o777,
                Time::of(&status),
            ))
        };
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => {
                self.write(&named(Content::Directory))?;
                self.directory(&open_directory(directory, name)?, depth + 1)
            }
            FileType::RegularFile => {
                if let Some(number) = self.numbers.get(&status.st_ino) {
                    return self.write(&named(Content::HardLink(*number)));
                } else if status.st_nlink > 1 {
                    self.numbers.insert(status.st_ino, self.files);
                }
                self.files += 1;
                let (file, length) = (open_file(directory, name)?, status.st_size as u64);
                self.write(&named(Content::File(length, Attributes::of(&file)?)))?;
                copy_exactly(file, &mut self.to, length)
            }
            FileType::Symlink => {
                let target = fs::readlinkat(directory, name, Vec::new())?;
                self.write(&named(Content::Symlink(
                    target.into_bytes(),
                    Time::of(&status),
                )))
            }
            FileType::Fifo => self.write(&special(Special::Pipe)),
            FileType::Socket => self.write(&special(Special::Socket)),
            // No other device can be made without a capability.
            _ => self.write(&special(Special::Whiteout)),
        }
    }
}

/// Fills the empty directory `top`, and fails unless what it has read has this `digest`.
pub fn unpack(from: impl Read, digest: &str, top: &OwnedFd, count: &mut Count) -> io::Result<()> {
    let mut unpacker = Unpacker {
        from: Hashing(
            io::BufReader::with_capacity(BUFFER_BYTES, from),
            Hasher::default(),
        ),
        top,
        count,
        files: Vec::new(),
    };
    unpacker.directory(top, Path::new(""))?;
    unpacker.from.1.check(digest)
}

struct Unpacker<'a, R> {
    from: Hashing<R>,
    top: &'a OwnedFd,
    count: &'a mut Count,
    files: Vec<PathBuf>,
}

impl<R: Read> Unpacker<'_, R> {
    fn read(&mut self) -> io::Result<Entry> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        copy_exactly(&mut self.from, &mut &mut length[..], 4)?;
        let length = u32::from_be_bytes(length);
        if length > MAX_ENTRY_BYTES {
            return Err(refusal("a file's attributes are over the limit of 1 MiB"));
        }
        copy_exactly(&mut self.from, &mut bytes, length.into())?;
        Ok(codec::decode(&bytes)?)
    }

    fn directory(&mut self, directory: &OwnedFd, path: &Path) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(too_deep());
        }
        loop {
            match self.read()? {
                Entry::End(attributes) => return attributes.apply(directory),
                // Creating `.` or `..` fails by itself.
                Entry::Named(name, _) if name.contains(&b'/') => {
                    return Err(refusal("a name has a slash"));
                }
                Entry::Named(name, content) => {
                    let name = OsString::from_vec(name);
                    self.create(directory, &name, path.join(&name), content)?
                }
            }
        }
    }

    fn create(
        &mut self,
        directory: &OwnedFd,
        name: &OsStr,
        path: PathBuf,
        content: Content,
    ) -> io::Result<()> {
        self.count.add(match content {
            Content::File(length, _) => length,
            _ => 0,
        })?;
        match content {
            Content::Directory => {
                fs::mkdirat(directory, name, Mode::RWXU)?;
                self.directory(&open_directory(directory, name)?, &path)
            }
            Content::File(length, attributes) => {
                let mut file = create_file(directory, name)?;
                copy_exactly(&mut self.from, &mut file, length)?;
                self.files.push(path);
                attributes.apply(file)
            }
            Content::HardLink(number) => {
                let first = self
                    .files
                    .get(number)
                    .ok_or_else(|| refusal("a hard link leads to nothing"))?;
                Ok(fs::linkat(
                    self.top,
                    first,
                    directory,
                    name,
                    AtFlags::empty(),
                )?)
            }
            Content::Symlink(target, time) => {
                fs::symlinkat(target, directory, name)?;
                time.apply_at(directory, name)
            }
            Content::Special(kind, mode, time) => {
                let kind = match kind {
                    Special::Whiteout => {
                        allow_whiteouts(directory).map(|()| FileType::CharacterDevice)?
                    }
                    Special::Pipe => FileType::Fifo,
                    Special::Socket => FileType::Socket,
                };
                fs::mknodat(directory, name, kind, Mode::empty(), 0)?;
                fs::chmodat(directory, name, Mode::from(mode & 0o777), AtFlags::empty())?;
                time.apply_at(directory, name)
            }
        }
    }
}

fn copy_exactly(from: impl Read, to: &mut impl Write, length: u64) -> io::Result<()> {
    match io::copy(&mut from.take(length), to)? == length {
        true => Ok(()),
        false => Err(refusal("it is cut short")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::Command;

    use tempfile::{TempDir, tempdir};

    use super::*;

    const MAKE: &str = r"mkdir -p d/e; printf one > d/one; ln d/one 'new
line'; ln -s '../a//b/' d/link; mkfifo -m 642 pipe; : > $(printf 'notÿtext')
        chmod 751 d/one; chmod 755 . d d/e; chmod 644 not*; find . -exec touch -h -d @1000000000.5 {} +";

    fn shell(directory: &Path, script: &str) -> Vec<u8> {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    }

    fn open(directory: &TempDir) -> OwnedFd {
        File::open(directory).unwrap().into()
    }

    fn sample() -> (TempDir, Vec<u8>, String) {
        let (tree, mut bytes) = (tempdir().unwrap(), Vec::new());
        shell(tree.path(), MAKE);
        let digest = pack(&open(&tree), &mut bytes).unwrap();
        (tree, bytes, digest)
    }

    fn unpacked(bytes: &[u8], digest: &str, most: u64) -> io::Result<TempDir> {
        let tree = tempdir()?;
        unpack(bytes, digest, &open(&tree), &mut Count { bytes: 0, most }).map(|()| tree)
    }

    #[test]
    fn a_copy_is_the_same_tree_and_has_the_same_digest() {
        let (tree, bytes, digest) = sample();
        let copy = unpacked(&bytes, &digest, u64::MAX).unwrap();
        let look = "find . -printf '%p %y %m %n %T@ %l\\0' | sort -z; cat new*";
        assert_eq!(shell(copy.path(), look), shell(tree.path(), look));
        assert_eq!(pack(&open(&copy), io::sink()).unwrap(), digest);
        // Nodes of different releases must agree on this.
        assert_eq!(
            digest,
            "sha256:e3ac10c4d0739ba46c61ef8f3dadc9bb8d193b8aeb2bc5150492e9f7f4ae1782"
        );
    }

    #[test]
    fn any_change_or_cut_is_refused() {
        let (_tree, bytes, digest) = sample();
        for place in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[place] ^= 1 << (place % 8);
            assert!(unpacked(&changed, &digest, 1 << 20).is_err(), "{place}");
            assert!(
                unpacked(&bytes[..place], &digest, 1 << 20).is_err(),
                "{place}"
            );
        }
        let error = unpacked(&bytes, &digest, 4096).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::QuotaExceeded);
    }

    #[test]
    fn no_name_leads_out_of_the_tree() {
        let outside = tempdir().unwrap();
        let link = || {
            Content::Symlink(
                outside.path().as_os_str().as_bytes().into(),
                Time::of(&fs::stat("/").unwrap()),
            )
        };
        let absolute = format!("{}/a", outside.path().display());
        for (name, is_made) in [
            ("a", true),
            ("link/a", false),
            (&absolute, false),
            ("link", false),
            ("..", false),
        ] {
            let mut packer = Packer {
                to: Hashing(Vec::new(), Hasher::default()),
                files: 0,
                numbers: HashMap::new(),
            };
            let end = || Entry::End(Attributes::of(open(&outside)).unwrap());
            for entry in [
                Entry::Named(b"link".into(), link()),
                Entry::Named(name.into(), Content::Directory),
                end(),
                end(),
            ] {
                packer.write(&entry).unwrap();
            }
            let Hashing(bytes, hasher) = packer.to;
            assert_eq!(
                unpacked(&bytes, &hasher.finish(), 1 << 20).is_ok(),
                is_made,
                "{name}"
            );
            assert_eq!(outside.path().read_dir().unwrap().count(), 0);
        }
    }
}
