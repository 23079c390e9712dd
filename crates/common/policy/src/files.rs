//! Decisions about files. The kernel enforces them; these functions plan and explain them.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::path_class::{EntryKind, PathClass, Tree, holds_worktrees};
use crate::{Denial, Glob, OsPath, Source, Sourced};

/// Why a path is protected, if a grant of that very path lifts the protection.
pub const HOST_RUNS_IT: &str = "the host takes commands from it";

/// What a role may do with a path. Writing includes reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Read, list and run.
    Read,
    /// Also create, change and remove.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Read { "read" } else { "write" })
    }
}

/// A path in a role's `read` or `write`, as the policy names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathGrant {
    /// Not yet resolved.
    pub path: OsPath,
    /// If it does not exist, the run goes on without it.
    pub is_optional: bool,
    /// Naming a hidden or protected path uncovers it, and only the user may do that. Anyone else's
    /// grant is part of this tree, and gives no more than a grant of the whole tree would.
    pub part_of: Option<OsPath>,
}

impl From<OsPath> for PathGrant {
    fn from(path: OsPath) -> Self {
        Self {
            path,
            is_optional: false,
            part_of: None,
        }
    }
}

impl std::ops::Deref for PathGrant {
    type Target = OsPath;

    fn deref(&self) -> &OsPath {
        &self.path
    }
}

impl fmt::Display for PathGrant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.path.fmt(out)
    }
}

/// One tree that a role can see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileGrant {
    /// Absolute, and free of links.
    pub path: OsPath,
    /// What the role may do there.
    pub access: Access,
    /// What granted it.
    pub source: Source,
}

impl FileGrant {
    /// Whether this is part of what every role that runs programs has.
    pub fn is_base(&self) -> bool {
        matches!(self.source, Source::BuiltIn(_))
    }
}

/// A role's file rules, with every path resolved on this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRules {
    /// The user's real home.
    pub home: OsPath,
    /// The role's grants and its base. The deepest one above a path decides.
    pub grants: Vec<FileGrant>,
    /// The role's `hide` patterns, anchored.
    pub hide: Vec<Sourced<Glob>>,
    /// What no grant can open: Cofferdam's state, the sources of secrets, the system's passwords.
    pub sealed: Vec<Sourced<OsPath>>,
    /// What stays read-only inside a writable grant, as found when the run began.
    pub protected: Vec<Sourced<OsPath>>,
    /// What has a secret's name, but is a tool's and not the user's.
    pub exempt: Vec<OsPath>,
}

/// The answer to "may this role read or write that path?", with what decided it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileVerdict {
    /// Yes.
    Allowed(Source),
    /// No grant covers it.
    NotGranted,
    /// It is granted for reading only.
    ReadOnly(Source),
    /// A `hide` pattern or Cofferdam's own rules shut it, and no grant changes that.
    Hidden(Source),
    /// It is, or is inside, this well-known secret, which a grant of exactly that path opens.
    Secret(OsPath),
    /// It is, or is inside, this file that the host obeys.
    Protected(Sourced<OsPath>),
}

impl FileRules {
    /// The deepest grant at or above `path`.
    pub fn grant_over(&self, path: &Path) -> Option<&FileGrant> {
        // A role may have thousands of grants. Their paths are resolved, so most differ in their bytes.
        let plain: PathBuf = path.components().collect();
        let may_be_above = |grant: &&FileGrant| {
            plain
                .as_os_str()
                .as_encoded_bytes()
                .starts_with(grant.path.as_os_str().as_encoded_bytes())
        };
        let above = self
            .grants
            .iter()
            .filter(may_be_above)
            .filter(|grant| path.starts_with(&grant.path));
        above.max_by_key(|grant| (grant.path.as_os_str().len(), grant.access))
    }

    /// A pattern that starts with `**` is about the role's own grants, not the system's directories.
    pub fn hides(&self, glob: &Glob, path: &Path) -> bool {
        let is_granted = || {
            self.grants
                .iter()
                .any(|grant| !grant.is_base() && path.starts_with(&grant.path))
        };
        glob.matches(path) && (glob.bases().any(|base| base != Path::new("/")) || is_granted())
    }

    /// Decides about the absolute `path`.
    pub fn decide(&self, path: &Path, access: Access, is_directory: bool) -> FileVerdict {
        let holds = |rule: &&Sourced<OsPath>| path.starts_with(&rule.value);
        if let Some(rule) = self.sealed.iter().find(holds) {
            return FileVerdict::Hidden(rule.source.clone());
        }
        let Some(grant) = self.grant_over(path) else {
            return FileVerdict::NotGranted;
        };
        if let Some(glob) = self
            .hide
            .iter()
            .find(|glob| path.ancestors().any(|each| self.hides(glob, each)))
        {
            return FileVerdict::Hidden(glob.source.clone());
        }
        if !grant.is_base() {
            let tree = Tree {
                root: &grant.path,
                home: &self.home,
                entry: &|_| None,
            };
            let kind = if is_directory {
                EntryKind::Directory
            } else {
                EntryKind::Other
            };
            if let (PathClass::Secret(_), secret) = tree.classify(path, kind)
                && !self.exempt.iter().any(|exempt| **exempt == *secret)
            {
                return FileVerdict::Secret(secret.into());
            }
        }
        match self
            .protected
            .iter()
            .filter(|rule| rule.starts_with(&grant.path))
            .filter(|rule| {
                !(holds_worktrees(&rule.join("worktrees"))
                    && path.starts_with(rule.join("worktrees")))
            })
            .filter(holds)
            .min_by_key(|rule| rule.can_be_granted())
        {
            _ if access > grant.access => FileVerdict::ReadOnly(grant.source.clone()),
            Some(rule) if access == Access::Write => FileVerdict::Protected(rule.clone()),
            _ => FileVerdict::Allowed(grant.source.clone()),
        }
    }
}

impl Sourced<OsPath> {
    fn can_be_granted(&self) -> bool {
        matches!(&self.source, Source::BuiltIn(why) if why == HOST_RUNS_IT)
    }
}

impl FileVerdict {
    /// The denial that this verdict amounts to, if it is one.
    pub fn denial(self, role: &str, path: &Path, access: Access) -> Option<Denial> {
        let denial = Denial::new(role, format!("{access} {}", path.display()));
        let key = access.to_string();
        Some(match self {
            Self::Allowed(_) => return None,
            Self::NotGranted => denial
                .because("it is outside the role's grants")
                .unless(&key, path.display()),
            Self::ReadOnly(source) => denial
                .because(format!("it is read-only ({source})"))
                .unless(&key, path.display()),
            Self::Hidden(source) => denial.because(format!("it is hidden ({source})")),
            Self::Secret(secret) => denial
                .because("it is hidden as a well-known secret")
                .unless(&key, secret),
            Self::Protected(rule) if rule.can_be_granted() => denial
                .because(format!("it is protected ({})", rule.source))
                .unless(&key, rule.value),
            Self::Protected(rule) => denial.because(format!("it is protected ({})", rule.source)),
        })
    }
}
