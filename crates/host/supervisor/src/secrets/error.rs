//! Why a secret could not be read or renewed. No variant holds any of its value.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use cofferdam_policy::Source;
use cofferdam_protocol::setup::describe;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SecretError {
    #[error("no role in this run has that secret")]
    NotInRun,
    #[error("{0} is not set, or is empty")]
    Unset(String),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: String },
    #[error(
        "a worker could come to read {}, which lies in a grant ({grant}); start in a project's directory, move it out of the grants, or hide the directory that holds it",
        path.display()
    )]
    Reachable { path: PathBuf, grant: Source },
    #[error("{} is not JSON", .0.display())]
    NotJson(PathBuf),
    #[error("{} has no text at {pointer}", path.display())]
    NoField { path: PathBuf, pointer: String },

    #[error("{} is not a file of settings that Cofferdam knows; `cofferdam policy init` lists the tokens that it finds", .0.display())]
    UnknownSettings(PathBuf),
    #[error("{} has no setting {key}", path.display())]
    NoSetting { path: PathBuf, key: String },
    #[error("it is being read or renewed just now; try again in a moment")]
    Busy,
    #[error("it is not text")]
    NotText,
    #[error("it is longer than the limit of 16 KiB")]
    TooLong,
    #[error("it is empty")]
    Empty,
    #[error(
        "it is a JSON object; name one field of it, as in from = {{ file = \"...\", json = \"/token\" }}"
    )]
    WholeObject,
    #[error("it has more than one line, so it cannot go in a header")]
    SeveralLines,

    #[error("{0} is not on PATH, or only in the project or where a role can write")]
    NoProgram(String),
    #[error("its command runs unconfined, and a role can write {}", .0.display())]
    WritableCommand(PathBuf),
    #[error("{}: it failed ({status})", program.display())]
    CommandFailed {
        program: PathBuf,
        status: ExitStatus,
    },
    #[error("{}: it gave no answer in {} seconds", program.display(), timeout.as_secs())]
    CommandTimedOut { program: PathBuf, timeout: Duration },
    #[error("its program gave no new value; log in again, outside the sandbox")]
    NotRenewed,
    #[error("reading it was interrupted")]
    Interrupted,
}

impl SecretError {
    /// For errors in using `path`.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io {
            path: path.into(),
            cause: describe(&error),
        }
    }
}
