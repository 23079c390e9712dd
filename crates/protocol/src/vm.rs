//! A monitor to its guest, and back. The guest is trusted no more than the worker that it runs.

use std::net::SocketAddr;
use std::time::Duration;

use cofferdam_ipc::{Blob, Fd};
use cofferdam_policy::{Limits, OsPath};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::command::Ending;
use crate::drill::Takeover;
use crate::jail::{Profile, Setting, SetupError, View};
use crate::zygote::Job;

crate::messages!(GuestReport; large: GuestOrder);

/// What a monitor is to start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Machine {
    pub hardware: Hardware,
    pub guest: Guest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hardware {
    pub qemu: OsPath,
    pub virtiofsd: OsPath,
    pub memory: u64,
    /// `/dev/kvm` can be opened, which does not mean that it works.
    pub has_kvm: bool,
    pub boot_timeout: Duration,
}

/// A worker, as the guest is to confine it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Guest {
    pub job: Job,
    pub view: View,
    pub setting: Setting,
    pub profile: Profile,
    pub limits: Limits,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GuestOrder {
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
        takeover: Option<Takeover>,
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
