//! Server to copier, and back. The copier reads what a sandbox wrote, so that no trusted process has to.

use cofferdam_ipc::Fd;
use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::refusal::WorkerError;
use crate::substitute::Substitute;

crate::messages!(CopierCommand, CopierReply);

/// The copier's only command.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopierCommand {
    /// What a sandbox wrote, a layer or an image.
    pub tree: OsPath,
    pub task: CopierTask,
    /// It stops once it has counted more bytes than this.
    pub most: u64,
    pub substitute: Option<Substitute>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CopierTask {
    Measure,
    Merge(Merge),
    /// Write the tree to this stream. Without one, only find its digest.
    Pack(Option<Fd>),
    /// Fill the tree, which is empty, with what another copier has packed.
    Unpack {
        from: Fd,
        digest: String,
    },
}

/// Make one layer that has the effect of the tree on top of `base`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Merge {
    /// The directory that the other two are beneath.
    pub bases: OsPath,
    pub base: Option<OsPath>,
    /// An empty directory.
    pub into: OsPath,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CopierReply(pub Result<Copied, WorkerError>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Copied {
    /// As far as they were counted.
    pub bytes: u64,
    /// Of a tree that was packed.
    pub digest: Option<String>,
}
