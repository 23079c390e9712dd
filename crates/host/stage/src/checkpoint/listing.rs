//! How each path stood at one moment.
//!
//! The file holds two NUL-terminated fields for each: its entry as words, and its absolute path.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::write_whole;

pub type Listing = HashMap<OsString, Entry>;

/// What is at a path. A file or a link has the name of its object in the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Absent,
    Directory,
    File(String),
    Link(String),
    Skipped(Skipped),
}

/// Why something was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    /// It is a dependency tree, a build directory or a cache.
    Generated,
    /// It is larger than `checkpoint.largest_file`.
    TooLarge,
    /// The store or its disk is full.
    NoRoom,
    /// It cannot be read, or lies too deep.
    Unreadable,
}

const SKIPPED: [(Skipped, &str); 4] = [
    (Skipped::Generated, "generated"),
    (Skipped::TooLarge, "large"),
    (Skipped::NoRoom, "full"),
    (Skipped::Unreadable, "unreadable"),
];

/// What a path is to the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Class {
    pub is_protected: bool,
    /// How many components the path of its git directory has, or zero if it is in none.
    pub git_depth: usize,
}

impl Class {
    pub fn git_directory(self, path: &Path) -> Option<PathBuf> {
        (self.git_depth > 0).then(|| path.components().take(self.git_depth).collect())
    }
}

/// While this stays the same, so does a file's content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    pub size: u64,
    modified: i128,
    /// In nanoseconds since 1970.
    pub changed: i128,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let time = |seconds: i64, nanoseconds: i64| {
            i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds)
        };
        Self {
            inode: file.ino(),
            size: file.size(),
            modified: time(file.mtime(), file.mtime_nsec()),
            changed: time(file.ctime(), file.ctime_nsec()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub content: Content,
    pub mode: u32,
    pub stamp: Stamp,
    pub class: Class,
    /// It changed just before it was read, and so could change again within one tick of the clock.
    pub is_recent: bool,
    /// Its run was killed, and it has changed since the run was last known to be going.
    pub is_doubtful: bool,
}

impl Entry {
    pub fn exists(&self) -> bool {
        self.content != Content::Absent
    }

    pub fn is_directory(&self) -> bool {
        self.mode & nix::libc::S_IFMT == nix::libc::S_IFDIR
    }

    pub fn object(&self) -> Option<&str> {
        match &self.content {
            Content::File(name) | Content::Link(name) => Some(name),
            _ => None,
        }
    }

    pub fn skipped(&self) -> Option<Skipped> {
        match self.content {
            Content::Skipped(why) => Some(why),
            _ => None,
        }
    }

    /// Whether the user would see no difference.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_known = self.skipped().is_none() && other.skipped().is_none();
        self.mode == other.mode
            && if is_known {
                self.content == other.content
            } else {
                self.is_directory() || self.stamp == other.stamp
            }
    }

    fn parse(words: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(words).ok()?.split(' ');
        let is_digest =
            |name: &str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let content = match (words.next()?, words.next()?) {
            ("absent", _) => Content::Absent,
            ("directory", _) => Content::Directory,
            ("file", name) if is_digest(name) => Content::File(name.into()),
            ("link", name) if is_digest(name) => Content::Link(name.into()),
            ("skipped", why) => Content::Skipped(SKIPPED.iter().find(|(_, word)| *word == why)?.0),
            _ => return None,
        };
        let mut next = || words.next()?.parse::<i128>().ok();
        Some(Self {
            content,
            mode: next()? as u32,
            stamp: Stamp {
                inode: next()? as u64,
                size: next()? as u64,
                modified: next()?,
                changed: next()?,
            },
            class: Class {
                is_protected: next()? == 1,
                git_depth: next()? as usize,
            },
            is_recent: next()? == 1,
            is_doubtful: next()? == 1,
        })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (kind, detail) = match &self.content {
            Content::Absent => ("absent", "-"),
            Content::Directory => ("directory", "-"),
            Content::File(name) => ("file", &**name),
            Content::Link(name) => ("link", &**name),
            Content::Skipped(why) => ("skipped", SKIPPED[*why as usize].1),
        };
        let Stamp {
            inode,
            size,
            modified,
            changed,
        } = self.stamp;
        let [is_protected, is_recent, is_doubtful] =
            [self.class.is_protected, self.is_recent, self.is_doubtful].map(u8::from);
        write!(
            out,
            "{kind} {detail} {} {inode} {size} {modified} {changed} {is_protected} {} {is_recent} {is_doubtful}",
            self.mode, self.class.git_depth
        )
    }
}

pub fn write(listing: &Listing, path: &Path) -> io::Result<()> {
    write_whole(path, |file| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        for (path, entry) in listing {
            entry.write(&mut out)?;
            out.write_all(&[b"\0", path.as_bytes(), b"\0"].concat())?;
        }
        // So that one which a power cut has shortened is not taken for whole.
        out.write_all(END)?;
        out.flush()
    })
}

const END: &[u8] = b"end";

pub fn read(path: &Path) -> io::Result<Listing> {
    let bytes = std::fs::read(path)?;
    let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
    let (pairs, rest) = fields.as_chunks();
    let entries = pairs
        .iter()
        .map(|[words, path]| Some((OsStr::from_bytes(path).into(), Entry::parse(words)?)));
    let listing = entries.collect::<Option<_>>().filter(|_| rest == [END]);
    listing.ok_or_else(|| io::Error::other(format!("{} is damaged", path.display())))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use fastrand::Rng;

    use super::*;

    fn any_entry(random: &mut Rng) -> (OsString, Entry) {
        let digest = format!("{:064x}", random.u128(..));
        let content = match random.u8(..5) {
            0 => Content::Absent,
            1 => Content::Directory,
            2 => Content::File(digest),
            3 => Content::Link(digest),
            _ => Content::Skipped(random.choice(SKIPPED).unwrap().0),
        };
        let entry = Entry {
            content,
            mode: random.u32(..),
            stamp: Stamp {
                inode: random.u64(..),
                size: random.u64(..),
                modified: random.i128(..),
                changed: random.i128(..),
            },
            class: Class {
                is_protected: random.bool(),
                git_depth: random.usize(..),
            },
            is_recent: random.bool(),
            is_doubtful: random.bool(),
        };
        let name = (0..random.u8(..8)).map(|_| random.u8(1..));
        (
            OsString::from_vec([b'/'].into_iter().chain(name).collect()),
            entry,
        )
    }

    #[test]
    fn a_listing_reads_back_the_same_and_a_shortened_one_is_refused() {
        let (file, mut random) = (tempfile::NamedTempFile::new().unwrap(), Rng::with_seed(1));
        let read_bytes = |bytes: &[u8]| {
            std::fs::write(file.path(), bytes).unwrap();
            read(file.path())
        };
        for _ in 0..50 {
            let listing: Listing = (0..random.u8(..4))
                .map(|_| any_entry(&mut random))
                .collect();
            write(&listing, file.path()).unwrap();
            assert_eq!(read(file.path()).unwrap(), listing);

            let whole = std::fs::read(file.path()).unwrap();
            for _ in 0..20 {
                let (at, mut changed) = (random.usize(..whole.len()), whole.clone());
                assert!(read_bytes(&whole[..at]).is_err());
                changed[at] = random.choice(*b"\0 -9/\xff").unwrap();
                let entries = read_bytes(&changed).unwrap_or_default();
                // An object's name becomes a path in the store.
                let mut names = entries.values().filter_map(Entry::object);
                assert!(names.all(|name| !name.contains('/')));
            }
        }
    }
}
