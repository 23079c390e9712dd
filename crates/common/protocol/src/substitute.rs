//! Having a process run other code in place of its own, once it is confined. This is how a testbed
//! measures what each process can reach. Only the supervisor can ask for it, and no policy can.

use cofferdam_ipc::Fd;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// What the other code is told. No process on the way looks into it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Substitute {
    pub instructions: ByteBuf,
    pub channel: Option<Fd>,
}
