//! Why a row of the matrix could not be measured.

use std::io;
use std::path::PathBuf;

use cofferdam_protocol::setup::describe;

#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    /// The machine, or the layers that are switched off, rule it out.
    #[error("{0}")]
    Unavailable(&'static str),
    #[error("cannot set the scene in {}: {}", .0.display(), describe(.1))]
    Place(PathBuf, io::Error),
    #[error("cannot set the scene: {}", describe(.0))]
    Scene(io::Error),
    #[error("cannot start a run: {}", describe(.0))]
    Start(io::Error),
    #[error("the probe did not answer")]
    NoAnswer,
    #[error("the probe was lost: {0}")]
    Lost(cofferdam_ipc::Error),
    /// The run ended first, for this reason.
    #[error("{0}")]
    RunOver(String),
    /// With the last that it wrote to standard error.
    #[error("the command did not run the probe: {0}")]
    NotWrapped(String),
    #[error("the command does not pass its standard input on to the probe")]
    NoInput,
    #[error("the bystander did not stand by")]
    NoBystander,
    /// An action that should have worked did not, so a denial would prove nothing.
    #[error("{0}")]
    ControlFailed(String),
}
