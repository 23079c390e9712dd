//! The guard, which keeps covers in place while the host changes files: its messages with the
//! supervisor, and with the zygote.

use cofferdam_ipc::Fd;
use cofferdam_policy::{FileRules, OsPath};
use serde::{Deserialize, Serialize};

use crate::notice::{Note, Warning};
use crate::setup::SetupError;

crate::messages!(; large: GuardOrder, GuardReport, CoverOrder, CoverReply);

/// Look after these views as well.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuardOrder {
    pub views: Vec<GuardedView>,
    /// The workers' writes land in a stage, so every change to the host's files is the host's.
    pub is_staged: bool,
}

/// One role's view, as it was planned.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuardedView {
    /// Its position among the views that the zygote has built.
    pub number: usize,
    pub rules: FileRules,
    pub covers: Vec<Cover>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cover {
    pub path: OsPath,
    pub kind: CoverKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoverKind {
    /// With the stand-in that it had when the view was built, or else with a mask.
    Hide,
    ReadOnly,
    /// It cannot be renamed or removed.
    Pin,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GuardReport {
    Note(Note),
    Warning(Warning),
    /// The guard has ended every worker, for this reason.
    Stopped(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CoverOrder {
    Cover {
        view: usize,
        covers: Vec<Cover>,
    },
    /// Open a `/proc` that lists the run's processes and no others.
    OpenProc,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CoverReply {
    /// For each cover, whether its path was there.
    Covered(Result<Vec<bool>, SetupError>),
    Proc(Option<Fd>),
}
