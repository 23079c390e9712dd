//! For `cofferdam drill`, which assumes that a process has been taken over.

use cofferdam_ipc::Fd;
use serde::{Deserialize, Serialize};

use crate::jail::Layers;

/// Has a process run the drill's code in place of its own, once it is confined. Only the supervisor
/// can send one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Takeover {
    /// Try whatever the drill asks on `line`.
    Probe { line: Fd, layers: Layers },
    /// Be an ordinary agent or tool, so that the process to be probed is started.
    Accomplice { line: Option<Fd> },
}
