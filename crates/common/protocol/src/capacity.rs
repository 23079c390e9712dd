//! How much one worker may have Cofferdam do for it at once.

use serde::{Deserialize, Serialize};

pub const MAX_CONNECTIONS: usize = 4096;
pub const MAX_INSPECTED_REQUESTS: usize = 1024;
pub const MAX_COMMAND_CALLS: usize = 128;

/// A limit that no policy sets. What would go beyond it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Capacity {
    #[error("the limit of {MAX_CONNECTIONS} connections at once")]
    Connections,
    #[error("the limit of {MAX_INSPECTED_REQUESTS} inspected requests at once")]
    InspectedRequests,
    #[error("the limit of {MAX_COMMAND_CALLS} calls to command roles at once")]
    CommandCalls,
    #[error("Cofferdam's limit on open files (Too many open files); `ulimit -Hn` shows it")]
    Descriptors,
}
