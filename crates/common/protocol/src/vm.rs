//! A monitor to its guest, and back. The guest is trusted no more than the worker that it runs.

use std::net::SocketAddr;
use std::time::Duration;

use cofferdam_ipc::{Blob, Fd};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::command::Ending;
use crate::job::Guest;
use crate::setup::SetupError;
use crate::substitute::Substitute;

crate::messages!(GuestReport; large: GuestCommand);

#[derive(Debug, Serialize, Deserialize)]
pub enum GuestCommand {
    /// Always first. A stream that is `on_terminal` is only a placeholder.
    Confine {
        guest: Box<Guest>,
        on_terminal: [bool; 3],
        host_name: String,
        now: Duration,
        open_files: u64,
    },
    /// The worker's channel to the broker, and what was not known when it was confined.
    Begin {
        channel: Fd,
        trust: [Option<Blob>; 2],
        modes: Option<Modes>,
        substitute: Option<Substitute>,
    },
    Resize([u16; 4]),
    Answer {
        asker: SocketAddr,
        packet: ByteBuf,
    },
}

/// A terminal's settings and size.
#[derive(Debug, Serialize, Deserialize)]
pub struct Modes {
    pub flags: [u32; 4],
    pub keys: Vec<u8>,
    pub size: [u16; 4],
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GuestReport {
    Confined,
    /// A DNS query, for the gateway.
    Query {
        asker: SocketAddr,
        packet: ByteBuf,
    },
    /// Sent after the last of the worker's output.
    Ended(Ending),
    Failed(SetupError),
}

/// Where a monitor finds what it boots.
pub const KERNEL: &str = "/.cofferdam/kernel";

pub const INITRAMFS: &str = "/.cofferdam/initramfs";

/// Where the guest's root finds the monitor's files, and the tag by which it mounts them.
pub const SHARE: &str = "/host";

pub const SHARE_TAG: &str = "role";

/// Where the guest finds its modules, which are named in their order.
pub const MODULES: &str = "/modules";
