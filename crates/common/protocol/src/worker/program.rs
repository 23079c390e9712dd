//! Process 1 of a worker that runs a program.

use cofferdam_ipc::{Channel, Never};
use cofferdam_policy::net::Host;
use cofferdam_policy::{Access, Limit, OsPath};
use serde::{Deserialize, Serialize};

use super::{Answer, Connection};
use crate::command::{Clue, Control, Denials};

#[derive(Debug, Serialize, Deserialize)]
pub enum ProgramCommand {
    /// Connect to published ports when the gateway asks on this channel.
    Publish(Channel<Never, Inbound>),
    Control(Control),
    /// A gateway answers DNS queries from now on.
    LeaveResolver,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ProgramRequest {
    Stopped {
        wants_terminal: bool,
    },
    /// The answer to [`Control::OfferLine`].
    WantsLine(bool),
    /// The program died of SIGINT, which process 1 cannot show by dying of it too.
    Interrupted,
    /// A program with no network tried to look this name up.
    Resolve(Host),
    /// From an SDK's sandbox: the denials since it last asked.
    Denials(Answer<Denials>),
    /// From the same: the files that the policy has withheld, going by this.
    Withheld(Clue, Answer<Denials>),
    /// Under `--learn`, a program could not use this path.
    Missed(OsPath, Access),
    /// The kernel does not let programs be traced.
    NotTraced,
    /// From a monitor: a limit that was enforced in its guest.
    Reached(Limit),
    /// From a monitor: its guest has gone, for this reason.
    Failed(String),
}

/// A connection from the host is waiting for one to `port` inside.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inbound {
    pub port: u16,
    pub reply_to: Answer<Connection>,
}
