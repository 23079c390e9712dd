//! The guard, which keeps masks in place while the host changes files: its messages with the
//! supervisor, and with the zygote.

use cofferdam_ipc::Fd;
use cofferdam_policy::{FileRules, OsPath};
use serde::{Deserialize, Serialize};

use crate::notice::{Note, Warning};
use crate::setup::SetupError;

crate::messages!(; large: GuardCommand, GuardReport, MaskCommand, MaskReply);

/// Look after these views as well.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuardCommand {
    pub views: Vec<GuardedView>,
    /// The workers' writes land in a stage, so every change to the host's files is the host's.
    pub is_staged: bool,
    /// Where it records the files that it hides.
    pub state: OsPath,
}

/// One role's view, as it was planned.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuardedView {
    /// Its position among the views that the zygote has built.
    pub number: usize,
    pub rules: FileRules,
    pub masks: Vec<Mask>,
    /// The `.git` of each worktree that it does not have, but that git there takes for present.
    pub marked_worktrees: Vec<OsPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask {
    pub path: OsPath,
    pub kind: MaskKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MaskKind {
    /// With the stand-in that it had when the view was built, or else with a mask.
    Hide,
    ReadOnly,
    /// It cannot be renamed or removed.
    Pin,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GuardReport {
    /// It has noted what the first views' protected files hold, and watches their masks.
    Ready,
    Note(Note),
    Warning(Warning),
    /// The host, and no worker, has made this protected file.
    MadeByHost(OsPath),
    /// The guard has ended every worker, for this reason.
    Stopped(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MaskCommand {
    Mask {
        view: usize,
        masks: Vec<Mask>,
    },
    /// Open a `/proc` that lists the run's processes and no others.
    OpenProc,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MaskReply {
    /// For each mask, whether its path was there.
    Masked(Result<Vec<bool>, SetupError>),
    Proc(Option<Fd>),
}
