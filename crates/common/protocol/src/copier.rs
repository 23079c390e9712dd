//! Server to copier, and back. The copier reads what a sandbox wrote, so that no trusted process has to.

use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::refusal::WorkerError;
use crate::substitute::Substitute;

crate::messages!(CopierCommand, Copied);

/// The copier's only command.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopierCommand {
    /// What the sandbox wrote.
    pub upper: OsPath,
    /// Without this, `upper` is only measured.
    pub merge: Option<Merge>,
    /// It stops once `upper` has come to more bytes than this.
    pub most: u64,
    pub substitute: Option<Substitute>,
}

/// Make one layer that has the effect of `upper` on top of `base`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Merge {
    /// The directory that the other two are beneath.
    pub bases: OsPath,
    pub base: Option<OsPath>,
    /// An empty directory.
    pub into: OsPath,
}

/// How many bytes `upper` takes, as far as they were counted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Copied(pub Result<u64, WorkerError>);
