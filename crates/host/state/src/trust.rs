//! Which found policies the user has read and trusts.
//!
//! A record in `trusted` is named after a directory. It holds the format, a digest of the policy and
//! of the files that it extends, and the directory. Beside it are `NAME.text`, a copy for showing what
//! has changed since, and in `NAME.worktrees` the records of the same directory in other worktrees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::digest;
use cofferdam_policy::OsPath;

use crate::records;

/// The first line of a record.
const FORMAT: &str = "cofferdam trust 1";

/// A policy's bytes, and those of the files that it extends, by the names that it gives them.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs)]
pub struct Texts {
    pub own: Vec<u8>,
    pub extended: BTreeMap<OsPath, Vec<u8>>,
}

impl Texts {
    fn digest(&self) -> String {
        let extended = self.extended.iter().map(|(name, bytes)| {
            format!(
                " {}",
                digest(&[name.as_os_str().as_encoded_bytes(), b"\0", bytes].concat())
            )
        });
        digest(&self.own) + &extended.collect::<String>()
    }

    /// All of it as one text, for a person to compare.
    pub fn joined(&self) -> Vec<u8> {
        let extended = self
            .extended
            .iter()
            .flat_map(|(name, bytes)| [format!("\n# {name}\n").as_bytes(), bytes].concat());
        self.own.iter().copied().chain(extended).collect()
    }
}

/// The records for the policy in one directory. Trust is for some bytes in that directory, since
/// relative paths mean something else elsewhere.
pub struct Trust {
    records: PathBuf,
    directory: PathBuf,
    shared: PathBuf,
}

impl Trust {
    /// `in_main_worktree` is the same directory in the repository's main worktree. Both are free of links.
    pub fn new(state: &Path, directory: &Path, in_main_worktree: &Path) -> Self {
        Self {
            records: state.join("trusted"),
            directory: directory.into(),
            shared: in_main_worktree.into(),
        }
    }

    fn worktrees(&self) -> PathBuf {
        self.records
            .join(format!("{}.worktrees", name(&self.shared)))
    }

    fn digests(&self) -> Vec<String> {
        let own = [&self.directory, &self.shared]
            .map(|directory| fs::read(self.records.join(name(directory))));
        let others = records::stored(&self.worktrees())
            .unwrap_or_default()
            .into_iter()
            .map(|(_, bytes)| bytes);
        let digest = |record: Vec<u8>| {
            Some(
                String::from_utf8_lossy(&record)
                    .strip_prefix(FORMAT)?
                    .lines()
                    .nth(1)?
                    .to_owned(),
            )
        };
        own.into_iter()
            .flatten()
            .chain(others)
            .filter_map(digest)
            .collect()
    }

    /// Whether the user has ever trusted a policy here.
    pub fn is_known(&self) -> bool {
        !self.digests().is_empty()
    }

    /// Whether the user trusts exactly `texts`.
    pub fn covers(&self, texts: &Texts) -> bool {
        self.digests().contains(&texts.digest())
    }

    /// Whether the user trusts some policy that has all of `texts`, and perhaps extends more.
    pub fn covers_part(&self, texts: &Texts) -> bool {
        let part = texts.digest();
        self.digests().iter().any(|whole| {
            whole.get(..64) == part.get(..64) && part.split(' ').all(|piece| whole.contains(piece))
        })
    }

    /// What the user last trusted, as [`Texts::joined`] gives it. The first release kept no copy.
    pub fn last_text(&self) -> Option<Vec<u8>> {
        let mut copies = [&self.directory, &self.shared]
            .into_iter()
            .map(|directory| self.records.join(name(directory) + ".text"));
        copies.find_map(|copy| fs::read(copy).ok())
    }

    /// Records that the user trusts `texts`, in place of what they trusted in this worktree.
    pub fn add(&self, texts: &Texts) -> io::Result<()> {
        let (own, record) = (
            name(&self.directory),
            format!(
                "{FORMAT}\n{}\n{}\n",
                texts.digest(),
                self.directory.display()
            ),
        );
        records::store(&self.records, &format!("{own}.text"), &texts.joined())?;
        if self.shared != self.directory {
            records::store(&self.worktrees(), &own, record.as_bytes())?;
        }
        records::store(&self.records, &own, record.as_bytes())
    }
}

fn name(directory: &Path) -> String {
    digest(directory.as_os_str().as_encoded_bytes())
}
