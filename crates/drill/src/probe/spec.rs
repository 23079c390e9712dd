//! What the drill tells a process that it takes over.

use std::io;

use cofferdam_ipc::Fd;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::substitute::Substitute;

pub enum ProbeSpec {
    /// Try whatever the drill asks on this channel.
    Probe { drill: Fd, layers: Layers },
    /// Be an ordinary agent or tool, so that the process to be probed is started.
    Accomplice { drill: Option<Fd> },
}

impl From<ProbeSpec> for Substitute {
    fn from(spec: ProbeSpec) -> Self {
        let (layers, channel) = match spec {
            ProbeSpec::Probe { drill, layers } => (Some(layers), Some(drill)),
            ProbeSpec::Accomplice { drill } => (None, drill),
        };
        Self {
            instructions: serde_json::json!(layers).to_string().into_bytes().into(),
            channel,
        }
    }
}

impl TryFrom<Substitute> for ProbeSpec {
    type Error = io::Error;

    fn try_from(
        Substitute {
            instructions,
            channel,
        }: Substitute,
    ) -> io::Result<Self> {
        Ok(match serde_json::from_slice(&instructions)? {
            Some(layers) => Self::Probe {
                drill: channel.ok_or(io::ErrorKind::InvalidInput)?,
                layers,
            },
            None => Self::Accomplice { drill: channel },
        })
    }
}
