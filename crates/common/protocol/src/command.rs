//! Calling a program that runs in another worker. The caller is a stub on a worker's PATH, or the
//! supervisor for `main`.

use std::ffi::OsString;
use std::fmt;

use cofferdam_ipc::{Fd, Message};
use cofferdam_policy::{Access, Denial, Limit, OsPath};
use serde::{Deserialize, Serialize};

use crate::conversation::Attachment;

crate::messages!(CallerReply; large: Denials);

/// The exit code of a command that ran out of time.
pub const TIMED_OUT: u8 = 124;
/// The exit code of Cofferdam's own failure.
pub const FAILED: u8 = 125;
/// The exit code of a command that may not, or cannot, be run.
pub const NOT_EXECUTABLE: u8 = 126;
/// The exit code of a command that does not exist.
pub const NOT_FOUND: u8 = 127;

#[derive(Debug, Serialize, Deserialize)]
pub enum CallerRequest {
    /// A stub's first message. The supervisor's command starts without one.
    Run(Invocation),
    Control(Control),
    /// The only message of a confined program's SDK.
    Attach(Box<Attachment>),
}

impl Message for CallerRequest {
    /// Twice what Linux lets a program's arguments be by default.
    const LIMIT: usize = 4 << 20;
}

/// All that travels from a caller to a command role. Its environment does not.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub role: String,
    pub arguments: Vec<OsString>,
    pub directory: OsPath,
    pub streams: [Fd; 3],
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Control {
    /// Start, or go on after a stop, with or without the right to read the terminal.
    Go {
        foreground: bool,
    },
    Signal(i32),
    /// The user has typed a line. Say whether a program is waiting for one.
    OfferLine,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CallerReply {
    /// The program was stopped, perhaps because it used its terminal from the background.
    Stopped {
        wants_terminal: bool,
    },
    WantsLine(bool),
    Ended(Ending),
    Denied(Denial),
    /// These arguments are not for the command role. The caller may run this command itself.
    RunItYourself(Vec<String>),
    Failed(String),
}

/// A sign that the kernel has refused a file.
#[derive(Debug, Serialize, Deserialize)]
pub enum Clue {
    Path(OsPath, Access),
    /// The last of what a failed command wrote to standard error.
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Denials(pub Vec<Denial>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(u8),
    Signal(u8),
}

impl From<std::process::ExitStatus> for Status {
    fn from(status: std::process::ExitStatus) -> Self {
        use std::os::unix::process::ExitStatusExt;
        match status.signal() {
            Some(signal) => Self::Signal(signal as u8),
            None => Self::Code(status.code().unwrap_or_default() as u8),
        }
    }
}

impl Status {
    /// The code that a shell would report.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.wrapping_add(128),
        }
    }
}

/// How a worker ended, and the limit that it reached, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub status: Status,
    pub limit: Option<Limit>,
}

impl Ending {
    pub fn code(self) -> u8 {
        if matches!(self.limit, Some(Limit::Time(_))) {
            TIMED_OUT
        } else {
            self.status.code()
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.limit, self.status) {
            (Some(limit), _) => write!(out, "reached {limit}"),
            (None, Status::Code(code)) => write!(out, "exited with code {code}"),
            (None, Status::Signal(signal)) => write!(out, "was killed by signal {signal}"),
        }
    }
}
