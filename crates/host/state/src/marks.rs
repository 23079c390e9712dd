//! The places that tainted workers could write, remembered until the user accepts them.
//!
//! Each part of each mark is a file, so that runs need no lock: the format's name, the source of
//! the taint, and the place's path, each on a line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::digest;
use cofferdam_flow::{Label, Mark, Taint};
use cofferdam_protocol::text::{one_line, shortened};

const FORMAT: &[u8] = b"cofferdam mark 1";
const PARTS: [&str; 3] = ["untrusted", "private", "confidential"];

/// A directory of marks.
pub struct Marks(PathBuf);

impl Marks {
    /// Those kept in the state directory, or in a stage.
    pub fn within(directory: &Path) -> Self {
        Self(directory.join("marks"))
    }

    fn name(path: &Path, part: &str) -> String {
        format!("{}.{part}", digest(path.as_os_str().as_bytes()))
    }

    /// Stores `mark`, unless the place has one already.
    pub fn add(&self, Mark { path, taint }: &Mark) -> io::Result<()> {
        for (part, source) in
            PARTS
                .into_iter()
                .zip([&taint.untrusted, &taint.private, &taint.confidential])
        {
            let Some(source) = source
                .as_ref()
                .filter(|_| !self.0.join(Self::name(path, part)).exists())
            else {
                continue;
            };
            let source = one_line(&shortened(source, 1000)).into_owned();
            let lines = [FORMAT, source.as_bytes(), path.as_os_str().as_bytes()].join(&b'\n');
            crate::records::store(&self.0, &Self::name(path, part), &lines)?;
        }
        Ok(())
    }

    /// Every mark. One that cannot be read is an error, since it may stand for any place.
    pub fn all(&self) -> io::Result<Vec<Mark>> {
        let read = |(name, bytes): (String, Vec<u8>)| {
            let [FORMAT, source, path] =
                bytes.splitn(3, |byte| *byte == b'\n').collect::<Vec<_>>()[..]
            else {
                return Err(io::Error::other(format!(
                    "{} is damaged, or from a later Cofferdam",
                    self.0.join(name).display()
                )));
            };
            let confidential = name.ends_with(".confidential");
            let private = confidential || name.ends_with(".private");
            let taint = Taint::new(
                Label {
                    untrusted: !private,
                    private,
                    confidential,
                },
                || String::from_utf8_lossy(source).into(),
            );
            Ok(Mark {
                path: Path::new(OsStr::from_bytes(path)).into(),
                taint,
            })
        };
        crate::records::stored(&self.0)?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Removes the mark on exactly `path`.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let files = PARTS.map(|part| self.0.join(Self::name(path, part)));
        files
            .iter()
            .filter(|file| file.exists())
            .try_for_each(fs::remove_file)
    }
}
